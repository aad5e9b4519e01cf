"""Which good images train a model, which set its threshold, and which judge it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Literal

Role = Literal["train", "calibration", "gate"]

MIN_IMAGES = 10
CALIBRATION_SHARE = 0.15
GATE_SHARE = 0.08
_GATE_MINIMUM = 8


def role_by_hash(content_id: str) -> Role:
    """Depends on the content alone, so an image keeps its role as the data set grows."""
    # The digest's end, because its start orders the images and decides who is sampled.
    position = int(content_id[-8:], 16) / 16**8
    if position < CALIBRATION_SHARE:
        return "calibration"
    return "gate" if position < CALIBRATION_SHARE + GATE_SHARE else "train"


def top_up(
    roles: Mapping[str, Role], calibration_needed: int, trained_on: Collection[str] = ()
) -> dict[str, Role]:
    """The images to take out of training where chance left a small set short of held-out ones."""
    minimum: dict[Role, int] = {
        "gate": max(2, min(_GATE_MINIMUM, len(roles) // 8)),
        "calibration": min(calibration_needed, len(roles) // 4),
    }
    spare = sorted((i for i in roles if roles[i] == "train"), key=lambda i: (i in trained_on, i))
    short = [r for r in minimum for _ in range(minimum[r] - list(roles.values()).count(r))]
    return dict(zip(spare, short, strict=False))
