"""COCO's detection format: JSON files that list images, categories and annotations."""

from __future__ import annotations

import codecs
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, Self, TypeVar

import msgspec

from lvad_ops.errors import InputError
from lvad_ops.phrases import count
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.columns import label_text
from lvad_ops.sources.folder_names import split_in, split_in_file_name
from lvad_ops.sources.layouts.base import Box, Contents, Entry, Flat
from lvad_ops.sources.layouts.locating import Resolver, find_images, is_same_split

T = TypeVar("T")
Id = int | float | str

# A file with such a name is COCO, so that any fault in it is an error.
COCO_FILE = r"(?i)(\.coco|(^|/)instances[^/]*)\.json$"
# Of more JSON files than this, only those with a likely name are opened.
_MOST_OPENED = 32
LIKELY_FILE = (
    r"(?i)(^|/)[^/]*(coco|instances|annotation|label|train|val|test|result|data)[^/]*\.json$"
)
# Python's own `json` writes and reads these, although JSON has no such values.
_NOT_A_NUMBER = re.compile(rb"([\[,:]\s*)(?:NaN|-?Infinity)(?=\s*[,\]}])")


class _Image(msgspec.Struct):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int


class _Annotation(msgspec.Struct):
    id: Any = None
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    iscrowd: Any = None


class _Index(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category] = []


class _Lists(msgspec.Struct):
    """Each item stays a slice of the file, so that a million take little more than the file."""

    images: list[msgspec.Raw]
    annotations: list[msgspec.Raw] = []


