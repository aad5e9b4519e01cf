"""Tells whether a batch of images is lit or framed differently from a model's training images."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image

# Coarse enough that defects and noise hardly show, and that every shift can be tried.
SIDE = 48
# Smaller changes are not reported: of the brightness, of the frame's side, and of the scale.
MIN_GAIN = 1.1
MIN_SHIFT = 0.05
MIN_ZOOM = 1.08
# An alignment counts if it gives this correlation, and removes half of the mismatch.
MIN_CORRELATION = 0.8

_MIN_HALF = 3
_MAX_SHIFT = SIDE // 4
_ZOOMS = 1.03 ** np.arange(-15, 16)
# Levels nearer to black or white than this are clipped, and no longer follow the light.
_CLIPPED = 10

# Grey levels, of shape (SIDE, SIDE) or (images, SIDE, SIDE). NaN is outside the frame.
Grey = NDArray[np.float64]


@dataclass(frozen=True)
class Baseline:
    """The training images' mean picture, and the range of their brightness relative to it."""

    picture: list[list[float]]
    min_gain: float
    max_gain: float


@dataclass(frozen=True)
class Framing:
    """How far the content has moved, in shares of the frame, and how much it is enlarged."""

    right: float
    down: float
    zoom: float

    def differs_from(self, other: Framing) -> bool:
        shift = max(abs(self.right - other.right), abs(self.down - other.down))
        return shift >= MIN_SHIFT or max(self.zoom / other.zoom, other.zoom / self.zoom) >= MIN_ZOOM


@dataclass(frozen=True)
class Difference:
    """How a batch differs from the training images. A field is None if it has not changed."""

    # The brightness, as a multiple of the training images'.
    gain: float | None
    framing: Framing | None


def miniatures(images: Iterable[Image.Image]) -> Grey:
    """Shrink images to the grey arrays that `baseline` and `compare` take."""
    small = (image.convert("L").resize((SIDE, SIDE), Image.Resampling.BOX) for image in images)
    return np.stack([np.asarray(image, np.float64) for image in small])


def baseline(training: Grey) -> Baseline:
    """Summarise the miniatures of a model's training images."""
    picture = training.mean(axis=0)
    low, high = np.quantile(_gains(training, picture), [0.01, 0.99])
    return Baseline(picture.round(1).tolist(), float(low), float(high))


def compare(batch: Grey, known: Baseline) -> Difference:
    """Find changes of light and framing that most of a batch shares, which defects do not."""
    picture = np.array(known.picture)
    framing = _shared_framing(batch, picture)
    if framing:
        # Otherwise a dark part that fills more of the frame would read as less light.
        batch = np.stack([_undo(image, framing) for image in batch])
    gain = float(np.median(_gains(batch, picture)))
    as_before = known.min_gain / MIN_GAIN <= gain <= known.max_gain * MIN_GAIN
    return Difference(None if as_before else gain, framing)


def _gains(images: Grey, picture: Grey) -> NDArray[np.float64]:
    """Each image's median ratio to `picture`: light changes most places, and a defect few."""
    shown = ~np.isnan(images[0])
    unclipped = shown & (picture > _CLIPPED) & (picture < 255 - _CLIPPED)
    # A silhouette is clipped nearly everywhere, and the outline alone says nothing of the light.
    places = unclipped if unclipped.mean() > 0.25 else shown
    return np.asarray(np.median((images[:, places] + 1) / (picture[places] + 1), axis=1))


def _shared_framing(batch: Grey, picture: Grey) -> Framing | None:
    """The change of framing that both halves of a batch show. One half could fit by chance."""
    if len(batch) < 2 * _MIN_HALF:
        return None
    first, second = (_framing(np.median(batch[n::2], axis=0), picture) for n in (0, 1))
    if first is None or second is None or first.differs_from(second):
        return None
    return first


def _framing(seen: Grey, picture: Grey) -> Framing | None:
    """The shift and zoom that best map `picture` onto `seen`, if they are clearly a better fit."""
    fits = np.stack(
        [_correlations(_undo(seen, Framing(0, 0, z), _MAX_SHIFT), picture) for z in _ZOOMS]
    )
    best, unmoved = fits.max(), fits[len(_ZOOMS) // 2, _MAX_SHIFT, _MAX_SHIFT]
    if best < MIN_CORRELATION or 1 - best > (1 - unmoved) / 2:
        return None
    step, row, column = np.unravel_index(fits.argmax(), fits.shape)
    if not all(0 < at < size - 1 for at, size in zip((step, row, column), fits.shape, strict=True)):
        # At the edge of the search, the fit is still improving as less of the picture overlaps.
        return None
    zoom = float(_ZOOMS[step])
    down, right = (float(zoom * (offset - _MAX_SHIFT) / SIDE) for offset in (row, column))
    found = Framing(right, down, zoom)
    return found if found.differs_from(Framing(0, 0, 1)) else None


def _undo(image: Grey, framing: Framing, margin: int = 0) -> Grey:
    """The image as it would be without `framing`, with `margin` more pixels on each side."""
    # Every Airflow process imports this module, for the records that hold a baseline.
    from scipy import ndimage

    centre = (SIDE - 1) / 2
    places = (np.arange(-margin, SIDE + margin) - centre) * framing.zoom + centre
    grid = np.meshgrid(places + framing.down * SIDE, places + framing.right * SIDE, indexing="ij")
    return np.asarray(ndimage.map_coordinates(image, grid, order=1, cval=np.nan))


def _correlations(padded: Grey, picture: Grey) -> NDArray[np.float64]:
    """Pearson's correlation at each offset of `picture` in `padded`, over the pixels they share."""

    def total(values: Grey, weights: Grey) -> NDArray[np.float64]:
        windows = sliding_window_view(values, weights.shape)
        return np.asarray(np.einsum("ijkl,kl->ij", windows, weights))

    shown, values, ones = np.isfinite(padded) * 1.0, np.nan_to_num(padded), np.ones_like(picture)
    count, seen, known = total(shown, ones), total(values, ones), total(shown, picture)
    covariance = total(values, picture) - seen * known / count
    # One grey level of noise is added to each, so that featureless pictures match nothing.
    seen_variance = total(values**2, ones) - seen**2 / count + count
    known_variance = total(shown, picture**2) - known**2 / count + count
    return np.asarray(covariance / np.sqrt(seen_variance * known_variance))
