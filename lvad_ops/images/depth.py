"""Which value is white in a high-bit-depth image. Its file does not say; its data set does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

SampleType = Literal["integer", "float"]
# A depth for each sample type that has one. The types never affect each other.
Depths = dict[SampleType, int]

# White is 2**depth - 1, so a depth of 1 is for floating-point images that run from 0 to 1.
DEPTHS = (1, 8, 10, 12, 14, 16, 24, 32)


class Need(NamedTuple):
    """All that matters about an image when its depth is chosen."""

    sample_type: SampleType
    # The least depth that holds its samples.
    depth: int
    # The depth that its data set had before it arrived, or 0.
    floor: int = 0


@dataclass(frozen=True)
class Settlement:
    depths: Depths
    # The floor that each image keeps, and the depth that it is shown at.
    floors: dict[Need, int]
    shown: dict[Need, int]


def settle(images: Mapping[Need, int], fixed: Depths | None = None) -> Settlement:
    """Choose depths, from how many images have each need. A `fixed` depth overrides the data."""
    result = Settlement({}, {}, {})
    for sample_type in sorted({need.sample_type for need in images}):
        alike = {need: count for need, count in images.items() if need.sample_type == sample_type}
        highest = max(need.depth for need in alike)
        votes = Counter[int]()
        for need, count in alike.items():
            # A floor counts as far as some image bears it out, so many dark frames lower nothing.
            votes[max(need.depth, min(need.floor, highest))] += count
        given = (fixed or {}).get(sample_type)
        settled = result.depths[sample_type] = given or _holding_two_thirds(votes)
        for need in alike:
            floor = min(need.floor, highest) if _has_lapsed(need.floor, alike) else need.floor
            result.floors[need] = floor
            # An image that exceeds the settled depth is shown at its own, and not clipped to white.
            result.shown[need] = given or max(need.depth, settled, floor)
    return result


def depths_meant_by(bit_depth: int | None, images: Mapping[Need, int]) -> Depths:
    """The sample types that one number is for, such as the `bit_depth` setting.

    1 is for floating-point images. More is for integers, and for floating-point images that hold a
    sensor's counts, which is to say that they do not run from 0 to 1.
    """
    if bit_depth is None:
        return {}
    if bit_depth == 1:
        return {"float": 1}
    holds_counts = settle(images).depths.get("float", 1) > 1
    return {"integer": bit_depth, "float": bit_depth} if holds_counts else {"integer": bit_depth}


def model_depths(
    recorded: Depths | None, bit_depth: int | None, images: Mapping[Need, int]
) -> Depths:
    """The depths in a model's or a scan's record. An old record has only the one `bit_depth`."""
    return depths_meant_by(bit_depth, images) if recorded is None else recorded


def main_depth(depths: Depths) -> int | None:
    """The one depth that a summary names."""
    return depths.get("integer", depths.get("float"))


def _holding_two_thirds(votes: Counter[int]) -> int:
    """A minority of files from another camera must not darken all the rest."""
    return min(
        depth
        for depth in votes
        if 3 * sum(count for needed, count in votes.items() if needed <= depth) >= 2 * votes.total()
    )


def _has_lapsed(floor: int, images: Mapping[Need, int]) -> bool:
    """Whether the data set is largely what it was before other files raised it to `floor`.

    If it has been replaced instead, nothing shows that the new images are not dark frames.
    """
    older = sum(count for need, count in images.items() if need.floor < floor)
    return 3 * older >= sum(images.values())
