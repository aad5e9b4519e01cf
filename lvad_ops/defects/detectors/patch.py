"""The patch detector, in which an MLP scores how each patch differs from its nearest good one."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import timm
import torch
from sklearn.utils import gen_batches
from torch import Tensor, nn

from lvad_ops.backbones.hardware import best_device
from lvad_ops.backbones.inference import BATCH_SIZE, in_batches
from lvad_ops.backbones.weights import load_model
from lvad_ops.defects.detectors import presence, torch_scorer
from lvad_ops.defects.detectors.augment import augment, augmented_count
from lvad_ops.defects.detectors.patch_features import PatchFeatures, joined
from lvad_ops.defects.detectors.patch_head import CONTEXT, PatchHead, describe, draw, train_head
from lvad_ops.defects.detectors.scorer import Checkpoints, TrainingImages
from lvad_ops.defects.detectors.torch_scorer import State, TorchScorer, nest, part_of
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.methods.calibration import screened_out
from lvad_ops.methods.cutpaste import Images, Sample
from lvad_ops.methods.patch_memory import PatchMemory, TraceableMemory
from lvad_ops.progress import Progress

MEMORY_PATCHES = 200_000
# The number of good patches that are drawn uniformly, and again by rarity, to train the head.
NEGATIVES = 40_000
# The share of an image's patches that make its score, and the share of a pseudo-defect's patches
# that count as defective.
SCORED_SHARE = 0.005
POSITIVE_SHARE = 0.01
STEPS = 700

_RARITY_SAMPLE = 4000
_ROWS_AT_ONCE = 16_384
# The stages of a training after which a checkpoint is saved.
_EMBEDDED, _SCREENED = 1, 2
# The prefix of the `PatchHead`'s tensors in model files.
_HEAD = "judge"


class PatchScorer(TorchScorer):
    """Scores an image by its most anomalous patches, plus a penalty if the part is missing."""

    def load(self) -> None:
        architecture, state = timm.create_model(self._backbone, num_classes=0), self._state
        self._features = PatchFeatures(architecture, self._frame, part_of(state, "features"))
        on_device = {key: value.to(best_device()) for key, value in state.items()}
        self._memory = PatchMemory(part_of(on_device, "memory"))
        self._presence = part_of(on_device, "presence")
        self._head = PatchHead(len(state[f"{_HEAD}.centre"])).to(best_device())
        self._head.load_state_dict(part_of(state, _HEAD))

    def score_batch(self, frames: Images) -> tuple[Tensor, Tensor]:
        patches = self._features(frames)
        heat = self._head(describe(self._memory, patches.flatten(0, 2)))
        scores = _image_scores(heat.view(len(frames), -1))
        absence = presence.penalty(self._presence, patches.mean(dim=(1, 2)))
        return scores + absence, heat.view(patches.shape[:3])

    def traceable(self) -> nn.Module:
        architecture, state = timm.create_model(self._backbone, num_classes=0), self._state
        features = PatchFeatures(architecture, self._frame, part_of(state, "features"))
        memory = TraceableMemory(PatchMemory(part_of(state, "memory")))
        return _Traceable(features.weights, memory, copy.deepcopy(self._head).cpu(), state)

    @classmethod
    def fit(
        cls,
        images: TrainingImages,
        settings: RetrainSettings,
        checkpoints: Checkpoints | None,
    ) -> tuple[State, list[float]]:
        """Fit a model to find defects among the good images, and then fit again without those."""
        frames, samples = images.good, images.samples
        features = PatchFeatures(load_model(settings.backbone, settings.weights), images.frame)
        good = _embed_good(features, frames, settings.seed)
        reached, saved = torch_scorer.resume(checkpoints)
        if reached < _EMBEDDED:
            saved["positives"] = _embed_pastes(features, frames, samples, good)
            if checkpoints:
                checkpoints.save(_EMBEDDED, torch_scorer.to_bytes(saved))
        pairs = torch.tensor([(sample.target, sample.donor) for sample in samples])
        patches = _Patches(
            good, _rarity(good, settings.seed), saved["positives"].to(good.device), pairs
        )

        if reached < _SCREENED:
            memory, head, losses = _fit(
                patches, torch.ones(len(frames), dtype=torch.bool), settings
            )
            saved["trusted"] = _screen(good[: len(frames)], memory, head)
            saved["trusted"][list(images.marked)] = True
            if checkpoints:
                checkpoints.save(_SCREENED, torch_scorer.to_bytes(saved))
        # If screening has just kept every image, a second fit would repeat the first.
        if reached >= _SCREENED or not saved["trusted"].all():
            memory, head, losses = _fit(patches, saved["trusted"], settings)
        weights = features.weights.state_dict()
        whole = presence.fit(_mean_patches(good[: len(frames)])[saved["trusted"]])
        parts = {"memory": memory.state, _HEAD: head.state_dict(), "presence": whole}
        return nest(features=weights, **parts), losses


class _Traceable(nn.Module):
    """The steps of `PatchScorer.score_batch`, for one frame."""

    def __init__(
        self, features: nn.ModuleDict, memory: TraceableMemory, head: PatchHead, state: State
    ) -> None:
        super().__init__()
        self.features, self.memory, self.head = features, memory, head
        self._presence = part_of(state, "presence")

    def forward(self, frame: Tensor) -> tuple[Tensor, Tensor]:
        patches = joined(self.features["trunk"](self.features["input"](frame[None])))
        heat = self.head(describe(self.memory, patches.flatten(0, 1)))
        absence = presence.penalty(self._presence, patches.mean(dim=(0, 1))[None])
        return (_image_scores(heat[None]) + absence)[0], heat.view(patches.shape[:2])


@dataclass(frozen=True)
class _Patches:
    """The embedded patches of the good images and of the pseudo-defects."""

    good: Tensor  # (augmented images, patches, width)
    rarity: Tensor  # (augmented images, patches)
    positives: Tensor  # (samples, top patches, width)
    pairs: Tensor  # (samples, 2): target and donor


def _count(share: float, patches: int) -> int:
    return max(1, round(share * patches))


def _image_scores(heat: Tensor) -> Tensor:
    return heat.topk(_count(SCORED_SHARE, int(heat.shape[1]))).values.mean(dim=1)


def _embed_good(features: PatchFeatures, frames: Images, seed: int) -> Tensor:
    count = augmented_count(len(frames))
    progress = Progress("Embedding good images", count)
    good, done = torch.empty(0), 0
    for batch in in_batches(
        lambda batch: features(np.stack(batch)).flatten(1, 2), augment(frames, count, seed)
    ):
        if not done:
            good = batch.new_empty((count, *batch.shape[1:]), dtype=torch.float16)
        good[done : done + len(batch)] = batch
        done += len(batch)
        progress.advance(len(batch))
    return good


def _embed_pastes(
    features: PatchFeatures, frames: Images, samples: Sequence[Sample], good: Tensor
) -> Tensor:
    """Embed each pseudo-defect, and keep the patches that are least like both source images.

    A patch that merely came over from the donor, such as a speck of dust, is still a good one.
    """

    def most_changed(batch: list[Sample]) -> Tensor:
        pasted = features(np.stack([sample.render(frames) for sample in batch])).flatten(1, 2)
        origins = ([sample.target for sample in batch], [sample.donor for sample in batch])
        change = torch.minimum(*((pasted - good[images]).norm(dim=2) for images in origins))
        top = change.topk(_count(POSITIVE_SHARE, change.shape[1])).indices
        return pasted.take_along_dim(top[..., None], dim=1)

    progress = Progress("Embedding pseudo-defects", len(samples))
    positives = good.new_empty((len(samples), _count(POSITIVE_SHARE, good.shape[1]), good.shape[2]))
    for place, batch in zip(
        positives.split(BATCH_SIZE), in_batches(most_changed, samples), strict=True
    ):
        place.copy_(batch)
        progress.advance(len(batch))
    return positives


def _rarity(good: Tensor, seed: int) -> Tensor:
    """Return each patch's squared distance to a small random memory.

    Sampling patches by this weight spends little of the memory on bare background.
    """
    Progress("Weighing patches")
    generator, every = torch.Generator().manual_seed(seed), good.flatten(0, 1)
    drawn = torch.randperm(len(every), generator=generator)[:_RARITY_SAMPLE].to(good.device)
    memory = PatchMemory.build(every[drawn], drawn // good.shape[1], generator)
    distances = in_batches(
        lambda images: memory.differences(torch.cat(images).float()).square().sum(1), good
    )
    # Copied out at once: small results that lie between large freed blocks would pin a gigabyte.
    rarity = torch.empty(good.shape[:2])
    for place, batch in zip(rarity.split(BATCH_SIZE), distances, strict=True):
        place.copy_(batch.view_as(place))
    return rarity + 1e-6


def _mean_patches(good: Tensor) -> Tensor:
    # Written in place, as a list of small results would pin every image's copy in float32.
    means = torch.empty(len(good), good.shape[2], device=good.device)
    for mean, image in zip(means, good, strict=True):
        torch.mean(image.float(), dim=0, out=mean)
    return means


def _fit(
    patches: _Patches, trusted: Tensor, settings: RetrainSettings
) -> tuple[PatchMemory, PatchHead, list[float]]:
    """Build the patch memory and train the head, from the images that are `trusted`."""
    Progress("Finding nearest good patches")
    generator = torch.Generator().manual_seed(settings.seed)
    every, per_image = patches.good.flatten(0, 1), patches.good.shape[1]
    image_of = (torch.arange(len(patches.good)) % len(trusted)).repeat_interleave(per_image)
    eligible, image_of = trusted[image_of], image_of.to(every.device)

    by_rarity = patches.rarity.flatten() * eligible
    drawn = draw(by_rarity, MEMORY_PATCHES, generator).to(every.device)
    memory = PatchMemory.build(every[drawn], image_of[drawn], generator)

    def described(queries: Tensor, own_image: Tensor) -> Tensor:
        rows = torch.empty(len(queries), CONTEXT + queries.shape[1], device=queries.device)
        for part in gen_batches(len(queries), _ROWS_AT_ONCE):
            rows[part] = describe(memory, queries[part].float(), own_image[part])
        return rows

    even, rare = (
        draw(weights, NEGATIVES, generator).to(every.device)
        for weights in (eligible.float(), by_rarity)
    )
    drawn = torch.cat([even, rare])
    negatives = described(every[drawn], image_of[drawn])
    usable = trusted[patches.pairs].all(dim=1)
    usable = usable if usable.any() else ~usable
    targets = patches.pairs[usable, 0].repeat_interleave(patches.positives.shape[1])
    positives = described(patches.positives[usable].flatten(0, 1), targets.to(every.device))

    steps = settings.steps or STEPS
    return memory, *train_head(negatives, positives, negatives[: len(even)], steps, settings.seed)


def _screen(good: Tensor, memory: PatchMemory, head: PatchHead) -> Tensor:
    """Return a mask of the training images that look good when compared only with the others."""

    def scores(numbers: list[int]) -> Tensor:
        own = torch.tensor(numbers, device=good.device).repeat_interleave(good.shape[1])
        heat = head(describe(memory, good[numbers].flatten(0, 1).float(), own))
        return _image_scores(heat.view(len(numbers), -1))

    progress, found = Progress("Screening good images for defects", len(good)), []
    for batch in in_batches(scores, range(len(good))):
        found += batch.tolist()
        progress.advance(len(batch))
    return torch.from_numpy(~screened_out(np.array(found)))
