"""Reads and decodes the images that a work table lists, on several threads and in order."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
from PIL import Image

from lvad_ops.cores import usable_cores
from lvad_ops.errors import InputError, UnreadableImage
from lvad_ops.images.decode import THUMBNAIL_SIDE
from lvad_ops.images.frames import Pixels, Size, to_frame
from lvad_ops.methods import quality
from lvad_ops.progress import Progress
from lvad_ops.scans.first_reading import FirstReading, decode_or_error
from lvad_ops.sources.reading import Fetched, SourceReader, in_reading_order
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.parts import TRANSIENT
from lvad_ops.storage.tables import Row

T = TypeVar("T")


def decoded(
    work: Iterable[Row],
    reader: SourceReader,
    side: int,
    prepare: Callable[[Image.Image], T],
    thumbnail_side: int = THUMBNAIL_SIDE,
    measured: bool = False,
    first_reading: FirstReading | None = None,
) -> Iterator[tuple[Row, T | None]]:
    """Yield, for each row of `work`, its columns for a cache part and its prepared pixels.

    Images are decoded at a resolution that suffices for `side`, and then given to `prepare`. An
    unreadable image has an `error` and no pixels. `measured` adds the measures of image quality.
    `work` should be in reading order. Its unread files go to `first_reading`, and are left out if
    they need no row.
    """
    # While some threads wait on the storage, one for each core decodes.
    decoding = threading.Semaphore(usable_cores())
    enough = max(side, thumbnail_side)

    def decode_one(item: Row, data: Fetched) -> tuple[Row, T | None] | None:
        with decoding:
            if first_reading and item["content_id"] is None:
                if not (new := first_reading.decode(item, data, enough)):
                    return None
                image_id, picture = new
            elif isinstance(data, UnreadableImage):
                return {"image_id": item["image_id"], "error": str(data), TRANSIENT: True}, None
            else:
                image_id = item["image_id"]
                picture = decode_or_error(data, enough, item["bit_depth"])
            row = {"image_id": image_id, TRANSIENT: False}
            if isinstance(picture, UnreadableImage):
                return {**row, "error": str(picture)}, None
            row.update(width=picture.width, height=picture.height, signature=picture.signature)
            row.update(thumbnail=picture.thumbnail(thumbnail_side))
            row.update(quality.measure(picture.image) if measured else {})
            return row, prepare(picture.image)

    return filter(None, reader.map(decode_one, work))


def load_frames(
    work: list[Row], source: Folder, size: Size, purpose: str
) -> tuple[list[str], Pixels]:
    """Return the ids and the pixels, of shape (n, height, width, 3), of the readable images.

    Raise `InputError` if most cannot be read. `purpose` describes the images in messages.
    """
    progress = Progress(f"Reading the {purpose} images", len(work))
    numbers = {item["image_id"]: number for number, item in enumerate(work)}
    frames, readable = np.empty((len(work), size[1], size[0], 3), np.uint8), set()
    prepare = partial(to_frame, size=size)
    for row, pixels in decoded(in_reading_order(work), SourceReader(source), max(size), prepare):
        if pixels is not None:
            frames[numbers[row["image_id"]]] = pixels
            readable.add(row["image_id"])
        progress.advance()
    ids = [image_id for image_id in numbers if image_id in readable]
    # The gaps are closed in place, as the frames are most of a training's memory.
    for place, image_id in enumerate(ids):
        frames[place] = frames[numbers[image_id]]
    if 2 * len(ids) < len(work):
        raise InputError(
            f"Most {purpose} images in {source} have changed or gone since the audit. Audit again."
        )
    return ids, frames[: len(ids)]
