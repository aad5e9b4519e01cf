"""Trains the ensemble: two backbones, each with a memory of good patches and CutPaste heads."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from lvad_ops.backbones.graphs import trace, with_int8_products
from lvad_ops.defects.detectors import presence, torch_scorer
from lvad_ops.defects.detectors.augment import augment, augmented_count
from lvad_ops.defects.detectors.ensemble.branch_training import (
    STEPS,
    BranchData,
    FittedBranch,
    fit_branch,
)
from lvad_ops.defects.detectors.ensemble.features import Features, grid_of
from lvad_ops.defects.detectors.ensemble.known_defects import learn_known_defects
from lvad_ops.defects.detectors.ensemble.mixing import Mix, Weights
from lvad_ops.defects.detectors.ensemble.network import Ensemble, image_scores
from lvad_ops.defects.detectors.ensemble.pastes import embed_pastes
from lvad_ops.defects.detectors.ensemble.scorer import GRAPH
from lvad_ops.defects.detectors.onnx_graphs import joined
from lvad_ops.defects.detectors.scorer import HEAT, SCORE, Checkpoints, Trained, TrainingImages
from lvad_ops.defects.settings import CNN_BACKBONE, RetrainSettings
from lvad_ops.methods.calibration import screened_out
from lvad_ops.progress import Progress

# A small set is augmented to at most this many times its size.
MAX_GROWTH = 6


@dataclass(frozen=True)
class _Plan:
    """How much goes into one branch."""

    augmented_images: int
    memory_patches: int
    components: int


# The second backbone is several times as quick, and depends more on having seen each pose.
_PLANS = (_Plan(160, 34_000, 128), _Plan(640, 30_000, 64))


def train(
    images: TrainingImages, settings: RetrainSettings, checkpoints: Checkpoints | None
) -> Trained:
    """Learn from the good and the calibration images alike, and score each against the others."""
    # Whoever gives a weights file may have no network to fetch the second backbone.
    backbones = [(settings.backbone, settings.weights)] + (
        [] if settings.weights else [(CNN_BACKBONE, None)]
    )
    features = [
        Features(backbone, weights, images.good[0], f"patches_{number}")
        for number, (backbone, weights) in enumerate(backbones)
    ]
    data = _embed(features, images, settings.seed, checkpoints)
    fitted, trusted = _fit_screened(data, images, settings.steps or STEPS)
    evidence = torch.cat([each.evidence for each in fitted], dim=2)
    mixture = Mix([each.evidence[trusted] for each in fitted], Weights())
    branches, originals = [each.branch for each in fitted], range(data[0].originals)

    means = torch.stack([data[-1].good[image].mean(dim=0) for image in originals])
    ensemble = Ensemble(branches, mixture, presence.fit(means[trusted]), grid_of(images.frame))
    heat = mixture(evidence)
    if images.known_defects is not None and len(images.known_defects):
        defects = [
            each.embed_all(images.known_defects, len(images.known_defects), "defects")
            for each in features
        ]
        ensemble.known, heat = learn_known_defects(
            ensemble, defects, data[0].good, fitted[0], heat, trusted
        )

    Progress("Setting the threshold")
    fair = [image for image in originals if image not in set(images.marked)]
    scores = image_scores(heat) + presence.penalty(ensemble.presence, means, left_out=True)
    examples = {each.output: own.good[0] for each, own in zip(features, data, strict=True)}
    scoring = with_int8_products(trace(ensemble, examples, [SCORE, HEAT]), scope="/search")
    graph = joined([*(each.graph for each in features), scoring], [SCORE, HEAT]).SerializeToString()
    heatmaps = heat.view(len(heat), *grid_of(images.frame)[::-1])
    losses = np.mean([each.losses for each in fitted], axis=0).tolist()
    return Trained(
        {GRAPH: np.frombuffer(graph, np.uint8)},
        losses,
        scores[fair].numpy(),
        heatmaps[fair].numpy(),
    )


def _embed(
    features: list[Features], images: TrainingImages, seed: int, checkpoints: Checkpoints | None
) -> list[BranchData]:
    frames, data = list(chain(images.good, images.calibration)), []
    reached, saved = torch_scorer.resume(checkpoints)
    for number, (own, plan) in enumerate(zip(features, _PLANS, strict=False)):
        count = augmented_count(len(frames), plan.augmented_images, MAX_GROWTH)
        good = own.embed_all(augment(frames, count, seed), count, "good images")
        if reached <= number:
            saved[f"positives.{number}"], saved[f"pairs.{number}"] = embed_pastes(own, images, good)
            if checkpoints:
                checkpoints.save(number + 1, torch_scorer.to_bytes(saved))
        positives, pairs = saved[f"positives.{number}"], saved[f"pairs.{number}"]
        data.append(
            BranchData(
                good,
                len(frames),
                positives,
                pairs,
                own.widths,
                plan.memory_patches,
                plan.components,
                seed,
            )
        )
    return data


def _fit_screened(
    data: list[BranchData], images: TrainingImages, steps: int
) -> tuple[list[FittedBranch], Tensor]:
    """Fit the branches, and fit them again without any images that then look clearly defective.

    An image of a rare variant has the variant's other images to be compared with, and so stays.
    """
    trusted = torch.ones(data[0].originals, dtype=torch.bool)
    fitted = [fit_branch(each, trusted, steps) for each in data]
    evidence = [each.evidence for each in fitted]
    scores = image_scores(Mix(evidence, Weights())(torch.cat(evidence, dim=2)))
    trusted = torch.from_numpy(~screened_out(scores.numpy()))
    trusted[list(images.marked)] = True
    return fitted if trusted.all() else [fit_branch(each, trusted, steps) for each in data], trusted
