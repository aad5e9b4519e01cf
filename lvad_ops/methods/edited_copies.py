"""Finds the copies that were cropped, mirrored, turned, recoloured, bordered or stamped.

Short keys propose a few pairs, and each pair is aligned and compared. Parts on a line, or the
frames of a fade, match each other well too. So a copy must match far better than what comes next.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.fft import dctn

from lvad_ops.methods.alignment import plane_of
from lvad_ops.methods.copies import SIDE, Numbers
from lvad_ops.methods.defaults import COPY_MISMATCH, MIN_TO_JUDGE, Edit
from lvad_ops.methods.deviation import directions
from lvad_ops.methods.edits import BORDER_WITHIN, Comparison, inside_border
from lvad_ops.methods.nearest import NearestIndex

# Raise it when a comparison of the same two thumbnails would come out differently.
REVISION = 1
NEIGHBOURS = 20
# An image's nearest is compared with it if it lies within this share of the farthest neighbour's
# distance: by their embeddings, which most edits move, and by their layouts, which few do.
NEAR_BY_CONTENT, NEAR_BY_LAYOUT = 0.82, 0.5
# An image that matches more others than this shows a scene that recurs.
MOST_COPIES = 10
# The search around an image ends once so many of its neighbours have failed to match it.
CONTROLS = 3
# The first of those must have so many times the mismatch of a copy, and this much more.
GAP, GAP_FLOOR = 2.0, 0.05

CONTENT_WIDTH = 96
_FREQUENCIES = 6
_QUERY_ROWS = 32_768

Keys = NDArray[np.int8]
Pair = tuple[int, int]
# Compares pairs of images, each given with its lower number first.
Comparer = Callable[[list[Pair]], Iterator[Comparison]]


def content_keys(features: NDArray[np.float32]) -> Keys:
    """A random projection of embeddings. It is the same for all data sets."""
    return _as_keys(directions(features) @ _projection(features.shape[1]))


def layout_keys(signatures: NDArray[np.uint8]) -> Keys:
    """The strengths of the lowest frequencies, which no mirroring or quarter turn changes."""
    luma = signatures[:, : SIDE**2].reshape(-1, SIDE, SIDE).astype(np.float32)
    corners = luma[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    for row in np.flatnonzero(np.ptp(corners, axis=1) < BORDER_WITHIN):
        luma[row] = plane_of(
            Image.fromarray(luma[row]).crop(inside_border(luma[row])), (SIDE, SIDE)
        )
    # The rim counts for little, as a thin border or a slight crop changes it most.
    window = np.outer(*[np.hanning(SIDE).astype(np.float32)] * 2)
    luma -= (luma * window).sum(axis=(1, 2), keepdims=True) / window.sum()
    strengths = np.abs(dctn(luma * window, axes=(1, 2))[:, :_FREQUENCIES, :_FREQUENCIES])
    rows, columns = np.indices((_FREQUENCIES, _FREQUENCIES))
    # Higher frequencies are weaker in any photo.
    strengths *= np.hypot(rows, columns)
    turned = strengths.swapaxes(1, 2)
    either_way = np.where(rows <= columns, strengths + turned, np.abs(strengths - turned))
    return _as_keys(either_way.reshape(len(luma), -1)[:, 1:])


def group_edited_copies(
    content: Keys, layouts: Keys, compare: Comparer, max_mismatch: float = COPY_MISMATCH
) -> dict[int, tuple[int, tuple[Edit, ...]]]:
    """For each image that is a copy, the number of its original and the edits between them.

    Every member of a group matches its original. Put the best originals first.
    """

    def matches(found: Comparison) -> bool:
        return found.mismatch < max_mismatch and not found.has_changed

    if len(content) < 2:
        return {}
    neighbours = _Neighbours(content, layouts)
    proposed = neighbours.proposed_pairs()
    compared = {
        pair: found
        for pair, found in zip(proposed, compare(proposed), strict=True)
        if matches(found)
    }
    seen: dict[int, dict[int, Comparison]] = defaultdict(dict)
    for (a, b), found in compared.items():
        seen[a][b] = seen[b][a] = found

    def look_at(steps: list[Pair]) -> None:
        pairs = sorted({_pair(a, b) for a, b in steps} - compared.keys())
        compared.update(zip(pairs, compare(pairs), strict=True))
        for a, b in steps:
            seen[a][b] = compared[_pair(a, b)]

    waiting = neighbours.around(sorted(seen))
    recurring = set()
    if len(content) > NEIGHBOURS:
        # One look at the farthest neighbour spares the search around most photos of a fixed camera.
        look_at([(a, others[-1]) for a, others in waiting.items()])
        recurring = {
            a
            for a, others in waiting.items()
            if not _is_gap(min(c.mismatch for c in seen[a].values()), seen[a][others[-1]].mismatch)
        }
    for start in range(0, 2 * NEIGHBOURS, CONTROLS):
        waiting = {
            a: others
            for a, others in waiting.items()
            for failed in [sum(not matches(seen[a][b]) for b in others[:start])]
            if a not in recurring and failed < CONTROLS and start - failed <= MOST_COPIES
        }
        look_at([(a, b) for a, others in waiting.items() for b in others[start : start + CONTROLS]])
    # Several photos that each differ in a small place show a scene in which things are moved.
    recurring |= {a for a in seen if sum(c.edits == ("stamp",) for c in seen[a].values()) > 1}
    copies = {a: [] if a in recurring else _before_a_gap(seen[a], matches) for a in seen}
    refused = {_pair(a, b) for a in seen for b in seen[a] if b not in copies[a]}
    links = {_pair(a, b) for a in copies for b in copies[a]} - refused
    return _around_originals({pair: compared[pair] for pair in sorted(links)})


class _Neighbours:
    """Searches by both kinds of key."""

    def __init__(self, content: Keys, layouts: Keys) -> None:
        self._keys = content, layouts
        self._indexes = NearestIndex(content), NearestIndex(layouts)

    def proposed_pairs(self) -> list[Pair]:
        """Each image with its nearest other, where that stands out from the rest."""
        pairs = []
        for batch, found, is_near in self._search(np.arange(len(self._keys[0]))):
            for nearest, near in zip(found[:, :, 0], is_near[:, :, 0], strict=True):
                pairs.append(np.sort(np.stack([batch[near], nearest[near]], axis=1)))
        return [(a, b) for a, b in np.unique(np.concatenate(pairs), axis=0).tolist()]

    def around(self, numbers: Sequence[int]) -> dict[int, list[int]]:
        """The images to compare each of these with, the likeliest copies first."""
        listed = {}
        for batch, (by_content, by_layout), (_, is_near) in self._search(np.array(numbers, int)):
            for row, number in enumerate(batch.tolist()):
                others = [*by_layout[row, is_near[row]].tolist(), *by_content[row].tolist()]
                listed[number] = [other for other in dict.fromkeys(others) if other >= 0]
        return listed

    def _search(self, numbers: Numbers) -> Iterator[tuple[Numbers, Numbers, NDArray[np.bool_]]]:
        """Batches, with their neighbours and which are near, of shape (2, images, neighbours)."""
        for start in range(0, len(numbers), _QUERY_ROWS):
            batch, found, is_near = numbers[start : start + _QUERY_ROWS], [], []
            shares = (NEAR_BY_CONTENT, NEAR_BY_LAYOUT)
            for keys, index, share in zip(self._keys, self._indexes, shares, strict=True):
                distances, others = index.search(keys[batch], NEIGHBOURS + 1)
                # An image with an equal key may come before the image itself.
                order = (others == batch[:, None]).argsort(axis=1, kind="stable")[:, :-1]
                distances = np.take_along_axis(distances, order, axis=1)
                others = np.take_along_axis(others, order, axis=1)
                farthest = distances[:, -1:] if len(keys) > MIN_TO_JUDGE else np.inf
                found.append(others)
                is_near.append((others >= 0) & (distances < share * farthest))
            yield batch, np.stack(found), np.stack(is_near)


def _before_a_gap(
    others: dict[int, Comparison], matches: Callable[[Comparison], bool]
) -> list[int]:
    """The most of the best matches that lie far ahead of all other images."""
    rising = sorted(others, key=lambda other: others[other].mismatch)
    mismatches = [*(others[other].mismatch for other in rising), np.inf]
    copies: list[int] = []
    for count, other in enumerate(rising[:MOST_COPIES], 1):
        if not matches(others[other]):
            break
        if _is_gap(mismatches[count - 1], mismatches[count]):
            copies = rising[:count]
    return copies


def _is_gap(better: float, worse: float) -> bool:
    return worse > GAP * better + GAP_FLOOR


def _around_originals(links: dict[Pair, Comparison]) -> dict[int, tuple[int, tuple[Edit, ...]]]:
    """Group copies around the images that least seem to have been made from another."""
    linked, derived = defaultdict(list), Counter[int]()
    for (a, b), found in links.items():
        linked[a].append(b)
        linked[b].append(a)
        derived[b if found.direction > 0 else a] += found.direction != 0
    groups: dict[int, tuple[int, tuple[Edit, ...]]] = {}
    taken: set[int] = set()
    for original in sorted(linked, key=lambda each: (derived[each], -len(linked[each]), each)):
        if original not in taken and (members := set(linked[original]) - taken):
            groups.update(
                {each: (original, links[_pair(original, each)].edits) for each in members}
            )
            taken |= {original, *members}
    return groups


def _pair(a: int, b: int) -> Pair:
    return min(a, b), max(a, b)


def _as_keys(vectors: NDArray[np.floating]) -> Keys:
    """Of equal length, which puts a typical value at 30, and so few beyond a byte's range."""
    typical = np.sqrt(np.square(vectors).mean(axis=1, keepdims=True))
    return np.asarray((30 * vectors / (typical + 1e-9)).round().clip(-127, 127), np.int8)


@cache
def _projection(width: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((width, CONTENT_WIDTH), np.float32)
