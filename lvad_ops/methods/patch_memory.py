"""A memory of good patches, searched for each query's nearest neighbour."""

from __future__ import annotations

import torch
from torch import Tensor, nn

COMPONENTS = 96
PATCHES_PER_CELL = 400
# A query searches this many of its nearest cells.
PROBES = 4

_FIT_SAMPLE = 20_000
_KMEANS_ROUNDS = 6
_QUERIES_AT_ONCE = 8192


class PatchMemory:
    """An approximate nearest-neighbour index: an inverted file over principal components.

    Unlike a general index, it can leave out the query's own image, and it saves as a few tensors.
    """

    def __init__(self, state: dict[str, Tensor]) -> None:
        self.state = state
        self._patches, self._owners = state["patches"], state["owners"]
        self._keys = torch.cat([self.project(part.float()) for part in self._patches.split(8192)])
        self._half_norms = self._keys.square().sum(dim=1) / 2
        self._ends = state["cell_sizes"].cumsum(0).tolist()

    @classmethod
    def build(cls, patches: Tensor, owners: Tensor, generator: torch.Generator) -> PatchMemory:
        """Index half-precision `patches` of shape (n, width). `owners` holds the image of each."""
        sample = patches[torch.randperm(len(patches), generator=generator)[:_FIT_SAMPLE]].float()
        mean = sample.mean(dim=0)
        sample -= mean
        axes = torch.linalg.eigh(sample.T @ sample).eigenvectors[:, -COMPONENTS:].contiguous()
        keys = sample @ axes
        centres = keys[: max(1, len(patches) // PATCHES_PER_CELL)].clone()
        for _ in range(_KMEANS_ROUNDS):
            members = torch.nn.functional.one_hot(_nearest(keys, centres, 1)[:, 0], len(centres))
            counts = members.sum(dim=0)[:, None]
            centres = torch.where(counts > 0, members.T.float() @ keys / counts, centres)
        cell_of = torch.cat(
            [
                _nearest((part.float() - mean) @ axes, centres, 1)[:, 0]
                for part in patches.split(8192)
            ]
        )
        order, sizes = cell_of.argsort(stable=True), cell_of.bincount(minlength=len(centres))
        return cls(
            {
                "patches": patches[order],
                "owners": owners[order],
                "mean": mean,
                "axes": axes,
                "centres": centres[sizes > 0],
                "cell_sizes": sizes[sizes > 0],
            }
        )

    def differences(self, queries: Tensor, own_image: Tensor | None = None) -> Tensor:
        """Each query less its nearest patch, from any image but the query's `own_image`."""
        keys = self.project(queries)
        cells = _nearest(keys, self.state["centres"], PROBES)
        probes = cells.shape[1]
        closeness = torch.empty(cells.numel(), device=keys.device)
        found = torch.empty(cells.numel(), dtype=torch.long, device=keys.device)
        visits = cells.flatten().argsort(stable=True)
        by_cell = visits.split(cells.flatten().bincount(minlength=len(self._ends)).tolist())
        for start, end, visitors in zip([0, *self._ends], self._ends, by_cell, strict=False):
            for slots in visitors.split(_QUERIES_AT_ONCE):
                asking, cell = slots // probes, slice(start, end)
                scores = torch.addmm(
                    self._half_norms[cell], keys[asking], self._keys[cell].T, beta=-1
                )
                if own_image is not None:
                    scores.masked_fill_(own_image[asking, None] == self._owners[cell], -torch.inf)
                closeness[slots], within = scores.max(dim=1)
                found[slots] = within + start
        best = closeness.view(-1, probes).argmax(dim=1, keepdim=True)
        return queries - self._patches[found.view(-1, probes).gather(1, best)[:, 0]]

    def project(self, patches: Tensor) -> Tensor:
        """The principal components of `patches`, with the leading ones last."""
        return (patches - self.state["mean"]) @ self.state["axes"]


def _nearest(points: Tensor, centres: Tensor, count: int) -> Tensor:
    closeness = torch.addmm(centres.square().sum(dim=1), points, centres.T, beta=-0.5)
    return closeness.topk(min(count, len(centres)), dim=1).indices


class TraceableMemory(nn.Module):
    """A `PatchMemory` whose search has no steps that depend on the data, as ONNX needs.

    It compares with every cell, and then keeps what the probed ones found. The patches are rounded
    to 8 bits, which halves the file.
    """

    values: Tensor
    steps: Tensor

    def __init__(self, memory: PatchMemory) -> None:
        super().__init__()
        patches = memory.state["patches"]
        steps = patches.abs().amax(dim=0).float().clamp(min=1e-6) / 127
        self.register_buffer("values", (patches / steps.half()).round().clamp(-127, 127).char())
        self.register_buffer("steps", steps)
        self.project, self._centres = memory.project, memory.state["centres"]
        self._sizes = memory.state["cell_sizes"]

    def differences(self, queries: Tensor, own_image: Tensor | None = None) -> Tensor:
        keys, known = self.project(queries), self.project(self.values.float() * self.steps)
        # A runtime works these out once, as it loads the graph.
        cells = torch.cat([known, known.square().sum(dim=1, keepdim=True) / -2], dim=1).T
        asking = torch.cat([keys, torch.ones_like(keys[:, :1])], dim=1)
        best = [(asking @ cell).max(dim=1) for cell in cells.split(self._sizes.tolist(), dim=1)]
        closeness, within = (torch.stack(part, dim=1) for part in zip(*best, strict=True))
        probed = _nearest(keys, self._centres, PROBES)
        cell = probed.gather(1, closeness.gather(1, probed).argmax(dim=1, keepdim=True))
        found = (within + (self._sizes.cumsum(0) - self._sizes)).gather(1, cell)[:, 0]
        return queries - self.values[found].float() * self.steps
