"""Pseudo-defects from good images: Conditional CutPaste (Honda and Yamauchi), and plain."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance
from scipy.ndimage import uniform_filter

from lvad_ops.errors import InputError
from lvad_ops.methods.defaults import CutPasteKind
from lvad_ops.methods.ssim import Grey, ssim, ssim_after_paste

Images = NDArray[np.uint8]  # (n, height, width, 3)

PAIR_SIDE = 32
# SSIM is computed only against this many of each image's nearest neighbours, by pixel distance.
SHORTLIST = 24
# A derived T1 gives three images in four at least this many partners.
PARTNERS = 5
# Under this, two images are no more alike than unrelated photos.
MIN_T1 = 0.3
# A derived T2 keeps one candidate in this many: those that changed their image most.
CANDIDATES_PER_SAMPLE = 6
# With a given T2, the search gives up after this many candidates for each sample.
MAX_CANDIDATES_PER_SAMPLE = 20
CONDITIONAL_AREA = (0.002, 0.04)
# Differences that average out over this many pixels are sensor noise.
GRAIN = 5
PLAIN_AREA = (0.02, 0.15)
PLAIN_JITTER = 0.1
_UNCHANGED = 1 - 1e-6


@dataclass(frozen=True)
class Sample:
    """A box of the image `target`, filled from (`from_top`, `from_left`) of the image `donor`."""

    target: int
    donor: int
    top: int
    left: int
    height: int
    width: int
    from_top: int
    from_left: int
    # Plain CutPaste only: seeds the patch's colour jitter.
    jitter: int | None = None
    # Conditional CutPaste only: the values that were compared with T1 and T2.
    pair_ssim: float | None = None
    paste_ssim: float | None = None

    def render(self, images: Images) -> NDArray[np.uint8]:
        """A copy of the target image with the patch pasted in."""
        patch = images[self.donor, self.from_top :, self.from_left :][: self.height, : self.width]
        pasted: NDArray[np.uint8] = images[self.target].copy()
        pasted[self.top :, self.left :][: self.height, : self.width] = (
            patch if self.jitter is None else _jittered(patch, self.jitter)
        )
        return pasted


@dataclass(frozen=True)
class Samples:
    """Pseudo-defects, with the SSIM limits that Conditional CutPaste chose them by."""

    samples: list[Sample]
    t1: float | None = None
    t2: float | None = None


def make_samples(
    images: Images, kind: CutPasteKind, count: int, seed: int, t1: float | None, t2: float | None
) -> Samples:
    """Describe `count` pseudo-defects. Only Conditional CutPaste uses `t1` and `t2`."""
    return (
        plain(images, count, seed) if kind == "plain" else conditional(images, count, seed, t1, t2)
    )


def conditional(
    images: Images, count: int, seed: int, t1: float | None = None, t2: float | None = None
) -> Samples:
    """Paste between pairs with SSIM >= `t1`, in place; keep results with SSIM < `t2`."""
    rng = np.random.default_rng(seed)
    partners, t1 = _similar_pairs(images, t1)
    targets = list(partners)

    def candidate() -> Sample:
        target = targets[rng.integers(len(targets))]
        donor, pair_ssim = partners[target][rng.integers(len(partners[target]))]
        height, width = _patch_size(images, CONDITIONAL_AREA, rng)
        top, left = _place(images, height, width, rng)
        similarity = _paste_ssim(images[target], images[donor], top, left, height, width)
        return Sample(
            target, donor, top, left, height, width, top, left, None, pair_ssim, similarity
        )

    if t2 is None:
        tried = [candidate() for _ in range(count * CANDIDATES_PER_SAMPLE)]
        t2 = min(sorted(sample.paste_ssim or 0 for sample in tried)[count], _UNCHANGED)
        kept = [sample for sample in tried if (sample.paste_ssim or 0) < t2]
    else:
        kept = []
        for _ in range(count * MAX_CANDIDATES_PER_SAMPLE):
            if ((sample := candidate()).paste_ssim or 0) < t2:
                kept.append(sample)
            if len(kept) == count:
                break
    if len(kept) < count / 10:
        raise InputError(
            f"Only {len(kept)} of the {count} wanted pastes changed their image enough (SSIM under "
            f"T2 = {t2:.6g}). The images are nearly identical, or T2 is too low."
        )
    return Samples(kept, t1, t2)


def plain(images: Images, count: int, seed: int) -> Samples:
    """Move a patch or a thin scar, with its colours jittered, within one image."""
    rng = np.random.default_rng(seed)
    samples = []
    for number in range(count):
        image = int(rng.integers(len(images)))
        if number % 2:
            # The original paper's scars, of 2-16 by 10-25 pixels in 256.
            scar = (
                np.array([rng.uniform(2, 16), rng.uniform(10, 25)]) * min(images.shape[1:3]) / 256
            )
            height, width = map(math.ceil, rng.permutation(scar))
        else:
            height, width = _patch_size(images, PLAIN_AREA, rng)
        to, origin = (_place(images, height, width, rng) for _ in range(2))
        samples.append(Sample(image, image, *to, height, width, *origin, int(rng.integers(2**31))))
    return Samples(samples)


def _small_grey(image: Image.Image) -> Grey:
    return np.asarray(image.convert("F").resize((PAIR_SIDE, PAIR_SIDE), Image.Resampling.BILINEAR))


def _similar_pairs(
    images: Images, t1: float | None
) -> tuple[dict[int, list[tuple[int, float]]], float]:
    """Each image's partners with their SSIM, and the T1 that they passed."""
    small = np.stack([_small_grey(Image.fromarray(image)) for image in images])
    flat = small.reshape(len(small), -1).astype(np.float64)
    norms = (flat**2).sum(axis=1)
    gaps = norms[:, None] + norms - 2 * flat @ flat.T
    # An image has nothing to give itself or its copy.
    gaps[gaps < 1e-3] = np.inf
    nearest = np.argsort(gaps, axis=1, kind="stable")[:, :SHORTLIST]
    differs = np.isfinite(np.take_along_axis(gaps, nearest, axis=1))
    if not differs.any():
        raise InputError("All the good images are identical, so a paste would change nothing.")
    similarity = np.stack([ssim(small[i], small[others]) for i, others in enumerate(nearest)])
    similarity[~differs] = -1
    if t1 is None:
        rank = min(PARTNERS, int(differs.sum(axis=1).max()))
        t1 = max(MIN_T1, float(np.quantile(np.sort(similarity)[:, -rank], 0.25, method="lower")))
    similar = differs & (similarity >= t1)
    if not similar.any():
        raise InputError(
            f"No two good images are alike: the best SSIM is {similarity.max():.3f}, and T1 is "
            f"{t1:.3f}. Conditional CutPaste needs photos of one kind of part in similar poses. "
            "Otherwise, use plain CutPaste."
        )
    partners = {
        i: list(zip(nearest[i, row].tolist(), similarity[i, row].tolist(), strict=True))
        for i, row in enumerate(similar)
        if row.any()
    }
    return partners, t1


