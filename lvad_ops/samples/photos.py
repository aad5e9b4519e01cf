"""A labelled data set cut from the public-domain photos that ship with scikit-image."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

# For each class, the photo that its images are cut from, and the photos of its outliers.
_CLASSES = {
    "brick": ("brick", ("text", "astronaut")),
    "cat": ("chelsea", ("rocket", "coins")),
    "coffee": ("coffee", ("camera", "immunohistochemistry")),
    "galaxies": ("hubble_deep_field", ("retina", "clock")),
    "gravel": ("gravel", ("rocket", "camera")),
}
_PER_CLASS = 50
_BATCH = 60
_SIDE = 224
_BEND = 5


def make_photos(folder: Path) -> dict[str, str]:
    """Write the data set afresh, the same every time. Return each planted file's issue."""
    shutil.rmtree(folder, ignore_errors=True)
    rng = np.random.default_rng(0)
    planted = {}
    for label, (own, others) in _CLASSES.items():
        photos = {name: _photo(name) for name in (own, *others)}
        for number, name in enumerate(rng.permutation([own] * _PER_CLASS + list(others))):
            path = f"{'test' if number % 5 == 4 else 'train'}/{label}/{number:03}.jpg"
            _save(_random_crop(photos[name], rng), folder / path)
            if name != own:
                planted[path] = "outlier"

    def crop(label: str) -> Image.Image:
        return _random_crop(_photo(_CLASSES[label][0]), rng)

    def stored(path: str) -> Image.Image:
        return Image.open(folder / path)

    faults = {
        "train/coffee/misfiled.jpg": ("label", crop("cat")),
        "train/brick/misfiled.jpg": ("label", crop("gravel")),
        "train/cat/night.jpg": ("dark", ImageEnhance.Brightness(crop("cat")).enhance(0.2)),
        "train/gravel/glare.jpg": ("bright", ImageEnhance.Brightness(crop("gravel")).enhance(3)),
        "train/coffee/shaken.jpg": ("blurry", crop("coffee").filter(ImageFilter.GaussianBlur(4))),
        "train/brick/lens-cap.jpg": ("blank", Image.new("RGB", (_SIDE, _SIDE), (9, 9, 9))),
        "train/cat/small.jpg": ("near_duplicate", stored("train/cat/001.jpg").resize((150, 150))),
        "train/coffee/from-test.jpg": ("leak", stored("test/coffee/004.jpg")),
    }
    for path, (issue, image) in faults.items():
        _save(image, folder / path)
        planted[path] = issue
    shutil.copy(folder / "train/gravel/001.jpg", folder / "train/gravel/001 copy.jpg")
    planted["train/gravel/001 copy.jpg"] = "duplicate"

    whole = (folder / "train/cat/000.jpg").read_bytes()
    (folder / "train/cat/interrupted.jpg").write_bytes(whole[:3000])
    (folder / "notes.txt").write_text("Crops of scikit-image's sample photos, made by lvad-ops.\n")
    return planted


def add_bad_batch(folder: Path) -> int:
    """Add a batch of out-of-distribution images to one class, and return how many it has."""
    rng, photo = np.random.default_rng(1), _photo("grass")
    for number in range(_BATCH):
        _save(_random_crop(photo, rng), folder / f"train/gravel/delivery-{number:03}.jpg")
    return _BATCH


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)


def _photo(name: str) -> Image.Image:
    import skimage.data

    return Image.fromarray(getattr(skimage.data, name)()).convert("RGB")


def _random_crop(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    side = min(photo.size) * rng.uniform(0.55, 0.95)
    left, top = (rng.uniform(0, length - side) for length in photo.size)
    crop = _bent(photo.resize((_SIDE, _SIDE), box=(left, top, left + side, top + side)), side)
    return crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else crop


def _bent(image: Image.Image, seed: float) -> Image.Image:
    """Crops of one photo are copies of each other. Bent, they pass for photos of their own."""
    from scipy.ndimage import map_coordinates, zoom

    rng = np.random.default_rng(round(1000 * seed))
    shifts = zoom(rng.normal(0, _BEND, (2, 4, 4)), (1, _SIDE / 4, _SIDE / 4))
    places = np.indices((_SIDE, _SIDE)) + shifts
    bands = (map_coordinates(band, places, mode="mirror") for band in image.split())
    return Image.fromarray(np.dstack(list(bands)))
