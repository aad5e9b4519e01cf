"""Hugging Face's imagefolder, where a metadata file in a folder describes the images under it."""

from __future__ import annotations

import io
import posixpath
from collections.abc import Collection, Iterator
from typing import Self

from lvad_ops.phrases import listed
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.folder_names import Place, split_in
from lvad_ops.sources.layouts.base import Contents, Entry, Layout
from lvad_ops.sources.tables import LabelTable, NoPathColumn

METADATA_FILE = r"(^|/)metadata\.(csv|jsonl|parquet)$"


class ImageFolder(Layout):
    name = "imagefolder"
    needs = "metadata.csv or metadata.jsonl with the column file_name"

    _has_labels = False

    @classmethod
    def find(cls, contents: Contents, settings: SourceSettings, only: str | None) -> Self | None:
        layout = cls(contents, settings)
        for path in contents.other_files(METADATA_FILE):
            try:
                table = layout._open(path)
            except NoPathColumn:
                continue
            if "file_name" in table.header or settings.path_column or settings.layout == cls.name:
                layout.label_files.append(path)
        return layout if layout.label_files else None

    def entries(self) -> Iterator[Entry]:
        unused: dict[str, None] = {}
        for path in self.label_files:
            table = self._open(path)
            self._has_labels |= "label" in table.columns
            unused |= dict.fromkeys(table.other_columns)
            folder = posixpath.join(posixpath.dirname(path), self.settings.image_folder or "")
            for row in table.rows():
                name = posixpath.normpath(posixpath.join(folder, row.path.replace("\\", "/")))
                yield Entry(name, path, table.place(row.line), row.label, row.split, row.extra)
        if unused and not self._has_labels:
            self.notes.append(
                f"{self.label_files[0]} has no column `label`. To take the labels from one of its "
                f"columns ({listed(list(unused))}), name it with --label-column."
            )

    def places(self, folders: Collection[str], are_packed: bool) -> dict[str, Place]:
        if self._has_labels:
            return {folder: Place(split_in(folder), None) for folder in folders}
        return super().places(folders, are_packed)

    def _open(self, path: str) -> LabelTable:
        file = io.BytesIO(self.contents.read(path))
        return LabelTable(file, self.contents.locate(path), self.settings)
