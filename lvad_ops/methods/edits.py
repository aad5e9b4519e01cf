"""Compares two thumbnails closely: how well they match once aligned, and how they differ."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter, maximum_filter, minimum_filter

from lvad_ops.methods import local_change
from lvad_ops.methods.alignment import Plane, Warp, align, correlation, plane_of
from lvad_ops.methods.defaults import MOST_COPY_MISMATCH, Edit
from lvad_ops.methods.local_change import Mask, blurred, edges, local_size

# A row or column is part of a border if it lies within so many levels of the corners.
BORDER_WITHIN = 14
# A stamp's outline holds at most this share of the picture.
LARGEST_STAMP = 0.15
# Detail that is fainter than this, in levels of 255, counts for less than other detail.
FAINT = 1.0
# Smaller differences are not named: a share of the picture, an angle, and levels of 255.
LEAST_SHARE, LEAST_DEGREES, LEAST_LEVELS = 0.04, 1.5, 4.0

_STAMP_RIM = 7
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)

# For each edit: 1 if the second picture has it, -1 if the first has, and 0 if nothing tells which.
Directions = dict[Edit, int]


@dataclass(frozen=True, slots=True)
class Comparison:
    """What a close look at two pictures has shown. The default stands for unrelated ones."""

    # One less the correlation of their detail, once they are aligned, outside any stamp.
    mismatch: float = 1.0
    # Whether they differ in some places, and not by a stamp, while they agree in the others.
    has_changed: bool = False
    edits: tuple[Edit, ...] = ()
    # Positive if the second seems to have been made from the first, and negative for the reverse.
    direction: int = 0


def compare(first: Image.Image, second: Image.Image) -> Comparison:
    """Compare two RGB thumbnails, of which either may be an edited copy of the other."""
    greys = [np.asarray(each.convert("L")) for each in (first, second)]
    a, b = first.crop(inside_border(greys[0])), second.crop(inside_border(greys[1]))
    warp = align(a.convert("L"), b.convert("L"))
    if warp is None and (a.size, b.size) != (first.size, second.size):
        a, b = first, second
        warp = align(a.convert("L"), b.convert("L"))
    if warp is None:
        return Comparison()
    colours_a, colours_b, inside = _overlaid(a, b, warp)
    if not inside.any():
        return Comparison()
    grey_a, grey_b = _in_equal_tones(colours_a, colours_b, inside)
    details = np.stack([_detail(grey, inside) for grey in (grey_a, grey_b)])
    mismatch = 1 - correlation(*details[:, inside])
    if mismatch > MOST_COPY_MISMATCH:
        return Comparison(mismatch)
    plain = all(map(local_change.is_plain, greys))
    changed = local_change.changed_places(grey_a, grey_b, inside, plain)
    stamp = _stamp(grey_a, grey_b, changed, plain)
    if stamp and (elsewhere := inside & ~maximum_filter(changed, _STAMP_RIM)).any():
        mismatch = 1 - correlation(*details[:, elsewhere])
    margins = math.prod(a.size) / math.prod(first.size) - math.prod(b.size) / math.prod(second.size)
    edits: Directions = {
        **_moves(warp, a.size, b.size),
        **({"border": int(np.sign(margins))} if abs(margins) > LEAST_SHARE else {}),
        **_tones(colours_a[:, inside], colours_b[:, inside]),
        **stamp,
    }
    return Comparison(
        mismatch=mismatch,
        has_changed=bool(changed.any()) and not stamp,
        edits=tuple(edits),
        direction=int(np.sign(sum(edits.values()))),
    )


def inside_border(grey: NDArray[np.number]) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of what lies within plain margins on opposite sides.

    A backdrop counts as a border too, which enlarges the subject.
    """
    differs = np.abs(grey - np.median(grey[[0, 0, -1, -1], [0, -1, 0, -1]])) > BORDER_WITHIN
    spans = []
    for shares in (differs.mean(axis=0), differs.mean(axis=1)):
        used = np.flatnonzero(shares > 0.02)
        has_margins = len(used) >= 8 and used[0] > 0 and used[-1] < len(shares) - 1
        # The next line is partly border too.
        spans.append((int(used[0]) + 1, int(used[-1])) if has_margins else (0, len(shares)))
    (left, right), (top, bottom) = spans
    return left, top, right, bottom


def _in_pixels(warp: Warp, size_a: tuple[int, int], size_b: tuple[int, int]) -> Plane:
    """The 2 x 2 map from a step in the first picture's pixels to that in the second's."""
    return np.asarray(np.diag(size_b[::-1]) @ warp.matrix[:2, :2] / size_a[::-1])