def _paste_ssim(
    target: NDArray[np.uint8],
    donor: NDArray[np.uint8],
    top: int,
    left: int,
    height: int,
    width: int,
) -> float:
    """The higher SSIM of the paste as it is, and with differences of lighting and grain taken out.

    Bare background would otherwise pass T2, as a bright rectangle or by its noise alone.
    """
    box = np.s_[top : top + height, left : left + width]
    grey, patch = _grey(target), _grey(donor[box])
    change = uniform_filter(patch - grey[box], GRAIN)
    substance = grey[box] + change - np.median(change)
    return max(ssim_after_paste(grey, version, top, left) for version in (patch, substance))


def _grey(image: NDArray[np.uint8]) -> Grey:
    return np.asarray(Image.fromarray(image).convert("F"))


def _patch_size(
    images: Images, area: tuple[float, float], rng: np.random.Generator
) -> tuple[int, int]:
    _, height, width, _ = images.shape
    pixels = math.exp(rng.uniform(*np.log(area))) * height * width
    aspect = math.exp(rng.uniform(-1.2, 1.2))
    return min(height, math.ceil((pixels * aspect) ** 0.5)), min(
        width, math.ceil((pixels / aspect) ** 0.5)
    )


def _place(images: Images, height: int, width: int, rng: np.random.Generator) -> tuple[int, int]:
    _, rows, columns, _ = images.shape
    return int(rng.integers(rows - height + 1)), int(rng.integers(columns - width + 1))


def _jittered(patch: NDArray[np.uint8], seed: int) -> NDArray[np.uint8]:
    *changes, hue = np.random.default_rng(seed).uniform(-PLAIN_JITTER, PLAIN_JITTER, 4)
    image = Image.fromarray(patch)
    enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
    for enhancer, change in zip(enhancers, changes, strict=True):
        image = enhancer(image).enhance(1 + change)
    hues, *rest = image.convert("HSV").split()
    turned = hues.point([(level + round(256 * hue)) % 256 for level in range(256)])
    return np.asarray(Image.merge("HSV", (turned, *rest)).convert("RGB"))
