"""Chooses which value is white in high-bit-depth images, from the data set as a whole."""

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
    """The properties of an image that decide which bit depth it is read at."""

    sample_type: SampleType
    # The least depth that holds its samples.
    depth: int
    # The depth that its data set had before it was added, or 0.
    floor: int = 0


@dataclass(frozen=True)
class DepthChoice:
    """The bit depth of each sample type in a data set, and what follows for each image."""

    depths: Depths
    # The floor that each image keeps, and the depth that it is shown at.
    floors: dict[Need, int]
    shown: dict[Need, int]


def choose_depths(images: Mapping[Need, int], fixed: Depths | None = None) -> DepthChoice:
    """Choose bit depths from the number of images with each need. `fixed` depths override that."""
    result = DepthChoice({}, {}, {})
    for sample_type in sorted({need.sample_type for need in images}):
        alike = {need: count for need, count in images.items() if need.sample_type == sample_type}
        highest = max(need.depth for need in alike)
        votes = Counter[int]()
        for need, count in alike.items():
            # A floor counts as far as some image bears it out, so many dark frames lower nothing.
            votes[max(need.depth, min(need.floor, highest))] += count
        given = (fixed or {}).get(sample_type)
        chosen = result.depths[sample_type] = given or _holding_two_thirds(votes)
        for need in alike:
            floor = min(need.floor, highest) if _has_lapsed(need.floor, alike) else need.floor
            result.floors[need] = floor
            # An image that exceeds the chosen depth is shown at its own, and not clipped to white.
            result.shown[need] = given or max(need.depth, chosen, floor)
    return result


def depths_meant_by(bit_depth: int | None, images: Mapping[Need, int]) -> Depths:
    """Map a single number, such as the `bit_depth` setting, to the sample types it applies to.

    1 applies to floating-point images. A higher number applies to integer images, and also to
    floating-point images that hold a sensor's counts instead of running from 0 to 1.
    """
    if bit_depth is None:
        return {}
    if bit_depth == 1:
        return {"float": 1}
    holds_counts = choose_depths(images).depths.get("float", 1) > 1
    return {"integer": bit_depth, "float": bit_depth} if holds_counts else {"integer": bit_depth}


def model_depths(
    recorded: Depths | None, bit_depth: int | None, images: Mapping[Need, int]
) -> Depths:
    """Return the depths that a model or scan recorded, or derive them from an older `bit_depth`."""
    return depths_meant_by(bit_depth, images) if recorded is None else recorded


def main_depth(depths: Depths) -> int | None:
    """Return the depth that a summary shows: that of integer images, or else that of floats."""
    return depths.get("integer", depths.get("float"))


def _holding_two_thirds(votes: Counter[int]) -> int:
    """Return the least depth that holds two thirds of the images.

    A minority of files from another camera must not darken all the rest.
    """
    return min(
        depth
        for depth in votes
        if 3 * sum(count for needed, count in votes.items() if needed <= depth) >= 2 * votes.total()
    )


def _has_lapsed(floor: int, images: Mapping[Need, int]) -> bool:
    """Return whether at least a third of the images predate the files that set `floor`.

    If the data set has been replaced instead, the new images may be dark frames, so the floor
    stays.
    """
    older = sum(count for need, count in images.items() if need.floor < floor)
    return 3 * older >= sum(images.values())
