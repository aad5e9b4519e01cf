"""A labelled data set cut from the public-domain photos that ship with scikit-image."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image

# Class: the photo that its images are cut from, and the photos that its strangers come from.
_CLASSES = {
    "brick": ("brick", ("text", "astronaut")),
    "cat": ("chelsea", ("rocket", "coins")),
    "coffee": ("coffee", ("camera", "immunohistochemistry")),
    "galaxies": ("hubble_deep_field", ("retina", "clock")),
    "gravel": ("gravel", ("rocket", "camera")),
}
_PER_CLASS = 50
_SIDE = 224


def make_photos(folder: Path) -> set[str]:
    """Write the data set, the same every time. Return the paths of the planted strangers."""
    rng = np.random.default_rng(0)
    planted = set()
    for label, (own, others) in _CLASSES.items():
        (folder / label).mkdir(parents=True, exist_ok=True)
        photos = {name: _photo(name) for name in (own, *others)}
        for number, name in enumerate(rng.permutation([own] * _PER_CLASS + list(others))):
            path = f"{label}/{number:03}.jpg"
            _view(photos[name], rng).save(folder / path, quality=90)
            if name != own:
                planted.add(path)
    (folder / "cat/interrupted.jpg").write_bytes((folder / "cat/000.jpg").read_bytes()[:3000])
    (folder / "notes.txt").write_text("Crops of scikit-image's sample photos, made by lvad-ops.\n")
    return planted


def _photo(name: str) -> Image.Image:
    import skimage.data

    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def _view(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    side = min(photo.size) * rng.uniform(0.55, 0.95)
    left, top = (rng.uniform(0, length - side) for length in photo.size)
    view = photo.resize((_SIDE, _SIDE), box=(left, top, left + side, top + side))
    return view.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else view
