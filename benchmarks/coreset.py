"""PatchCore's greedy coreset, found with matrix products so that a benchmark can wait for it."""

import torch
from sklearn.utils import gen_batches
from torch import Tensor

# Each round picks among this many of the farthest points.
SHORTLIST = 1024


def farthest_first(points: Tensor, first: int, count: int) -> list[int]:
    """Each pick is the point farthest from all earlier ones."""
    points = points - points.mean(dim=0)
    norms = points.square().sum(dim=1)
    gaps, picks, fresh = torch.full_like(norms, torch.inf), [first], [first]
    while len(picks) < count:
        for rows in gen_batches(len(points), 8192):
            nearest = torch.addmm(norms[fresh], points[rows], points[fresh].T, alpha=-2).amin(dim=1)
            gaps[rows] = gaps[rows].minimum(nearest + norms[rows])
        listed_gaps, listed = gaps.topk(SHORTLIST)
        between = torch.cdist(points[listed], points[listed]).square()
        # Gaps only shrink, so no point off the list can beat one that is still above its last.
        floor, fresh = float(listed_gaps[-1]), []
        while listed_gaps[best := listed_gaps.argmax()] >= floor and len(fresh) < SHORTLIST:
            fresh.append(int(listed[best]))
            listed_gaps = listed_gaps.minimum(between[best])
        picks += fresh
    return picks[:count]
