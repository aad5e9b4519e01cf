"""The MLP that tells a pasted patch from a good one, joined with the nearest-patch distance."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from lvad_ops.defects.detectors import torch_scorer
from lvad_ops.methods.patch_memory import PatchMemory, TraceableMemory
from lvad_ops.progress import Progress

# The leading components of a patch tell the MLP what kind of place it is. Given the whole
# feature, it learns the look of pastes instead of what a difference means there.
CONTEXT = 24
CONTEXT_GAIN = 3.0
# The MLP knows only pseudo-defects. The distance also answers to what looks like none of them.
DISTANCE_WEIGHT = 0.2
# Trained towards certainty, it fits the pastes' look and gives specks of dust enormous scores.
LABEL_SMOOTHING = 0.05

BATCH_NEGATIVES, BATCH_POSITIVES = 384, 128


def describe(
    memory: PatchMemory | TraceableMemory, patches: Tensor, own_image: Tensor | None = None
) -> Tensor:
    """Return the input of `PatchHead` for each patch.

    That is its leading principal components, and then its absolute difference from the nearest good
    patch. `own_image` gives each patch's image, which is left out of the search.
    """
    context = memory.project(patches)[:, -CONTEXT:]
    return torch.cat([context, memory.differences(patches, own_image).abs()], dim=1)


class PatchHead(nn.Module):
    """Maps the output of `describe` to an anomaly score, which is near 0 for a good patch."""

    centre: Tensor
    spread: Tensor
    usual: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = torch_scorer.two_layer_mlp(width)
        for name, size in {"centre": width, "spread": width, "usual": 2, "deviation": 2}.items():
            self.register_buffer(name, torch.ones(size))

    def logit(self, described: Tensor) -> Tensor:
        """Return the MLP's logit that each patch belongs to a pseudo-defect."""
        logits: Tensor = self.mlp((described - self.centre) / self.spread)
        return logits[:, 0].float()

    def evidence(self, described: Tensor) -> Tensor:
        """Return each patch's logit and its distance to the nearest good patch, as two columns."""
        return torch.stack([self.logit(described), described[:, CONTEXT:].norm(dim=1)], dim=1)

    def forward(self, described: Tensor) -> Tensor:
        """Return each patch's score, a weighted sum of its standardised logit and distance."""
        logit, distance = ((self.evidence(described) - self.usual) / self.deviation).T
        # Far from what it was trained on, the MLP may say anything. It must not veto the distance.
        heat: Tensor = logit.clamp(min=0) + DISTANCE_WEIGHT * distance
        return heat


def train_head(
    negatives: Tensor, positives: Tensor, ordinary: Tensor, steps: int, seed: int
) -> tuple[PatchHead, list[float]]:
    """Train a `PatchHead` for `steps`, and return it with the loss at each step.

    The tensors are outputs of `describe`: `negatives` for good patches, `positives` for pasted
    ones, and `ordinary` for uniformly drawn good patches, which set the scale of the scores.
    """
    generator = torch.Generator().manual_seed(seed)
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        head = PatchHead(negatives.shape[1]).to(negatives.device)
    head.spread, head.centre = torch.std_mean(negatives, dim=0)
    head.spread += 0.01
    head.spread[:CONTEXT] /= CONTEXT_GAIN
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05)
    schedule = torch_scorer.warmup_cosine(optimizer, 2e-3, steps)
    is_positive = torch.arange(BATCH_NEGATIVES + BATCH_POSITIVES) >= BATCH_NEGATIVES
    targets, losses = is_positive.to(negatives).clamp(LABEL_SMOOTHING, 1 - LABEL_SMOOTHING), []
    progress = Progress("Training", steps)
    for _ in range(steps):
        batch = [
            rows[torch.randint(len(rows), (count,), generator=generator)]
            for rows, count in ((negatives, BATCH_NEGATIVES), (positives, BATCH_POSITIVES))
        ]
        with torch_scorer.mixed_precision():
            logits = head.logit(torch.cat(batch))
        loss = binary_cross_entropy_with_logits(logits, targets)
        losses.append(torch_scorer.optimizer_step(optimizer, schedule, loss))
        progress.advance()
    with torch.no_grad():
        head.deviation, head.usual = torch.std_mean(head.evidence(ordinary), dim=0)
        head.deviation += 1e-6
    return head, losses


def draw(weights: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Draw the numbers of up to `count` patches by their weights, without replacement."""
    weights = weights.flatten()
    # Dividing by exponential noise and taking the top samples by weight.
    keys = weights / torch.empty_like(weights).exponential_(generator=generator)
    return keys.topk(min(count, int(weights.count_nonzero()))).indices
