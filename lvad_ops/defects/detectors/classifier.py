"""The paper's detector: a fine-tuned backbone with a two-layer MLP, on whole images."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lvad_ops.backbones.feature_maps import fit_input_size, is_plain_vit, resized
from lvad_ops.backbones.hardware import best_device
from lvad_ops.backbones.inference import Input
from lvad_ops.backbones.weights import load_model
from lvad_ops.defects.detectors import torch_scorer
from lvad_ops.defects.detectors.scorer import Checkpoints, TrainingImages
from lvad_ops.defects.detectors.torch_scorer import State, TorchScorer, nest, part_of
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.images.frames import Size
from lvad_ops.methods.cutpaste import Images
from lvad_ops.progress import Progress

STEPS = 400
# Each pseudo-defect is batched with its original, so that only the paste tells them apart.
SAMPLES_PER_STEP = 12
STEPS_PER_CHECKPOINT = 50


class Network(nn.Module):
    """A backbone, with an MLP that classifies its pooled features as good or defective."""

    def __init__(self, backbone: Any, frame: Size) -> None:
        super().__init__()
        self._size = fit_input_size(backbone, frame)
        self.input, self.backbone = Input(backbone), backbone
        self.head = torch_scorer.two_layer_mlp(backbone.num_features)
        self.to(best_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, frames: Images | Tensor) -> Tensor:
        """Return the backbone's feature maps, of shape (n, rows, columns, width)."""
        images = resized(self.input(frames), self._size)
        if is_plain_vit(self.backbone):
            (features,) = self.backbone.forward_intermediates(
                images, indices=1, norm=True, intermediates_only=True
            )
        else:
            features = self.backbone.forward_features(images)
        is_channels_last = getattr(self.backbone, "output_fmt", "NCHW") == "NHWC"
        maps: Tensor = features if is_channels_last else features.permute(0, 2, 3, 1)
        return maps.float()

    def with_mixed_precision(self, frames: Images) -> Tensor:
        with torch_scorer.mixed_precision():
            return self.forward(frames)

    def logits(self, features: Tensor) -> Tensor:
        """Pool feature maps, and return each image's logit of being defective."""
        logits: Tensor = self.head(features.mean(dim=(1, 2)))
        return logits[:, 0]


class _Traceable(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, frame: Tensor) -> tuple[Tensor, Tensor]:
        features = self.network(frame[None])
        return self.network.logits(features)[0], self.network.head(features)[0, ..., 0]


class ClassifierScorer(TorchScorer):
    """Scores whole images with a network that was fine-tuned to recognise pseudo-defects."""

    def load(self) -> None:
        architecture = timm.create_model(self._backbone, num_classes=0)
        self._network = Network(architecture, self._frame).eval()
        self._network.load_state_dict(self._state)

    def traceable(self) -> nn.Module:
        return _Traceable(copy.deepcopy(self._network).cpu())

    def score_batch(self, frames: Images) -> tuple[Tensor, Tensor]:
        """Return each image's logit, and a heatmap of the MLP applied to each position alone."""
        features = self._network.with_mixed_precision(frames)
        return self._network.logits(features), self._network.head(features)[..., 0]

    @classmethod
    def fit(
        cls,
        images: TrainingImages,
        settings: RetrainSettings,
        checkpoints: Checkpoints | None,
    ) -> tuple[State, list[float]]:
        """Fine-tune the whole network on pairs of a good image and its pseudo-defect."""
        frames, samples = images.good, images.samples
        backbone = load_model(settings.backbone, settings.weights)
        with torch.random.fork_rng([]):
            torch.manual_seed(settings.seed)
            network = Network(backbone, images.frame).requires_grad_(True).train()
        optimizer = torch.optim.AdamW(network.parameters())
        losses = _restore(network, optimizer, torch_scorer.resume(checkpoints)[1])
        targets = torch.arange(2.0, device=best_device()).repeat_interleave(SAMPLES_PER_STEP)
        steps = settings.steps or STEPS
        schedule = torch_scorer.warmup_cosine(optimizer, 3e-4, steps, steps_done=len(losses))
        progress = Progress("Training", steps)
        progress.advance(len(losses))
        for step in range(len(losses), steps):
            # Seeded by the step, so that a resumed training draws what an unbroken one would.
            drawn = np.random.default_rng([settings.seed, step]).integers(
                len(samples), size=SAMPLES_PER_STEP
            )
            good = [frames[samples[number].target] for number in drawn]
            pasted = [samples[number].render(frames) for number in drawn]
            logits = network.logits(network.with_mixed_precision(np.stack(good + pasted)))
            loss = binary_cross_entropy_with_logits(logits, targets)
            losses.append(torch_scorer.optimizer_step(optimizer, schedule, loss))
            if checkpoints and len(losses) % STEPS_PER_CHECKPOINT == 0:
                checkpoints.save(
                    len(losses), torch_scorer.to_bytes(_snapshot(network, optimizer, losses))
                )
            progress.advance()
        return network.state_dict(), losses


def _snapshot(network: Network, optimizer: torch.optim.Optimizer, losses: list[float]) -> State:
    """Return the tensors of a checkpoint: the weights, the optimizer's state and the losses."""
    moments = {str(number): state for number, state in optimizer.state_dict()["state"].items()}
    saved = nest(network=network.state_dict(), optimiser=nest(**moments))
    return {**saved, "losses": torch.tensor(losses)}


def _restore(network: Network, optimizer: torch.optim.Optimizer, saved: State) -> list[float]:
    """Load a checkpoint, if there is one, into the network and optimizer. Return its losses."""
    if not saved:
        return []
    network.load_state_dict(part_of(saved, "network"))
    for number, parameter in enumerate(network.parameters()):
        # Laid out in memory as their parameter is, which the optimizer's kernels rely on.
        optimizer.state[parameter] = {
            name: value if name == "step" else torch.empty_like(parameter).copy_(value)
            for name, value in part_of(saved, f"optimiser.{number}").items()
        }
    return list(saved["losses"].tolist())
