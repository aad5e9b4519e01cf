"""YOLO, as Ultralytics loads it: images/<split>/, labels/<split>/ and data.yaml."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import yaml

from lvad_ops.audits.exports.destination import safe_name
from lvad_ops.audits.exports.formats import Format, LabelFile
from lvad_ops.sources.layouts.yolo import SPLIT_KEYS
from lvad_ops.storage.tables import Relation, Row

# These describe where the source was, or are worked out again.
_REPLACED_KEYS = ("path", "download", "nc", "names", *SPLIT_KEYS)
_ONLY_BOXES = "YOLO's labels hold boxes alone, so crowds, masks and keypoints are left out."
_NO_VALIDATION = (
    "The data set lacks a training or a validation split, so data.yaml names the same images for "
    "both. Split them before you trust a validation score."
)


class YoloFiles(Format):
    def folder_of(self, image: Row) -> str:
        return f"images/{safe_name(image['split'] or 'train')}"

    def label_files(self, images: Relation) -> Iterator[LabelFile]:
        names, numbers = self.class_names, self.class_numbers
        is_yolo = self.stored.scan.layout == "yolo"
        rows = self.db.rows(
            """
            SELECT name, b.label, source_label, original, x, y, b.width, b.height,
                   image_width: i.width, image_height: i.height
            FROM images i LEFT JOIN boxes b ON b.path = i.path AND NOT is_crowd
                AND if($is_yolo, original IS NOT NULL, b.label IS NOT NULL AND x IS NOT NULL)
            ORDER BY name, number
            """,
            images=images,
            boxes=self.boxes,
            is_yolo=is_yolo,
        )
        folders = set()
        for name, boxes in groupby(rows, lambda row: row["name"]):
            folders.add(posixpath.dirname(name))
            lines = (
                _with_class(box, numbers) if is_yolo else _converted(box, numbers)
                for box in boxes
                if box["original"] is not None
            )
            yield f"labels/{posixpath.splitext(name.removeprefix('images/'))[0]}.txt", lines
        yield "data.yaml", [self._configuration(sorted(folders), names, is_yolo)]
        self.notes = [] if is_yolo else [_ONLY_BOXES]
        if not {"train", "val"} <= set(map(_split_key, folders)):
            self.notes.append(_NO_VALIDATION)

    def _configuration(self, folders: list[str], names: list[str], is_yolo: bool) -> bytes:
        content: dict[str, Any] = {}
        for folder in folders:
            content.setdefault(_split_key(folder), []).append(folder)
        # Ultralytics needs both of these.
        content.setdefault("val", content.setdefault("train", folders))
        content = {key: paths if paths[1:] else paths[0] for key, paths in content.items() if paths}
        content |= {"nc": len(names), "names": dict(enumerate(names))}
        if is_yolo:
            given = self.header["configuration"]
            content |= {key: _typed(given[key]) for key in given if key not in _REPLACED_KEYS}
        return yaml.safe_dump(content, allow_unicode=True, sort_keys=False).encode()


def _split_key(folder: str) -> str:
    split = posixpath.basename(folder).lower()
    return next((key for key in SPLIT_KEYS if split.startswith(key)), "val")


def _with_class(box: Row, numbers: dict[str, int]) -> bytes:
    """Return the source's own line, with another class only if a reviewer has given it one."""
    number, *rest = box["original"].split()
    if box["label"] != box["source_label"]:
        number = str(numbers[box["label"]])
    return f"{' '.join([number, *rest])}\n".encode()


def _converted(box: Row, numbers: dict[str, int]) -> bytes:
    """Ultralytics drops an image with a box outside it, so the box is cut to fit."""
    centres, sizes = [], []
    for start, length in (("x", "width"), ("y", "height")):
        edges = (box[start], box[start] + box[length])
        low, high = (min(max(edge / box[f"image_{length}"], 0), 1) for edge in edges)
        centres.append((low + high) / 2)
        sizes.append(high - low)
    values = " ".join(f"{value:.7f}" for value in (*centres, *sizes))
    return f"{numbers[box['label']]} {values}\n".encode()


def _typed(value: Any) -> Any:
    """The source's configuration was read as text, but `kpt_shape` and the like need numbers."""
    if isinstance(value, dict):
        return {_typed(key): _typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_typed, value)]
    return int(value) if value.isdecimal() and value == str(int(value)) else value
