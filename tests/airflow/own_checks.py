"""A user's own check. The tests copy this file to where the user would keep it."""

from lvad_ops import Check, Finding


class TooSmall(Check):
    issues = {"too_small": "Too small"}  # noqa: RUF012
    min_side: int = 16

    def find(self, audit):
        for image in audit.images():
            if (side := min(image.width, image.height)) < self.min_side:
                yield Finding(image.path, "too_small", f"Its shorter side has {side} pixels.")
