"""Tells a re-saved or resized copy of a photo from a photo of another, equal-looking part.

No fixed distance can: two bottles on a line differ less than a small photo and its copy do. So a
copy must also be much nearer than the photos that come next.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lvad_ops.methods.defaults import MIN_TO_JUDGE

SIDE = 32
_COLOUR_SIDE = 8
SIGNATURE_BYTES = SIDE**2 + 2 * _COLOUR_SIDE**2

# Differences are root-mean-square, in levels of 255. One image can have this many altered copies.
NEIGHBOURS = 40
# Re-saving a large photo changes it by less than this,
RESAVED = 1.0
# which makes a copy if it is also under this share of the difference to the farthest neighbour.
SHARE_OF_FARTHEST = 0.25
# Coarser copies differ by up to this share of the picture's detail, more when they are tiny,
SHARE_OF_DETAIL = 0.06
TINY_SIDE = 20
# and count only if the next photo differs this many times as much.
GAP = 3.0

_KEY_SIDE = 8
_EXACT_SEARCH_UP_TO = 20_000
_PROBES = 4
_BATCH_ROWS = 8192

Signatures = NDArray[np.uint8]  # (n, SIGNATURE_BYTES)
Numbers = NDArray[np.int64]


def signature(small: Image.Image) -> bytes:
    """Brightness and coarse colour, from the whole frame at `SIDE` pixels squared."""
    luma, *colours = small.convert("YCbCr").split()
    return b"".join(c.tobytes() for c in (luma, *(c.reduce(SIDE // _COLOUR_SIDE) for c in colours)))


def group_copies(signatures: Signatures, short_sides: NDArray[np.integer]) -> Numbers:
    """For each image, the number of its group's first image, which may be its own.

    Every member is a copy of that first one, so a chain of small changes makes no group. Put the
    best originals first.
    """
    first = np.arange(len(signatures))
    alike: dict[int, Numbers] = {}
    distinct = _distinct(signatures, first)
    for number, neighbours in _candidates(signatures, short_sides, distinct):
        if len(copies := _copies_among(signatures, short_sides, number, neighbours)):
            alike[number] = copies

    taken: set[int] = set()
    for number, copies in alike.items():
        if number not in taken:
            members = [other for other in copies.tolist() if other not in taken]
            first[members] = number
            taken.update([number, *members] if members else ())
    return first[first]


def _distinct(signatures: Signatures, first: Numbers) -> Numbers:
    """Point equal signatures at their first, so that they cannot crowd the search."""
    seen: dict[bytes, int] = {}
    for number, row in enumerate(signatures):
        first[number] = seen.setdefault(hashlib.blake2b(row.data, digest_size=16).digest(), number)
    return np.fromiter(seen.values(), np.int64)


def _candidates(
    signatures: Signatures, short_sides: NDArray[np.integer], numbers: Numbers
) -> Iterator[tuple[int, Numbers]]:
    """Each image that may have a copy, with its nearest others."""
    # Imported here, as every process that decodes an image imports this module.
    import faiss

    batches = np.array_split(numbers, -(-len(numbers) // _BATCH_ROWS) or 1)
    index: faiss.Index = faiss.IndexFlatL2(_KEY_SIDE**2)
    if len(numbers) > _EXACT_SEARCH_UP_TO:
        cells = 4 * math.isqrt(len(numbers))
        index = faiss.index_factory(_KEY_SIDE**2, f"IVF{cells},Flat")
        index.train(_keys(signatures, numbers[:: max(1, len(numbers) // (40 * cells))]))
        faiss.extract_index_ivf(index).nprobe = _PROBES
    for batch in batches:
        index.add(_keys(signatures, batch))
    for batch in batches:
        squared, found = index.search(_keys(signatures, batch), NEIGHBOURS + 1)
        sides = np.where(found < 0, np.inf, short_sides[numbers[found]])
        limits = _limits(
            _detail(signatures[batch])[:, None], np.minimum(sides, short_sides[batch, None])
        )
        others = (found >= 0) & (numbers[found] != batch[:, None])
        # Keys are averages, so they never differ by more than their signatures do.
        for row in np.flatnonzero((others & (np.sqrt(squared.clip(0)) < limits)).any(axis=1)):
            yield int(batch[row]), numbers[found[row, others[row]]]


def _copies_among(
    signatures: Signatures, short_sides: NDArray[np.integer], number: int, neighbours: Numbers
) -> Numbers:
    own = signatures[number]
    change = signatures[neighbours].astype(np.float32) - own
    differences = np.sqrt(np.einsum("ij,ij->i", change, change) / SIGNATURE_BYTES)
    order = differences.argsort(kind="stable")
    neighbours, differences = neighbours[order], differences[order]

    # A handful of photos says nothing of how much different parts differ.
    farthest = differences[-1] if len(neighbours) >= MIN_TO_JUDGE else np.inf
    resaved = differences < min(RESAVED, SHARE_OF_FARTHEST * farthest)
    limits = _limits(_detail(own[None]), np.minimum(short_sides[neighbours], short_sides[number]))
    near = differences < limits
    gaps = np.flatnonzero(near[:-1] & (differences[1:] > GAP * differences[:-1]))
    before_a_gap = np.arange(len(neighbours)) <= gaps.max(initial=-1)
    return np.asarray(neighbours[resaved | (near & before_a_gap)])


def _limits(detail: NDArray[np.floating], short_sides: NDArray[np.number]) -> NDArray[np.floating]:
    share = np.maximum(SHARE_OF_DETAIL, (TINY_SIDE / short_sides) ** 2)
    return np.asarray(np.maximum(RESAVED, share * detail))


def _luma(signatures: Signatures) -> NDArray[np.float32]:
    return signatures[:, : SIDE**2].reshape(-1, SIDE, SIDE).astype(np.float32)


def _detail(signatures: Signatures) -> NDArray[np.float32]:
    """How much neighbouring pixels differ."""
    steps = (np.square(np.diff(_luma(signatures), axis=axis)).mean(axis=(1, 2)) for axis in (1, 2))
    return np.asarray(np.sqrt(sum(steps)))


def _keys(signatures: Signatures, numbers: Numbers) -> NDArray[np.float32]:
    """Block means, scaled so that the distance of two keys is in the units of a difference."""
    block = SIDE // _KEY_SIDE
    keys = np.empty((len(numbers), _KEY_SIDE**2), np.float32)
    for start in range(0, len(numbers), _BATCH_ROWS):
        luma = _luma(signatures[numbers[start : start + _BATCH_ROWS]]) - 128
        means = luma.reshape(-1, _KEY_SIDE, block, _KEY_SIDE, block).mean(axis=(2, 4))
        keys[start : start + len(means)] = means.reshape(len(means), -1)
    return keys * np.float32(block / SIGNATURE_BYTES**0.5)
