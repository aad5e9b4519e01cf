"""Generated pictures for tests: a few kinds that even a random network tells apart."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from lvad_ops.samples.parts import draw_part


def noisy(colour, seed, size=(48, 48)):
    """Draw a plain colour with Gaussian noise."""
    noise = np.random.default_rng(seed).normal(0, 12, (size[1], size[0], 3))
    return Image.fromarray((noise + colour).clip(0, 255).astype(np.uint8))


def red(seed):
    return noisy((200, 40, 40), seed)


# Each colour has noise of its own, or these would be recoloured copies of the red ones.
def green(seed):
    return noisy((40, 200, 40), 10_000 + seed)


def blue(seed):
    return noisy((30, 60, 220), 20_000 + seed)


def scene(seed, size=(160, 120), colour=(128, 128, 128)):
    """Draw coloured boxes with sharp edges, which vary between seeds as much as photos do."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", size, colour)
    for _ in range(25):
        left, top = rng.integers(size)
        box = (left, top, *map(int, (left, top) + rng.uniform(0.05, 0.3, 2) * size))
        image.paste(tuple((colour + rng.integers(-90, 90, 3)).clip(0, 255).tolist()), box)
    return image


def part(seed):
    """Draw a small good part."""
    return draw_part(seed, side=96)


def broken_part(seed):
    """Draw a small part with a red square on it, which any detector should flag."""
    image = part(1000 + seed)
    image.paste("red", (20, 30, 44, 54))
    return image


def form(seed):
    """Draw a filled-in form. All have the same heading and lines, and their own words."""
    rng, page = np.random.default_rng(seed), Image.new("RGB", (640, 800), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(15)
    draw.rectangle((40, 30, 600, 100), "navy")
    for y in range(200, 480, 40):
        draw.line((40, y, 600, y), "black")
        for x in (50, 450):
            draw.text((x, y + 12), "".join(rng.choice([*"aeilmns"], rng.integers(4, 16))), 0, font)
    return page


def _stamped(image):
    image = image.copy()
    ImageDraw.Draw(image).text((9, 9), "SAMPLE", "white", ImageFont.load_default(image.height / 9))
    return image


# A way to make each of the edits that an audit names.
EDITS = {
    "mirror": ImageOps.mirror,
    "rotation": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "crop": lambda image: ImageOps.crop(image, image.height // 16),
    "stretch": lambda image: image.resize((image.width, image.width)),
    "border": lambda image: ImageOps.expand(image, image.height // 12, "white"),
    "brightness": lambda image: image.point(lambda level: level * 0.8),
    "grey": lambda image: image.convert("L"),
    "colour": lambda image: ImageEnhance.Color(image).enhance(0.4),
    "stamp": _stamped,
}


def encoded(image, kind="PNG", **options):
    """Return an image's bytes in the file format `kind`."""
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def put(folder, files):
    """Write `{path: image or bytes}` under `folder`. Images are PNG, whatever their suffix."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else encoded(content))
    return folder


def many(prefix, kind, count):
    """Return `count` numbered file names, each with the image that `kind` draws for its number."""
    return {f"{prefix}{number:03}.png": kind(number) for number in range(count)}


COLOURS = {"red": red, "green": green, "blue": blue}


def with_objects(seed, shown, size=(160, 120)):
    """Draw a scene with a patch of each colour in `shown`. Returns it, and the patches' boxes."""
    image, boxes = scene(seed, size), []
    for number, colour in enumerate(shown):
        x, y = 5 + 50 * number, 10 + seed % 50
        image.paste(COLOURS[colour](10 * seed + number).resize((32, 40), Image.NEAREST), (x, y))
        boxes.append((colour, x, y, 32, 40))
    return image, boxes
