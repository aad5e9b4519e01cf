"""The modules that turn a frame's patches into its heat and its score."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from lvad_ops.defects.detectors import presence
from lvad_ops.defects.detectors.ensemble.features import Patches
from lvad_ops.defects.detectors.patch_head import CONTEXT
from lvad_ops.defects.detectors.torch_scorer import State
from lvad_ops.images.frames import Size

# The share of an image's cells that make its score.
SCORED_SHARE = 0.01
# With known defects, this many times as many are judged again.
JUDGED_AGAIN = 6
# Each head learns without one fold of the images, and so can score that fold fairly.
FOLDS = 3
HIDDEN = 96

_PCA_SAMPLE = 10_000
_BLOCK = 256


def scored_cells(cells: int) -> int:
    return max(1, round(SCORED_SHARE * cells))


def image_scores(heat: Tensor) -> Tensor:
    """The mean of the hottest cells, for `heat` of shape (..., cells)."""
    return heat.topk(scored_cells(int(heat.shape[-1]))).values.mean(dim=-1)


def hottest(heat: Tensor) -> Tensor:
    """The numbers of the cells that are judged again by what known defects have taught."""
    return heat.topk(JUDGED_AGAIN * scored_cells(int(heat.shape[-1]))).indices


class Memory(nn.Module):
    """Good patches, searched exhaustively in their leading principal components."""

    values: Tensor
    scales: Tensor
    mean: Tensor
    axes: Tensor

    def __init__(self, patches: Patches, components: int) -> None:
        super().__init__()
        sample = patches[:: max(1, len(patches) // _PCA_SAMPLE)]
        mean = sample.mean(dim=0)
        sample -= mean
        axes = torch.linalg.eigh(sample.T @ sample).eigenvectors.flip(1)[:, :components]
        buffers = {"values": patches.values, "scales": patches.scales, "mean": mean, "axes": axes}
        for name, value in buffers.items():
            self.register_buffer(name, value.contiguous())
        keys = torch.cat(
            [self.project(patches[part]) for part in torch.arange(len(patches)).split(4096)]
        )
        self.search = _Closeness(keys)

    def project(self, patches: Tensor) -> Tensor:
        return (patches - self.mean) @ self.axes

    def differences(self, patches: Tensor, nearest: Tensor) -> Tensor:
        return patches - Patches(self.values, self.scales)[nearest]

    def describe(self, patches: Tensor, differences: Tensor) -> Tensor:
        """Return each patch's leading components, and then the size of its `differences`."""
        return torch.cat([self.project(patches)[:, :CONTEXT], differences.abs()], dim=1)

    def forward(self, patches: Tensor) -> Tensor:
        """Return each patch less its nearest good one."""
        return self.differences(patches, _argmax(self.search(self.project(patches))))


class _Closeness(nn.Module):
    """Ranks the keys for each query as their distances do, with the nearest highest."""

    keys: Tensor
    offsets: Tensor

    def __init__(self, keys: Tensor) -> None:
        super().__init__()
        spare = (0, -len(keys) % _BLOCK)
        self.register_buffer("keys", pad(keys.T, spare).contiguous())
        self.register_buffer("offsets", pad(keys.square().sum(dim=1) / -2, spare, value=-1e30))

    def forward(self, queries: Tensor) -> Tensor:
        return (queries @ self.keys).add_(self.offsets)


def _argmax(rows: Tensor) -> Tensor:
    """Find each row's best block first, as maxima are several times as quick as their places."""
    blocks = rows.view(int(rows.shape[0]), -1, _BLOCK)
    best = blocks.amax(dim=2).argmax(dim=1)
    places = torch.arange(int(blocks.shape[0])) * int(blocks.shape[1]) + best
    return best * _BLOCK + blocks.flatten(0, 1)[places].argmax(dim=1)


class Heads(nn.Module):
    """`FOLDS` two-layer MLPs side by side, each of which tells a pasted patch from a good one."""

    centre: Tensor
    spread: Tensor

    def __init__(self, centre: Tensor, spread: Tensor) -> None:
        super().__init__()
        self.register_buffer("centre", centre)
        self.register_buffer("spread", spread)
        self.hidden = nn.Linear(len(centre), FOLDS * HIDDEN)
        self.weight = nn.Parameter(torch.empty(FOLDS, HIDDEN).uniform_(-1, 1) / HIDDEN**0.5)
        self.bias = nn.Parameter(torch.zeros(FOLDS))

    def forward(self, described: Tensor) -> Tensor:
        """Return the logits, of shape (patches, FOLDS)."""
        hidden: Tensor = self.hidden((described - self.centre) / self.spread).relu()
        return (hidden.view(-1, FOLDS, HIDDEN) * self.weight).sum(dim=2) + self.bias


class Branch(nn.Module):
    """What one backbone says of each patch: how unusual it is, and whether it looks pasted."""

    def __init__(self, memory: Memory, heads: Heads, widths: Sequence[int]) -> None:
        super().__init__()
        self.memory, self.heads, self._widths = memory, heads, list(widths)

    def evidence(self, described: Tensor, fold: int | None = None) -> Tensor:
        """Return a column for the distance in each part of the feature, and then the logit.

        That is the mean of all heads, or the logit of the one that never saw the images of `fold`.
        """
        parts = described[:, -sum(self._widths) :].split(self._widths, dim=1)
        logits = self.heads(described)
        logit = logits.mean(dim=1) if fold is None else logits[:, fold]
        return torch.stack([*(part.norm(dim=1) for part in parts), logit], dim=1)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return the evidence, and each patch less its nearest good one."""
        differences = self.memory(patches)
        return self.evidence(self.memory.describe(patches, differences)), differences


class Affine(nn.Module):
    """A weighted sum of each row, plus a constant."""

    weights: Tensor
    constant: Tensor

    def __init__(self, weights: Tensor, constant: Tensor) -> None:
        super().__init__()
        self.register_buffer("weights", weights)
        self.register_buffer("constant", constant)

    def standardised(self, rows: Tensor) -> Affine:
        """Return the same sum, with a mean of 0 and a deviation of 1 over `rows`."""
        deviation, mean = torch.std_mean(self(rows))
        return Affine(
            self.weights / (deviation + 1e-6), (self.constant - mean) / (deviation + 1e-6)
        )

    def forward(self, rows: Tensor) -> Tensor:
        return rows @ self.weights + self.constant


class Ensemble(nn.Module):
    """Maps each backbone's patches of one frame to the frame's score and its heat."""

    def __init__(
        self, branches: Sequence[Branch], mix: nn.Module, whole: State, grid: Size
    ) -> None:
        super().__init__()
        self.branches, self.mix = nn.ModuleList(branches), mix
        self.known: Affine | None = None
        self.presence, self._grid = whole, grid

    def look(self, *patches: Tensor) -> tuple[Tensor, Tensor]:
        """Return each cell's heat, and its first patch beside that one's difference from memory."""
        evidence, differences = zip(
            *(branch(own) for branch, own in zip(self.branches, patches, strict=True)), strict=True
        )
        return self.mix(torch.cat(evidence, dim=1)), torch.cat([patches[0], differences[0]], dim=1)

    def forward(self, *patches: Tensor) -> tuple[Tensor, Tensor]:
        heat, rows = self.look(*patches)
        if self.known is not None:
            cells = hottest(heat)
            heat = heat.scatter(0, cells, heat[cells] + self.known(rows[cells]))
        absence = presence.penalty(self.presence, patches[-1].mean(dim=0)[None])[0]
        return image_scores(heat) + absence, heat.view(self._grid[::-1])
