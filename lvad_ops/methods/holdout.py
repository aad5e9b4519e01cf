"""Which good images train a model, which set its threshold, and which evaluate it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from lvad_ops.methods.copies import group_copies

Role = Literal["train", "calibration", "gate"]

MIN_IMAGES = 10
CALIBRATION_SHARE = 0.15
GATE_SHARE = 0.08
# One known defect in this many is held out for the gate.
DEFECTS_PER_HELD_OUT = 4
_GATE_MINIMUM = 8
_MOST_GUARDED_FIRST = ("validation", "gate", "calibration", "train")


def role_by_hash(content_id: str) -> Role:
    """An image's role. It depends only on the content, so it stays as the data set grows."""
    # This uses the digest's end, because its start orders the images and decides who is sampled.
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


def defects_to_hold_out(
    defects: Collection[str], held_out: Collection[str], learnt: Collection[str]
) -> set[str]:
    """The known defects that judge: those held out before, topped up from those never learnt."""
    chosen = {content for content in defects if content in held_out}
    spare = sorted(set(defects) - chosen - set(learnt))
    return chosen | set(spare[: max(0, len(defects) // DEFECTS_PER_HELD_OUT - len(chosen))])


def originals(
    signatures: Sequence[bytes], short_sides: Sequence[int], roles: Sequence[str]
) -> NDArray[np.int64]:
    """For each image, the one that stands for it and its copies: a held-out one if there is any."""
    order = np.argsort([_MOST_GUARDED_FIRST.index(role) for role in roles], kind="stable")
    rows = np.frombuffer(b"".join(signatures), np.uint8).reshape(len(order), -1)
    return order[group_copies(rows[order], np.array(short_sides)[order])][order.argsort()]
