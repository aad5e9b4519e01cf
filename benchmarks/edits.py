"""Data sets for the search for copies: edited photos, and different documents on a few forms."""

import random
import shutil
from pathlib import Path

from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

Pairs = dict[str, list[tuple[str, str]]]


def _cropped(image: Image.Image, left: float, top: float, size: float) -> Image.Image:
    edges = (left, top, left + size, top + size)
    return image.crop(
        [round(edge * side) for edge, side in zip(edges, image.size * 2, strict=True)]
    )


def _lettered(image: Image.Image, text: str, x: float, y: float, size: float) -> Image.Image:
    font = ImageFont.load_default(size * image.height)
    ImageDraw.Draw(image).text((x * image.width, y * image.height), text, "white", font)
    return image


EDITS = {
    "mirrored": ImageOps.mirror,
    "quarter turn": lambda image: image.rotate(90, expand=True),
    "turned by 5°": lambda image: image.rotate(5, Image.Resampling.BILINEAR),
    "cropped by 6%": lambda image: _cropped(image, 0.03, 0.03, 0.94),
    "cropped by 25%": lambda image: _cropped(image, 0, 0, 0.75),
    "grey": lambda image: image.convert("L"),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "bordered": lambda image: ImageOps.expand(image, 8, "white"),
    "stamped": lambda image: _lettered(image, "photo 2024", 0.03, 0.88, 0.07),
    "watermarked": lambda image: _lettered(image, "SAMPLE", 0.2, 0.4, 0.15),
}


def edited_photos(photos: list[Path], folder: Path, per_edit: int = 30) -> Pairs:
    """Write all photos, and a copy of some. Return the names of each edit's pairs."""
    folder.mkdir()
    pairs: Pairs = {name: [] for name in EDITS}
    for number, photo in enumerate(random.Random(0).sample(photos, len(photos))):
        shutil.copy(photo, folder / f"{number}.jpg")
        if number < per_edit * len(EDITS):
            name = list(EDITS)[number % len(EDITS)]
            EDITS[name](Image.open(photo).convert("RGB")).save(
                folder / f"{number}c.jpg", quality=85
            )
            pairs[name].append((f"{number}.jpg", f"{number}c.jpg"))
    return pairs


def receipts(folder: Path, forms: int = 10, per_form: int = 6) -> Path:
    """Each has its own items and prices, so none is a copy."""
    folder.mkdir()
    rng, font = random.Random(0), ImageFont.load_default(18)
    for form in range(forms):
        for number in range(per_form):
            page = Image.new("RGB", (800, 1000), "white")
            draw = ImageDraw.Draw(page)
            draw.rectangle((40, 30, 300 + 45 * form, 120), (20 * form, 70, 140))
            for y in range(200 + 40 * form, 500 + 40 * form, 50):
                draw.line((40, y, 760, y), "grey", 2)
                item = "".join(rng.choices("aeiklmnorst ", k=rng.randint(8, 24)))
                draw.text((50, y + 14), item, "black", font)
                draw.text((660, y + 14), f"{rng.uniform(1, 900):.2f}", "black", font)
            page.save(folder / f"{form}-{number}.png")
    return folder
