"""Reviewers' marks on inspected images, and the store's copies of the images that models learn."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Literal

from pydantic import BaseModel

from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.sources.reading import Fetched, SourceReader, in_reading_order
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.names import check_name
from lvad_ops.storage.numbering import count_without_gaps
from lvad_ops.storage.records import Record
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row

# "clear" takes an earlier mark back.
MarkKind = Literal["good", "defective", "clear"]


class MarkedImage(BaseModel):
    """An inspected image. Its mark follows its content, whatever becomes of its file."""

    content_id: str
    path: str
    bit_depth: int | None
    score: float


class Mark(Record):
    """What one reviewer said of some images. An image's last mark is the one that stands."""

    number: int
    kind: MarkKind
    by: str
    at: datetime
    # The digest of the weights that gave the scores.
    weights: str
    images: tuple[MarkedImage, ...]


class Marks:
    """The marks of one name. Records are only ever added."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._root = store, f"models/{check_name(name)}/marks"

    def add(self, kind: MarkKind, images: Sequence[MarkedImage], weights: str, by: str) -> Mark:
        self._store.refuse_newer_format()
        while True:
            mark = Mark(
                number=self._count() + 1,
                kind=kind,
                by=by,
                at=datetime.now(UTC),
                weights=weights,
                images=tuple(images),
            )
            if self._store.folder.create(self._path(mark.number), mark.to_bytes()):
                return mark

    def standing(self) -> dict[str, tuple[Mark, MarkedImage]]:
        """Return each marked image with its mark, by content id, the newest first."""
        paths = map(self._path, range(self._count(), 0, -1))
        read = partial(self._store.read_record, kind=Mark)
        last: dict[str, tuple[Mark, MarkedImage]] = {}
        for mark in threaded_map(read, paths, threads=READ_THREADS):
            for image in mark.images:
                last.setdefault(image.content_id, (mark, image))
        return {content: pair for content, pair in last.items() if pair[0].kind != "clear"}

    def _count(self) -> int:
        def numbers() -> list[int]:
            names = self._store.folder.names(self._root)
            return [int(name[:-5]) for name in names if re.fullmatch(r"[0-9]{9}\.json", name)]

        return count_without_gaps(numbers, lambda n: self._store.folder.locate(self._path(n)))

    def _path(self, number: int) -> str:
        return f"{self._root}/{number:09}.json"


class KeptImages:
    """The store's copies of marked images and known defects, which outlive their folders."""

    def __init__(self, store: Store, name: str) -> None:
        self._folder, self._root = store.folder, f"models/{check_name(name)}/images"

    def content_ids(self) -> set[str]:
        return set(self._folder.names(self._root))

    def copy(self, work: Iterable[Row], source: Folder) -> None:
        """Keep the images of `work` that can still be read, unless they are kept already."""

        def keep(row: Row, data: Fetched) -> None:
            if isinstance(data, bytes):
                self._folder.create(self.path(row["content_id"]), data)

        present = self.content_ids()
        missing = in_reading_order(row for row in work if row["content_id"] not in present)
        list(SourceReader(source).map(keep, missing))

    def path(self, content_id: str) -> str:
        """Return the copy's path in the store."""
        return f"{self._root}/{content_id}"