def _overlaid(a: Image.Image, b: Image.Image, warp: Warp) -> tuple[Plane, Plane, Mask]:
    """Both at the resolution of the coarser, of shape (3, height, width), and their overlap."""

    def planes(image: Image.Image, scale: float) -> Plane:
        size = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
        return np.stack([plane_of(band, size) for band in image.split()])

    zoom = math.sqrt(abs(np.linalg.det(_in_pixels(warp, a.size, b.size))))
    fixed = planes(a, min(1, zoom))
    pulled, inside = warp.pull(planes(b, min(1, 1 / zoom)), fixed.shape[1:])
    rim = 1 + min(inside.shape) // 40
    return fixed, pulled, minimum_filter(inside, 2 * rim + 1, mode="constant")


def _in_equal_tones(colours_a: Plane, colours_b: Plane, inside: Mask) -> tuple[Plane, Plane]:
    """Both in grey. The one that can better imitate the other takes its tones and its softness."""
    sample = np.flatnonzero(inside)[:: 1 + inside.size // 4000]

    def imitation(source: Plane, wanted: Plane) -> tuple[float, Plane]:
        bands = source / 128 - 1
        luma = np.tensordot(_LUMA, bands, 1)
        curve = [np.ones_like(luma), luma * luma, luma * luma * luma, gaussian_filter(luma, 1)]
        terms = np.stack([*bands, *curve])
        known = terms.reshape(len(terms), -1)[:, sample].astype(np.float64)
        weights = np.linalg.solve(
            known @ known.T + np.eye(len(terms)) / 100, known @ wanted.flat[sample]
        )
        made = np.tensordot(weights.astype(np.float32), terms, 1)
        return correlation(made.flat[sample], wanted.flat[sample]), made

    grey_a, grey_b = (np.tensordot(_LUMA, colours, 1) for colours in (colours_a, colours_b))
    (fit_a, made_a), (fit_b, made_b) = imitation(colours_a, grey_b), imitation(colours_b, grey_a)
    return (made_a, grey_b) if fit_a > fit_b else (grey_a, made_b)


def _detail(grey: Plane, inside: Mask) -> Plane:
    """Fine detail, equally strong everywhere: two parts share an outline, but not a surface."""
    detail = (blurred(grey, 0.7, inside) - blurred(grey, 2, inside)) * inside
    return np.asarray(detail / (local_size(detail) + FAINT))


def _stamp(grey_a: Plane, grey_b: Plane, changed: Mask, plain: bool) -> Directions:
    """One small change is a stamp. On plain ground, the other picture must be blank there."""
    rows, columns = np.nonzero(changed)
    if not len(rows) or (np.ptp(rows) + 1) * (np.ptp(columns) + 1) > LARGEST_STAMP * changed.size:
        return {}
    added = (edges(grey_b) - edges(grey_a))[changed]
    if plain:
        emptier = edges(grey_a if added.sum() > 0 else grey_b)[changed]
        if emptier.mean() > np.abs(added).mean() / 10:
            return {}
    return {"stamp": int(np.sign(added.sum()))}


def _moves(warp: Warp, size_a: tuple[int, int], size_b: tuple[int, int]) -> Directions:
    left, (longest, shortest), right = np.linalg.svd(_in_pixels(warp, size_a, size_b))
    turn = left @ right
    is_mirrored = np.linalg.det(turn) < 0
    degrees = abs(math.degrees(math.atan2(turn[1, 0], turn[0, 0])))
    lost_a, lost_b = 1 - warp.overlap(), 1 - warp.inverse().overlap()
    found: Directions = {}
    if is_mirrored:
        found["mirror"] = 0
    # A mirror image that is turned by half is a mirror image too.
    if (min(degrees, 180 - degrees) if is_mirrored else degrees) > LEAST_DEGREES:
        found["rotation"] = 0
    if max(lost_a, lost_b) > LEAST_SHARE:
        found["crop"] = int(np.sign(lost_a - lost_b)) * int(abs(lost_a - lost_b) > LEAST_SHARE)
    if longest / shortest > 1 + LEAST_SHARE:
        found["stretch"] = 0
    return found


def _tones(colours_a: Plane, colours_b: Plane) -> Directions:
    """Both are of shape (3, pixels)."""
    grey_a, grey_b = _LUMA @ colours_a, _LUMA @ colours_b
    tints = colours_a - grey_a, colours_b - grey_b
    tint_a, tint_b = (float(np.abs(tint).mean()) for tint in tints)
    found: Directions = {}
    if _shift(grey_a, grey_b) > LEAST_LEVELS:
        found["brightness"] = 0
    if min(tint_a, tint_b) < 0.5 and max(tint_a, tint_b) > 1.5:
        found["grey"] = int(np.sign(tint_a - tint_b))
    elif _shift(tints[0], tints[1] * grey_a.mean() / (grey_b.mean() + 1)) > LEAST_LEVELS:
        found["colour"] = 0
    return found


def _shift(first: Plane, second: Plane) -> float:
    """How far levels have moved. Sorting them hides what resampling does to edges."""
    return float(np.abs(np.sort(first) - np.sort(second)).mean())
