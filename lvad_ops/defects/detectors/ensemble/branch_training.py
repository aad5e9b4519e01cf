"""Builds one backbone's memory, trains its heads, and judges each good image by the others."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lvad_ops.backbones.inference import in_batches
from lvad_ops.defects.detectors import torch_scorer
from lvad_ops.defects.detectors.ensemble.features import Patches
from lvad_ops.defects.detectors.ensemble.network import FOLDS, Branch, Heads, Memory
from lvad_ops.defects.detectors.patch_head import (
    BATCH_NEGATIVES,
    BATCH_POSITIVES,
    CONTEXT,
    CONTEXT_GAIN,
    LABEL_SMOOTHING,
    draw,
)
from lvad_ops.progress import Progress

STEPS = 600
# The number of good patches that are drawn uniformly, and again by rarity, to train the heads.
NEGATIVES = 15_000
# Each memory holds at most this many numbers, which keeps an exported model under 100 MB.
MEMORY_VALUES = 34_000 * 1152

_RARITY_SAMPLE, _RARITY_COMPONENTS = 1000, 48


@dataclass(frozen=True)
class BranchData:
    """What one backbone has made of a training's images."""

    # The good images, and then augmented copies of each in turn: (images, cells, width).
    good: Patches
    originals: int
    positives: Tensor  # (patches, width)
    pairs: Tensor  # (patches, 2): target and donor
    widths: list[int]
    memory_patches: int
    components: int
    seed: int

    @cached_property
    def rarity(self) -> Tensor:
        """Each patch's squared distance to a small random memory, of shape (images, cells).

        Drawing patches by this weight spends little of the memory on bare background.
        """
        generator = torch.Generator().manual_seed(self.seed)
        weights = torch.ones(self.good.values.shape[:2])
        small = Memory(
            self.patches_at(draw(weights, _RARITY_SAMPLE, generator)), _RARITY_COMPONENTS
        )

        def distances(images: list[int]) -> Tensor:
            return small.forward(self.good[images[0]]).square().sum(dim=1)

        for row, found in zip(
            weights, in_batches(distances, range(len(weights)), 1, "cpu"), strict=True
        ):
            row.copy_(found + 1e-6)
        return weights

    def patches_at(self, places: Tensor) -> Patches:
        """Return the patches with these numbers, which count through all images."""
        return Patches(
            self.good.values.flatten(0, 1)[places], self.good.scales.flatten(0, 1)[places]
        )

    def owners_of(self, places: Tensor) -> Tensor:
        """Return the original image that each of these patches stems from."""
        return places // self.good.values.shape[1] % self.originals


@dataclass(frozen=True)
class FittedBranch:
    branch: Branch
    losses: list[float]
    # For each original image, from a memory and a head without it: (images, cells, columns).
    evidence: Tensor
    # The place in the memory of each of their patches' nearest: (images, cells).
    nearest: Tensor


def fit_branch(data: BranchData, trusted: Tensor, steps: int) -> FittedBranch:
    """Learn from the original images that are `trusted`, and from their copies."""
    generator = torch.Generator().manual_seed(data.seed)
    eligible = trusted[torch.arange(len(data.good)) % data.originals, None].expand_as(data.rarity)
    by_rarity = data.rarity * eligible
    size = min(data.memory_patches, MEMORY_VALUES // sum(data.widths))
    places = draw(by_rarity, size, generator)
    owners, order = data.owners_of(places).sort(stable=True)
    memory = Memory(data.patches_at(places[order]), data.components)
    bounds = torch.searchsorted(owners, torch.arange(data.originals + 1)).tolist()

    def nearest(patches: Tensor, image: int) -> Tensor:
        closeness = memory.search(memory.project(patches))
        closeness[:, bounds[image] : bounds[image + 1]] = -torch.inf
        # NumPy finds the highest several times as fast.
        return torch.from_numpy(closeness.numpy().argmax(axis=1))

    def described(patches: Patches | Tensor, images: Tensor) -> Tensor:
        rows = torch.empty(len(images), min(CONTEXT, memory.axes.shape[1]) + sum(data.widths))

        def describe(batch: list[int]) -> None:
            for part in (images == batch[0]).nonzero()[:, 0].split(1024):
                own = patches[part].float()
                rows[part] = memory.describe(own, memory.differences(own, nearest(own, batch[0])))

        list(in_batches(describe, images.unique().tolist(), 1, "cpu"))
        return rows

    Progress("Finding nearest good patches")
    drawn = torch.cat([draw(each, NEGATIVES, generator) for each in (eligible.float(), by_rarity)])
    usable = trusted[data.pairs].all(dim=1)
    usable = usable if usable.any() else ~usable
    negative_owners, positive_owners = data.owners_of(drawn), data.pairs[usable, 0]
    heads, losses = _train_heads(
        (described(data.patches_at(drawn), negative_owners), negative_owners),
        (described(data.positives[usable], positive_owners), positive_owners),
        sum(data.widths),
        steps,
        generator,
    )
    branch = Branch(memory, heads, data.widths).eval().requires_grad_(False)

    found = torch.empty(data.originals, data.rarity.shape[1], dtype=torch.long)
    evidence = torch.empty(*found.shape, len(data.widths) + 1)

    def judge(batch: list[int]) -> None:
        image, patches = batch[0], data.good[batch[0]]
        found[image] = nearest(patches, image)
        differences = memory.differences(patches, found[image])
        evidence[image] = branch.evidence(memory.describe(patches, differences), image % FOLDS)

    progress = Progress("Scoring each good image against the others", data.originals)
    list(progress.counting(in_batches(judge, range(data.originals), 1, "cpu")))
    return FittedBranch(branch, losses, evidence, found)


def _train_heads(
    negatives: tuple[Tensor, Tensor],
    positives: tuple[Tensor, Tensor],
    width: int,
    steps: int,
    generator: torch.Generator,
) -> tuple[Heads, list[float]]:
    """Train on described patches with their images. The last `width` columns are differences."""
    spread, centre = torch.std_mean(negatives[0], dim=0)
    spread += spread[-width:].mean() / 10 + 1e-6
    spread[:-width] /= CONTEXT_GAIN
    with torch.random.fork_rng([]):
        torch.manual_seed(generator.initial_seed())
        heads = Heads(centre, spread)
    optimizer = torch.optim.AdamW(heads.parameters(), weight_decay=0.05, fused=True)
    schedule = torch_scorer.warmup_cosine(optimizer, 2e-3, steps)
    is_positive = torch.arange(BATCH_NEGATIVES + BATCH_POSITIVES) >= BATCH_NEGATIVES
    targets = (
        is_positive.float().clamp(LABEL_SMOOTHING, 1 - LABEL_SMOOTHING)[:, None].expand(-1, FOLDS)
    )
    progress, losses = Progress("Training", steps), []
    for _ in range(steps):
        batch, images = [], []
        for (rows, owners), count in ((negatives, BATCH_NEGATIVES), (positives, BATCH_POSITIVES)):
            picked = torch.randint(len(rows), (count,), generator=generator)
            batch.append(rows[picked])
            images.append(owners[picked])
        learns = torch.cat(images)[:, None] % FOLDS != torch.arange(FOLDS)
        loss = binary_cross_entropy_with_logits(heads(torch.cat(batch)), targets, learns.float())
        losses.append(torch_scorer.optimizer_step(optimizer, schedule, loss))
        progress.advance()
    return heads, losses
