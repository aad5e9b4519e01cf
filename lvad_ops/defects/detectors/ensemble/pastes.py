"""Embeds pseudo-defects, several to an image, and finds the patches that each has changed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from lvad_ops.defects.detectors.ensemble.features import Features, Patches, grid_of
from lvad_ops.defects.detectors.scorer import TrainingImages
from lvad_ops.images.frames import Pixels, Size
from lvad_ops.methods.cutpaste import Images, Sample
from lvad_ops.progress import Progress

# A backbone takes as long for one paste as for this many, if they lie this many pixels apart.
PASTES_PER_IMAGE = 4
GAP = 28
# The most cells of one paste that count as defective, as a share of the frame's.
POSITIVE_SHARE = 0.01


def embed_pastes(
    features: Features, images: TrainingImages, good: Patches
) -> tuple[Tensor, Tensor]:
    """Return the changed patches in half precision, and each one's target and donor.

    A patch that merely came over from the donor, such as a speck of dust, is still a good one. So
    those are kept that are least like both images.
    """
    groups = share_images(images.samples)
    progress = Progress("Embedding pseudo-defects", len(groups))
    most = max(1, round(POSITIVE_SHARE * good.values.shape[1]))
    patches = torch.empty(len(images.samples) * most, good.values.shape[2], dtype=torch.half)
    pairs: list[tuple[int, int]] = []
    pasted = features.embed(_render(group, images.good) for group in groups)
    for group, embedded in zip(groups, pasted, strict=True):
        for sample in group:
            cells, pair = _cells_under(sample, images.frame), (sample.target, sample.donor)
            change = torch.minimum(*((embedded[cells] - good[n, cells]).norm(dim=1) for n in pair))
            changed = cells[change.topk(min(most, max(1, len(cells) // 2))).indices]
            patches[len(pairs) : len(pairs) + len(changed)] = embedded[changed]
            pairs += [pair] * len(changed)
        progress.advance()
    return patches[: len(pairs)].clone(), torch.tensor(pairs)


def share_images(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Group the samples that have one target, and that do not come near each other."""
    by_target: dict[int, list[list[Sample]]] = {}
    for sample in samples:
        groups = by_target.setdefault(sample.target, [])
        for group in groups:
            if len(group) < PASTES_PER_IMAGE and all(_are_apart(sample, other) for other in group):
                group.append(sample)
                break
        else:
            groups.append([sample])
    return [group for groups in by_target.values() for group in groups]


def _are_apart(one: Sample, other: Sample) -> bool:
    return any(
        a.top >= b.top + b.height + GAP or a.left >= b.left + b.width + GAP
        for a, b in ((one, other), (other, one))
    )


def _render(group: list[Sample], frames: Images) -> Pixels:
    pasted = group[0].render(frames)
    for sample in group[1:]:
        box = (
            slice(sample.top, sample.top + sample.height),
            slice(sample.left, sample.left + sample.width),
        )
        pasted[box] = sample.render(frames)[box]
    return pasted


def _cells_under(sample: Sample, frame: Size) -> Tensor:
    """Return the numbers of the cells within half a cell of a paste."""

    def span(start: int, length: int, pixels: int, cells: int) -> slice:
        first, last = start * cells / pixels - 0.5, (start + length) * cells / pixels + 0.5
        return slice(max(0, int(first)), math.ceil(last))

    columns, rows = grid_of(frame)
    down = span(sample.top, sample.height, frame[1], rows)
    across = span(sample.left, sample.width, frame[0], columns)
    return torch.arange(rows * columns).view(rows, columns)[down, across].flatten()
