"""Cuts the boxes out of their images. An image is decoded once for all its boxes."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from PIL import Image, ImageDraw

from lvad_ops.errors import UnreadableImage
from lvad_ops.images.decode import THUMBNAIL_SIDE, DecodedImage, decode
from lvad_ops.sources.reading import Fetched, SourceReader
from lvad_ops.storage.parts import TRANSIENT
from lvad_ops.storage.tables import Row

T = TypeVar("T")

# Only an image of more than 9,000 pixels each way is reduced before its boxes are cut out.
_DECODED_SIDE = 3072
# A box's thumbnail shows a square of this many times its longer side, with the box drawn on it.
_CONTEXT = 1.6
_OUTLINE = "#ff2d55"


def cropped(
    work: Iterable[Row], reader: SourceReader, prepare: Callable[[Image.Image], T]
) -> Iterator[tuple[Row, T | None]]:
    """Yield, for each box of the rows of BOX_WORK, its columns for a cache part and its pixels."""
    # The crops of one crowded image can take far more memory than it does, so they are cut here.
    for item, picture, is_transient in reader.map(_decode, work, chunked=False):
        for box in item["boxes"]:
            row = {"image_id": box["image_id"], TRANSIENT: is_transient}
            if isinstance(picture, UnreadableImage):
                yield {**row, "error": str(picture)}, None
                continue
            image, (left, top, right, bottom) = picture.image, box["crop"]
            edges = [edge * image.width / picture.width for edge in box["crop"]]
            row.update(width=right - left, height=bottom - top, thumbnail=_thumbnail(image, edges))
            yield row, prepare(image.crop((edges[0], edges[1], edges[2], edges[3])))


def _decode(item: Row, data: Fetched) -> tuple[Row, DecodedImage | UnreadableImage, bool]:
    """The last value says whether an error concerns the file, and not its content."""
    if isinstance(data, UnreadableImage):
        return item, data, True
    try:
        return item, decode(data, side=_DECODED_SIDE, bit_depth=item["bit_depth"]), False
    except UnreadableImage as error:
        return item, error, False


def _thumbnail(image: Image.Image, edges: Sequence[float]) -> bytes:
    left, top, right, bottom = edges
    side = _CONTEXT * max(right - left, bottom - top)
    width, height = min(side, image.width), min(side, image.height)
    x = min(max(0, (left + right - width) / 2), image.width - width)
    y = min(max(0, (top + bottom - height) / 2), image.height - height)
    scale = THUMBNAIL_SIDE / max(width, height)
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    region = (x, y, min(x + width, image.width), min(y + height, image.height))
    small = image.resize(size, Image.Resampling.BILINEAR, region, reducing_gap=2)
    outline = [(edge - origin) * scale for edge, origin in zip(edges, (x, y, x, y), strict=True)]
    ImageDraw.Draw(small).rectangle(outline, outline=_OUTLINE, width=2)
    buffer = io.BytesIO()
    small.save(buffer, "JPEG", quality=75, comment=b"")
    return buffer.getvalue()