class Coco(Flat):
    name = "coco"
    needs = "JSON file with `images` and `annotations` whose images are here"
    has_boxes = True

    def __init__(self, contents: Contents, settings: SourceSettings) -> None:
        super().__init__(contents, settings)
        self._resolvers: dict[str, Resolver] = {}

    @classmethod
    def find(cls, contents: Contents, settings: SourceSettings, only: str | None) -> Self | None:
        layout, is_coco = cls(contents, settings), bool(only) or settings.layout == cls.name
        listed: dict[str, set[str]] = {}
        for path in _candidates(contents, only):
            is_certain = bool(only or re.search(COCO_FILE, path))
            try:
                data = layout._read(path)
            except InputError:
                if is_certain:
                    raise
                continue
            # This holds for a file that is cut short too, which must not pass for another kind.
            has_images = b'"images"' in data and b'"file_name"' in data
            has_boxes = has_images and b'"bbox"' in data
            has_nothing = has_images and b'"annotations"' in data and b'"image_id"' not in data
            if not (is_certain or has_boxes or has_nothing):
                continue
            names = [image.file_name for image in layout._decode(path, data, _Index).images]
            if found := find_images(contents, path, names, _split_of(path), settings.image_folder):
                layout._resolvers[path], listed[path] = found, set(map(found, names))
                is_coco |= is_certain or has_boxes
        layout.label_files = [path for path in listed if not _has_anothers_images(path, listed)]
        return layout if layout.label_files and is_coco else None

    def entries(self) -> Iterator[Entry]:
        for path in self.label_files:
            yield from self._entries_of(path)

    def _entries_of(self, path: str) -> Iterator[Entry]:
        data = self._read(path)
        index, lists = self._decode(path, data, _Index), self._decode(path, data, _Lists)
        fields = self._decode(path, data, dict[str, msgspec.Raw])
        self.header[path] = {
            key: msgspec.json.decode(value)
            for key, value in fields.items()
            if key not in ("images", "annotations")
        }
        names = self._by_id(path, "categories", index.categories)
        labels = {key: str(category.name) for key, category in names.items()}
        images = self._by_id(path, "images", index.images)
        decoder = msgspec.json.Decoder(_Annotation)
        numbers: dict[str, list[int]] = defaultdict(list)
        orphans: list[int] = []
        for number, raw in enumerate(lists.annotations):
            try:
                image_id = _key(decoder.decode(raw).image_id)
            except msgspec.ValidationError:
                image_id = ""
            (numbers[image_id] if image_id in images else orphans).append(number)
        if orphans:
            self.notes.append(
                f"{path} has {count(len(orphans), 'annotation')} of no listed image, such as "
                f"annotations[{orphans[0]}]. These are left out."
            )

        def box(number: int) -> Box:
            raw = lists.annotations[number]
            original = str(raw, "utf-8", "replace")
            return _box(decoder.decode(raw), original, labels, f"{path}, annotations[{number}]")

        split, where = _split_of(path), self.contents.locate(path)
        for number, (image, raw) in enumerate(zip(index.images, lists.images, strict=True)):
            yield Entry(
                name=self._resolvers[path](image.file_name),
                origin=path,
                place=f"{where}, images[{number}]",
                split=split,
                extra=str(raw, "utf-8", "replace"),
                size=(image.width, image.height) if image.width and image.height else None,
                boxes=map(box, numbers[_key(image.id)]),
            )

    def _read(self, path: str) -> bytes:
        data = self.contents.read(path).removeprefix(codecs.BOM_UTF8)
        return (
            _NOT_A_NUMBER.sub(rb"\1null", data) if b"NaN" in data or b"Infinity" in data else data
        )

    def _decode(self, path: str, data: bytes, kind: type[T]) -> T:
        where = self.contents.locate(path)
        try:
            return msgspec.json.decode(data, type=kind, strict=False)
        except UnicodeDecodeError:
            raise InputError(f"{where} is not UTF-8 text.") from None
        except msgspec.ValidationError as error:
            fault = f"{where} is not a COCO file: {error}."
        except msgspec.DecodeError as error:
            offset = int(at[1]) if (at := re.search(r"\(byte (\d+)\)", str(error))) else len(data)
            line, column = data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset)
            fault = f"{where}, line {line:,}, column {column:,}: {error}."
        raise InputError(f"{fault} Mend it, or leave it out with --exclude.")

    def _by_id(self, path: str, field: str, items: list[Any]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for number, item in enumerate(items):
            if found.setdefault(_key(item.id), item) is not item:
                raise InputError(
                    f"{self.contents.locate(path)}, {field}[{number}]: an earlier one has the id "
                    f"{item.id!r} too, so their annotations cannot be told apart."
                )
        return found


def _candidates(contents: Contents, only: str | None) -> list[str]:
    pattern = r"(?i)\.json$"
    if only is not None:
        return [only] if re.search(pattern, only) else []
    paths = list(islice(contents.other_files(pattern, beside_images=False), _MOST_OPENED + 1))
    if len(paths) > _MOST_OPENED:
        paths = list(contents.other_files(LIKELY_FILE, beside_images=False))
    # COCO's own download also has captions and keypoints of the same images.
    instances = {path for path in paths if posixpath.basename(path).startswith("instances")}
    homes = set(map(posixpath.dirname, instances))
    return [path for path in paths if path in instances or posixpath.dirname(path) not in homes]


def _has_anothers_images(path: str, listed: dict[str, set[str]]) -> bool:
    """If a split's images are missing, its names may fit those in another split's folder."""
    own, split = listed[path], split_in(posixpath.dirname(min(listed[path])))
    return not is_same_split(split, _split_of(path)) and any(
        is_same_split(split, _split_of(other))
        and 2 * len(own & theirs) > min(len(own), len(theirs))
        for other, theirs in listed.items()
    )


def _split_of(path: str) -> str | None:
    folder, name = posixpath.split(path)
    return split_in(folder) or split_in_file_name(name)


def _key(value: Any) -> str:
    """Tools write one id as 7, 7.0 or "7"."""
    return "" if isinstance(value, list | dict) else label_text(value) or ""


def _box(annotation: _Annotation, original: str, labels: dict[str, str], place: str) -> Box:
    box = Box(
        label=labels.get(_key(annotation.category_id)),
        is_crowd=annotation.iscrowd in (1, "1"),
        annotation_id=None if annotation.id is None else _key(annotation.id),
        original=original,
    )
    try:
        x, y, width, height = map(float, annotation.bbox)
    except (TypeError, ValueError):
        x = y = width = height = math.nan
    if not math.isfinite(x + y + width + height):
        return box._replace(fault=f"{place}: its bbox is not four numbers.")
    fault = None
    if box.label is None:
        fault = f"{place}: no category has its category_id, {annotation.category_id!r}."
    elif max(x, y) < 1 and 0 < min(width, height) <= max(width, height) <= 1:
        fault = f"{place}: its bbox seems to be in shares of the image, but COCO's are in pixels."
    return box._replace(x=x, y=y, width=width, height=height, fault=fault)
