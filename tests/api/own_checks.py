"""Checks as a user would write them, outside the package."""
# ruff: noqa: RUF012

import numpy as np

from lvad_ops import Check, Finding


class TooSmall(Check):
    issues = {"too_small": "Too <small>"}
    min_side: int = 40

    def find(self, audit):
        for image in audit.images():
            if (side := min(image.width, image.height)) < self.min_side:
                yield Finding(image.path, "too_small", f"Its side is <{side}> px.", 1 / side)


class Blue(Check):
    issues = {"blue": "Blue"}

    def find(self, audit):
        for image in audit.images():
            if (blueness := np.asarray(audit.picture(image, side=8))[..., 2].mean()) > 150:
                yield Finding(image.path, "blue", "It is blue.", np.float32(blueness), "blue")


class Long(Check):
    issues = {"long": "Long vectors"}
    needs_pixels = False

    def find(self, audit):
        for images, vectors in audit.embeddings():
            for image, length in zip(images, np.linalg.norm(vectors, axis=1), strict=True):
                if length > 100:
                    yield Finding(image.path, "long", "Its vector is long.", length, 1)


class Broken(Check):
    """Makes the mistake that its setting names."""

    issues = {"broken": "Broken"}
    needs_pixels = False
    mistake: str

    def find(self, audit):
        image = next(audit.images())
        return {
            "raises": lambda: 1 / 0,
            "returns nothing": lambda: None,
            "yields a path": lambda: [image.path],
            "another issue": lambda: [Finding(image.path, "outlier", "Why.")],
            "another path": lambda: [Finding("nowhere.png", "broken", "Why.")],
            "the image for its path": lambda: [Finding(image, "broken", "Why.")],
            "no reason": lambda: [Finding(image.path, "broken", None)],
            "no strength": lambda: [Finding(image.path, "broken", "Why.", np.nan)],
            "reads pixels": lambda: audit.read(image),
        }[self.mistake]()


class Taken(TooSmall):
    issues = {"outlier": "Mine"}


class Untitled(TooSmall):
    issues = ("too_small",)


class Unfinished(Check):
    issues = {"unfinished": "Unfinished"}
