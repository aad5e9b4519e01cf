"""WebDataset, where the files of one sample lie side by side in a tar archive, with one stem."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterator
from itertools import groupby
from typing import Any, Self

from lvad_ops.errors import InputError
from lvad_ops.phrases import count, listed
from lvad_ops.settings import SourceSettings
from lvad_ops.sources import columns
from lvad_ops.sources.layouts.base import Contents, Entry, Layout, stem

_SIDECAR = r"\.(cls|cls2|class|json|txt)$"
_CLASS_SUFFIXES = ("cls", "cls2", "class")


class WebDataset(Layout):
    name = "webdataset"
    needs = "tar shard in which a .cls, .json or .txt file lies beside an image"
    names_stems = True

    @classmethod
    def find(cls, contents: Contents, settings: SourceSettings, only: str | None) -> Self | None:
        """The caller asks only where tar archives are read, or the user has named this layout."""
        beside = next(contents.other_files(_SIDECAR, beside_images=True), None)
        return cls(contents, settings) if beside else None

    def entries(self) -> Iterator[Entry]:
        first_fault, faults, has_labels = "", 0, False
        fields: dict[str, None] = {}
        for name, files in groupby(self.contents.texts(_SIDECAR), lambda file: stem(file[0])):
            sample: dict[str, Any] = {}
            for path, data in files:
                try:
                    sample |= _parse(path, data)
                except ValueError as error:
                    first_fault, faults = first_fault or f"{path}: {error}", faults + 1
            roles = self._take_roles(sample, path)
            has_labels |= "label" in roles
            fields |= dict.fromkeys(sample)
            split = roles.get("split")
            extra = columns.extra_json(sample)
            yield Entry(name, path, None, roles.get("label"), split and split.lower(), extra)
        if faults:
            self.notes.append(f"{count(faults, 'file')} could not be used, such as {first_fault}.")
        if not has_labels and self.settings.label_column:
            columns.require_named_columns(list(fields), self.settings, "The data set", ["label"])
        if not has_labels and fields:
            self.notes.append(
                "The samples have no class. To take the labels from one of their fields "
                f"({listed(list(fields))}), name it with --label-column."
            )

    def _take_roles(self, sample: dict[str, Any], path: str) -> dict[str, str | None]:
        """Remove the label and the split from a sample's fields, and return them."""
        names = list(sample)
        chosen = {r: names[n[0]] for r, n in columns.find_columns(names, self.settings).items()}
        chosen.pop("path", None)
        if "cls" in sample and self.settings.label_column is None:
            chosen["label"] = "cls"
        try:
            return {role: columns.label_text(sample.pop(name)) for role, name in chosen.items()}
        except ValueError:
            raise InputError(
                f"{self.contents.locate(path)}: its label holds several values. Name another field "
                "with --label-column."
            ) from None


def _parse(path: str, data: bytes | None) -> dict[str, Any]:
    """Return the fields that one of a sample's files gives it."""
    if data is None:
        raise ValueError("it is damaged or too large")
    suffix, text = posixpath.splitext(path)[1][1:], data.decode("utf-8-sig")
    if suffix != "json":
        return {"cls" if suffix in _CLASS_SUFFIXES else suffix: text.strip()}
    value = json.loads(text)
    return value if isinstance(value, dict) else {"json": value}
