"""Hugging Face's imagefolder, where a metadata file in a folder describes the images under it."""

from __future__ import annotations

import io
import posixpath
import unicodedata
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Self

from lvad_ops.phrases import listed
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.folder_names import Place
from lvad_ops.sources.layouts.base import Contents, Entry, Layout
from lvad_ops.sources.tables import LabelTable, NoPathColumn

METADATA_FILE = r"(^|/)metadata\.(csv|jsonl|parquet)$"
_SAMPLE = 200


class ImageFolder(Layout):
    name = "imagefolder"
    needs = "metadata.csv or metadata.jsonl whose column file_name lists its images"

    # Whether the labels repeat the folders' names, which then hold for unlisted images too.
    _agrees_with_folders = False

    @classmethod
    def find(cls, contents: Contents, settings: SourceSettings, only: str | None) -> Self | None:
        layout = cls(contents, settings)
        layout.label_files = list(filter(layout._lists_images, contents.other_files(METADATA_FILE)))
        return layout if layout.label_files else None

    def entries(self) -> Iterator[Entry]:
        other_columns: dict[str, None] = {}
        rows, labelled, agreeing = 0, False, 0
        for path in self.label_files:
            table = self._open(path, self.contents.read(path))
            labelled |= "label" in table.columns
            other_columns |= dict.fromkeys(table.other_columns)
            for row in table.rows():
                name = self._resolve(path, row.path)
                rows, agreeing = rows + 1, agreeing + (row.label in name.split("/")[:-1])
                yield Entry(name, path, table.place(row.line), row.label, row.split, row.extra)
        self._agrees_with_folders = 2 * agreeing > rows
        if other_columns and not labelled:
            self.notes.append(
                f"{self.label_files[0]} has no column `label`. To take the labels from one of its "
                f"columns ({listed(list(other_columns))}), name it with --label-column."
            )

    def places(self, folders: Collection[str], has_labels: bool) -> dict[str, Place]:
        return super().places(folders, has_labels and not self._agrees_with_folders)

    def _lists_images(self, path: str) -> bool:
        """Other files have this name too, so only one with the column `file_name` is opened."""
        data, settings = self.contents.read(path), self.settings
        if not (b"file_name" in data or settings.path_column or settings.layout == self.name):
            return False
        try:
            rows = islice(self._open(path, data).rows(), _SAMPLE)
        except NoPathColumn:
            return False
        names = {unicodedata.normalize("NFC", self._resolve(path, row.path)) for row in rows}
        found = self.contents.images_named(set(map(posixpath.basename, names)))
        return any(unicodedata.normalize("NFC", image) in names for image in found)

    def _resolve(self, metadata: str, name: str) -> str:
        folder = posixpath.join(posixpath.dirname(metadata), self.settings.image_folder or "")
        return posixpath.normpath(posixpath.join(folder, name.replace("\\", "/")))

    def _open(self, path: str, data: bytes) -> LabelTable:
        return LabelTable(io.BytesIO(data), self.contents.locate(path), self.settings)
