"""Tells a re-saved or resized copy of a photo from a photo of another, equal-looking part.

No fixed distance can: two bottles on a line differ less than a small photo and its copy do. So a
copy must also be much nearer than the photos that come next.

A burst of copies, as from a stuck camera, fills its members' lists of neighbours and hides what
comes next. So bursts are grouped as a whole first, and then count as one image each.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from itertools import compress
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lvad_ops.methods.defaults import COPY_SHARE_OF_DETAIL, MIN_TO_JUDGE

SIDE = 32
_COLOUR_SIDE = 8
SIGNATURE_BYTES = SIDE**2 + 2 * _COLOUR_SIDE**2

# Differences are root-mean-square, in levels of 255. An image is compared with this many others.
NEIGHBOURS = 40
# Re-saving a large photo changes it by less than this.
RESAVED = 1.0
# Such a change marks a copy only if it is under this share of the farthest neighbour's difference.
SHARE_OF_FARTHEST = 0.25
# A coarser copy differs by up to a share of the image's detail. At this short side, the share is 1.
TINY_SIDE = 20
# A coarser copy counts only if the next photo differs this many times as much.
GAP = 3.0
# An image with this many neighbours near enough to be copies may be part of a burst.
BURST = NEIGHBOURS // 2
# Block means keep under this share of the energy of noise, and more of a change in pose or light.
NOISE_IN_BLOCK_MEANS = 0.2

# Other photos show the same scene if they differ by less than this share of its contrast.
SAME_SCENE = 0.25

_KEY_SIDE = 8
_BLOCK = SIDE // _KEY_SIDE
# Turns the distance of two keys into the units of a difference.
_KEY_UNIT = 1 / _BLOCK / SIGNATURE_BYTES**0.5
# A search visits every cell of its index for each batch, so its batches are larger.
_QUERY_ROWS = 32_768
_BATCH_ROWS = 8192
_MEDIAN_SAMPLE = 256

Numbers = NDArray[np.int64]
Differences = NDArray[np.float32]
Mask = NDArray[np.bool_]
# For each pair of images, whether a closer look shows that something has changed. The second
# argument says whether their scene recurs in other photos.
CloserLook = Callable[[list[tuple[int, int]], bool], Iterable[bool]]


class Signatures(Protocol):
    """An array of shape (images, SIGNATURE_BYTES), which need not be in memory."""

    def __len__(self) -> int: ...

    def __getitem__(self, numbers: Any, /) -> NDArray[np.uint8]: ...


def signature(small: Image.Image) -> bytes:
    """The brightness and coarse colour of an image that was resized to `SIDE` by `SIDE` pixels."""
    luma, *colours = small.convert("YCbCr").split()
    return b"".join(c.tobytes() for c in (luma, *(c.reduce(SIDE // _COLOUR_SIDE) for c in colours)))


def group_copies(
    signatures: Signatures,
    short_sides: NDArray[np.number],
    share_of_detail: float = COPY_SHARE_OF_DETAIL,
    has_changed: CloserLook | None = None,
) -> Numbers:
    """For each image, the number of its group's first image, which may be its own.

    Every member is a copy of that first one, or in a burst of its median frame, so a chain of small
    changes makes no group. Put the best originals first.

    What matters may be too small to show in a signature, as one chess piece or the words on a form
    are. So `has_changed` is asked about each pair.
    """
    # An image's limit falls as its side grows, until it reaches `share_of_detail`.
    short_sides = np.minimum(short_sides, TINY_SIDE / math.sqrt(share_of_detail))
    first = np.arange(len(signatures))
    distinct = _distinct(signatures, first)
    alike, crowded, recurring = _compare(signatures, short_sides, distinct)
    if crowded and (bursts := list(_bursts(signatures, short_sides, distinct, crowded))):
        for burst in bursts:
            first[burst] = burst.min()
        remaining = distinct[first[distinct] == distinct]
        alike, _, recurring = _compare(signatures, short_sides, remaining)
    if has_changed:
        every, in_scenes = (
            {(min(a, b), max(a, b)) for a in some for b in alike[a].tolist()}
            for some in (alike, recurring)
        )
        changed: set[tuple[int, int]] = set()
        for pairs, recurs in ((sorted(in_scenes), True), (sorted(every - in_scenes), False)):
            changed.update(compress(pairs, has_changed(pairs, recurs)))
        alike = {
            a: others[[(min(a, b), max(a, b)) not in changed for b in others.tolist()]]
            for a, others in alike.items()
        }

    taken: set[int] = set()
    for number, copies in alike.items():
        if number not in taken:
            members = [other for other in copies.tolist() if other not in taken]
            first[members] = number
            taken.update([number, *members] if members else ())
    # An equal signature may point at a member of a burst, whose first may have joined a group.
    return first[first[first]]


def _distinct(signatures: Signatures, first: Numbers) -> Numbers:
    """Point equal signatures at their first, so that they cannot crowd the search."""
    digests = np.empty(len(first), "S16")
    for batch in _batches(first):
        digests[batch] = [
            hashlib.blake2b(row.data, digest_size=16).digest() for row in signatures[batch]
        ]
    _, distinct, inverse = np.unique(digests, return_index=True, return_inverse=True)
    first[:] = distinct[inverse]
    return np.sort(distinct)


def _compare(
    signatures: Signatures, short_sides: NDArray[np.number], numbers: Numbers
) -> tuple[dict[int, Numbers], dict[int, Numbers], list[int]]:
    """Each image's copies, and the near neighbours of each image that may be part of a burst.

    The third value lists the images with copies whose scene recurs in photos that are no copies.
    """
    alike, crowded, recurring = {}, {}, []
    for number, neighbours in _candidates(signatures, short_sides, numbers):
        own = signatures[number]
        differences, near = _measure(signatures, short_sides, own, short_sides[number], neighbours)
        # A handful of photos says nothing of how much different parts differ.
        farthest = differences.max() if len(neighbours) >= MIN_TO_JUDGE else np.inf
        is_copy = _resaved(differences, farthest) | _before_a_gap(differences, near)
        if is_copy.any():
            alike[number] = neighbours[is_copy]
            contrast = _luma(own[None]).std()
            if (differences[~is_copy] < SAME_SCENE * contrast).any():
                recurring.append(number)
        if near.sum() >= BURST:
            crowded[number] = neighbours[near]
    return alike, crowded, recurring


def _bursts(
    signatures: Signatures,
    short_sides: NDArray[np.number],
    numbers: Numbers,
    crowded: dict[int, Numbers],
) -> Iterator[Numbers]:
    """The members of each burst. No image is in two."""
    clusters, around = _dense_clusters(signatures, short_sides, numbers, crowded)
    taken = np.zeros(len(signatures), bool)
    # Largest first, and each once, so that a large cluster is not read again for each small one.
    for leader in sorted(clusters, key=lambda leader: -len(clusters[leader])):
        cluster = clusters.pop(leader)
        if not taken[leader]:
            burst = _burst_around(signatures, short_sides, cluster, around[leader], clusters)
            if len(burst := burst[~taken[burst]]):
                taken[burst] = True
                yield burst


def _dense_clusters(
    signatures: Signatures,
    short_sides: NDArray[np.number],
    numbers: Numbers,
    crowded: dict[int, Numbers],
) -> tuple[dict[int, Numbers], dict[int, Numbers]]:
    """Link crowded images to their near neighbours, until none is crowded.

    Returns each cluster's members, and its neighbours when every cluster counts as one image. Both
    are keyed by the cluster's first image, its leader.
    """
    # Imported here, as every process that decodes an image imports this module.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    leader_of = np.arange(len(signatures))
    around: dict[int, Numbers] = {}
    # Frames of one JPEG quality may link only to each other, and meet the rest in a later round.
    while crowded:
        starts = np.repeat(list(crowded), [len(near) for near in crowded.values()])
        ends = np.concatenate(list(crowded.values()))
        links = coo_array((np.ones(len(ends), bool), (starts, ends)), shape=(len(leader_of),) * 2)
        _, component = connected_components(links, directed=False)
        leader_of = np.unique(component, return_index=True)[1][component[leader_of]]
        leaders = np.flatnonzero(np.bincount(leader_of) > 1)
        remaining = numbers[leader_of[numbers] == numbers]
        around, crowded = {}, {}
        for batch, found, _ in _search(signatures, remaining, leaders):
            for leader, row in zip(batch.tolist(), found, strict=True):
                around[leader] = others = row[row >= 0]
                _, near = _measure(
                    signatures, short_sides, signatures[leader], short_sides[leader], others
                )
                if near.sum() >= BURST:
                    crowded[leader] = others[near]
    order = leader_of.argsort(kind="stable")
    bounds = np.searchsorted(leader_of[order], [(leader, leader + 1) for leader in around])
    return {int(order[start]): order[start:end] for start, end in bounds}, around


def _burst_around(
    signatures: Signatures,
    short_sides: NDArray[np.number],
    cluster: Numbers,
    neighbours: Numbers,
    other_clusters: dict[int, Numbers],
) -> Numbers:
    """The copies of a cluster's median frame; none if the cluster may be of different parts."""
    sample = cluster[:: -(-len(cluster) // _MEDIAN_SAMPLE)]
    median, side = np.median(signatures[sample], axis=0), short_sides[cluster].max()
    outside, near = _measure(signatures, short_sides, median, side, neighbours)
    nearby = [other_clusters[n][1:] for n in neighbours[near].tolist() if n in other_clusters]
    candidates = np.concatenate([cluster, neighbours, *nearby])
    differences, near = _measure(signatures, short_sides, median, side, candidates)

    is_copy = _resaved(differences, outside.max(initial=0))
    # Small pictures of different parts can be as near as coarse copies are.
    if differences[: len(cluster)].mean() < RESAVED or _varies_by_noise(signatures, sample):
        is_copy |= _before_a_gap(differences, near)
    # Of a slow fade, only the middle is near the median.
    is_compact = is_copy[: len(cluster)].mean() > 0.5
    # Parts in a precise fixture differ by noise alone, and a few stray photos do not change that.
    has_contrast = np.isin(neighbours, candidates[~is_copy]).sum() >= MIN_TO_JUDGE
    return np.asarray(candidates[is_copy & is_compact & has_contrast])


def _varies_by_noise(signatures: Signatures, numbers: Numbers) -> bool:
    in_block_means = (_keys(signatures, numbers) * _KEY_UNIT).var(axis=0).sum()
    return bool(in_block_means < NOISE_IN_BLOCK_MEANS * signatures[numbers].var(axis=0).mean())


def _candidates(
    signatures: Signatures, short_sides: NDArray[np.number], numbers: Numbers
) -> Iterator[tuple[int, Numbers]]:
    """Each image that may have a copy, with its nearest others."""
    for batch, found, distances in _search(signatures, numbers, numbers):
        sides = np.minimum(short_sides[found], short_sides[batch, None])
        detail = np.concatenate([_detail(signatures[some]) for some in _batches(batch)])
        limits = _limits(detail[:, None], sides)
        # Keys are averages, so they never differ by more than their signatures do.
        for row in np.flatnonzero(((found >= 0) & (distances < limits)).any(axis=1)):
            yield int(batch[row]), found[row, found[row] >= 0]


def _search(
    signatures: Signatures, numbers: Numbers, queries: Numbers
) -> Iterator[tuple[Numbers, Numbers, NDArray[np.float32]]]:
    """Batches of queries, with their nearest others among `numbers` and those keys' distances.

    A place that holds no neighbour is -1.
    """
    # Imported here, as every process that decodes an image imports this module.
    from lvad_ops.methods.nearest import NearestIndex

    index = NearestIndex(_keys(signatures, numbers))
    for batch in _batches(queries, _QUERY_ROWS):
        distances, found = index.search(_keys(signatures, batch), NEIGHBOURS + 1)
        others = (found >= 0) & (numbers[found] != batch[:, None])
        yield batch, np.where(others, numbers[found], -1), distances * _KEY_UNIT


def _batches(numbers: Numbers, rows: int = _BATCH_ROWS) -> list[Numbers]:
    return np.array_split(numbers, -(-len(numbers) // rows) or 1)


def _measure(
    signatures: Signatures,
    short_sides: NDArray[np.number],
    own: NDArray[np.number],
    own_side: int,
    others: Numbers,
) -> tuple[Differences, Mask]:
    """How much each of `others` differs from `own`, and whether a copy could differ that much."""
    changes = (np.subtract(signatures[batch], own, dtype=np.float32) for batch in _batches(others))
    squares = np.concatenate([np.einsum("ij,ij->i", change, change) for change in changes])
    differences = np.sqrt(squares / SIGNATURE_BYTES)
    limits = _limits(_detail(own[None]), np.minimum(short_sides[others], own_side))
    return differences, differences < limits


def _resaved(differences: Differences, farthest: float) -> Mask:
    return differences < min(RESAVED, SHARE_OF_FARTHEST * farthest)


def _before_a_gap(differences: Differences, near: Mask) -> Mask:
    order = differences.argsort(kind="stable")
    rising = differences[order]
    gaps = near[order[:-1]] & (rising[1:] > GAP * rising[:-1])
    return np.asarray(near & (differences <= rising[:-1][gaps].max(initial=-1)))


def _limits(detail: NDArray[np.floating], short_sides: NDArray[np.number]) -> NDArray[np.floating]:
    share = (TINY_SIDE / short_sides) ** 2
    return np.asarray(np.maximum(RESAVED, share * detail))


def _luma(signatures: NDArray[np.number]) -> NDArray[np.float32]:
    return signatures[:, : SIDE**2].reshape(-1, SIDE, SIDE).astype(np.float32)


def _detail(signatures: NDArray[np.number]) -> NDArray[np.float32]:
    """How much neighbouring pixels differ."""
    steps = (np.square(np.diff(_luma(signatures), axis=axis)).mean(axis=(1, 2)) for axis in (1, 2))
    return np.asarray(np.sqrt(sum(steps)))


def _keys(signatures: Signatures, numbers: Numbers) -> NDArray[np.int16]:
    """The sums of blocks of brightness. They are all that is held in memory of each image."""
    keys = np.empty((len(numbers), _KEY_SIDE**2), np.int16)
    for start in range(0, len(numbers), _BATCH_ROWS):
        luma = signatures[numbers[start : start + _BATCH_ROWS]][:, : SIDE**2]
        rows = luma.reshape(-1, _KEY_SIDE, _BLOCK, SIDE).sum(axis=2, dtype=np.int16)
        sums = rows.reshape(len(luma), -1, _BLOCK) @ np.ones(_BLOCK, np.int16)
        keys[start : start + len(sums)] = sums - 128 * _BLOCK**2
    return keys
