"""The interface of a format that a data set is exported in."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from lvad_ops.audits.stored import StoredAudit
from lvad_ops.sources.spellings import tidied
from lvad_ops.storage.tables import Relation, Row, Workspace

# A file's path in the export, and its content, which is made only when it is iterated.
LabelFile = tuple[str, Iterable[bytes]]


class Format(ABC):
    """Says where an export's images go, and makes its label files.

    `images` has the columns of the results, with `extra` and `origin` from the label file. `boxes`
    has those of the objects table, with `is_crowd` and `original`.
    """

    def __init__(
        self, db: Workspace, stored: StoredAudit, images: Relation, boxes: Relation
    ) -> None:
        self.db, self.stored, self.images, self.boxes = db, stored, images, boxes
        # Sentences on what the format cannot hold.
        self.notes: list[str] = []

    @abstractmethod
    def folder_of(self, image: Row) -> str:
        """Return the folder for an image, made of safe names."""

    @abstractmethod
    def label_files(self, images: Relation) -> Iterator[LabelFile]:
        """Yield the label files for some `images`, each of which has its path there as `name`."""

    @cached_property
    def header(self) -> dict[str, Any]:
        """What the source's label files hold beside images and boxes."""
        header: dict[str, Any] = json.loads(self.stored.store.read(self.stored.scan.header))
        return header

    @cached_property
    def categories(self) -> list[dict[str, Any]]:
        """The categories of all the source's COCO files, in the order of their ids."""
        listed = (c for fields in self.header.values() for c in fields.get("categories", []))
        return sorted(listed, key=lambda category: (len(str(category["id"])), str(category["id"])))

    @cached_property
    def class_names(self) -> list[str]:
        """The source's classes in the order of their ids, and then reviewers' own."""
        if self.stored.scan.layout == "coco":
            names = list(dict.fromkeys(str(category["name"]) for category in self.categories))
        else:
            numbered = self.header["names"] or {n: n for n in self._labels("source_label")}
            count = max(map(int, numbered), default=-1) + 1
            names = [numbered.get(str(number), str(number)) for number in range(count)]
        known = {*names, *map(tidied, names)}
        return names + [label for label in self._labels("label") if label not in known]

    @cached_property
    def class_numbers(self) -> dict[str, int]:
        """The place of each label in `class_names`, whose spelling the scan may have tidied."""
        numbered = list(enumerate(self.class_names))[::-1]
        return {tidied(name): n for n, name in numbered} | {name: n for n, name in numbered}

    def _labels(self, column: str) -> list[str]:
        rows = self.db.rows(
            f"SELECT DISTINCT {column} FROM boxes WHERE {column} IS NOT NULL ORDER BY 1",
            boxes=self.boxes,
        )
        return [row[column] for row in rows]
