"""YOLO's format: a text file of boxes for each image, as Ultralytics and Darknet read it."""

from __future__ import annotations

import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, Self

import yaml
from more_itertools import always_iterable, ilen, longest_common_prefix

from lvad_ops.errors import InputError
from lvad_ops.phrases import listed
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.folder_names import Place, split_in
from lvad_ops.sources.layouts.base import Box, Contents, Entry, Flat, stem
from lvad_ops.sources.layouts.locating import find_images

LABEL_FILE = r"(^|/)[Ll]abels/(.*/)?[^/]*\.txt$"
CONFIGURATION_FILE = r"(?i)\.ya?ml$"
_IMAGE_FOLDERS = {"labels": "images", "Labels": "Images"}
# Darknet and CVAT list each split's images in such a file, beside the folders of images.
_LIST_FILE = r"(?i)(^|/)(train|val|valid|validation|test)\.txt$"
_SAMPLE = 8
SPLIT_KEYS = ("train", "val", "test")
NAMES_FILE = r"(^|/)(classes\.txt|[^/]*\.(names|labels))$"


class Yolo(Flat):
    name = "yolo"
    needs = "folder labels/ with a text file for an image in images/"
    names_stems = True
    has_boxes = True

    def __init__(self, contents: Contents, settings: SourceSettings) -> None:
        super().__init__(contents, settings)
        # Matches the label files. Darknet keeps them beside their images.
        self._pattern = LABEL_FILE
        self._only: str | None = None

    @classmethod
    def find(cls, contents: Contents, settings: SourceSettings, only: str | None) -> Self | None:
        if only is not None and not re.search(CONFIGURATION_FILE, only):
            return None
        layout, folders = cls(contents, settings), set(contents.image_folders())
        layout._only = only
        is_named = bool(only) or settings.layout == cls.name
        twins = (
            path
            for path in contents.other_files(LABEL_FILE)
            if posixpath.dirname(_image_stem(path)) in folders
        )
        if not (sample := list(islice(twins, _SAMPLE))) and (
            is_named or any(contents.other_files(NAMES_FILE))
        ):
            layout._pattern = r"\.txt$"
            sample = list(
                islice(contents.other_files(layout._pattern, beside_images=True), _SAMPLE)
            )
        return layout if sample and (is_named or layout._hold_boxes(sample)) else None

    def _hold_boxes(self, paths: list[str]) -> bool:
        """A text file for each image may as well be its caption, or its transcription."""
        with suppress(InputError):
            texts = [words for path in paths if (words := self.contents.read(path).split())]
            return not texts or any(len(words) > 4 and words[0][-1:].isdigit() for words in texts)
        return True

    def entries(self) -> Iterator[Entry]:
        names = self._class_names()
        self.header = {"names": names, "configuration": self._configuration[1]}
        splits = self._listed_splits()
        has_keypoints = "kpt_shape" in self._configuration[1]
        for path, data in self.contents.texts(self._pattern):
            if path in self.label_files or re.search(f"{_LIST_FILE}|{NAMES_FILE}", path):
                continue
            name = _image_stem(path) if self._pattern == LABEL_FILE else stem(path)
            for split in splits.pop(name, [None]):
                yield Entry(name, path, split=split, boxes=_boxes(path, data, names, has_keypoints))
        # An image with no label file has no objects.
        for name, of_image in splits.items():
            yield from (Entry(name, self._configuration[0], split=split) for split in of_image)

    def places(self, folders: Collection[str], has_labels: bool) -> dict[str, Place]:
        """A folder whose name is no split has the one that the configuration lists it under."""
        named = {
            "/" + re.sub(r"^(\.*/)+", "", value.replace("\\", "/")).strip("/") + "/": key
            for key, value in self._split_values()
        }

        def configured(folder: str) -> str | None:
            return next((key for value, key in named.items() if value in f"/{folder}/"), None)

        return {
            folder: Place(
                split_in(folder) or configured(folder) or split_in(folder, loosely=True), None
            )
            for folder in folders
        }

    @cached_property
    def _configuration(self) -> tuple[str, dict[str, Any]]:
        """The path and the content of the YAML file that names the classes, if there is one."""
        paths = [self._only] if self._only else self.contents.other_files(CONFIGURATION_FILE)
        found = {path: content for path in paths if "names" in (content := self._read_yaml(path))}
        if len({repr(content["names"]) for content in found.values()}) > 1:
            raise InputError(
                f"Several files name the classes differently: {listed(list(found))}. Give the "
                "right one as the source, or leave the others out with --exclude."
            )
        self.label_files += found
        return next(iter(found.items()), ("", {}))

    def _read_yaml(self, path: str) -> dict[str, Any]:
        data = self.contents.read(path)
        if not re.search(rb"\bnames\W*:", data):
            return {}
        try:
            # This loader reads every value as text, so that a class called "no" or "007" stays so.
            content = yaml.load(data, yaml.BaseLoader)
        except yaml.YAMLError as error:
            fault = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
            raise InputError(f"{self.contents.locate(path)} is not YAML: {fault}") from None
        return content if isinstance(content, dict) else {}

    def _class_names(self) -> dict[str, str]:
        """Return the name of each class by its number. It is empty if no file names them."""
        path, content = self._configuration
        names = content.get("names")
        if names is None and (path := next(self.contents.other_files(NAMES_FILE), "")):
            self.label_files.append(path)
            names = self._text(path).rstrip().splitlines()
        if names is None:
            self.notes.append("No YAML file or classes.txt names the classes, so they are numbers.")
            return {}
        numbered = dict(enumerate(names)) if isinstance(names, list) else names
        if not isinstance(numbered, dict) or not all(
            str(number).isdecimal() and isinstance(name, str) for number, name in numbered.items()
        ):
            raise InputError(
                f"{self.contents.locate(path)}: `names` must be a list of the classes, or give "
                "each number its name."
            )
        return {str(int(number)): name or str(number) for number, name in numbered.items()}

    def _split_values(self) -> Iterator[tuple[str, str]]:
        for key in SPLIT_KEYS:
            values = always_iterable(self._configuration[1].get(key))
            yield from ((key, value) for value in values if value and isinstance(value, str))

    def _listed_splits(self) -> dict[str, list[str | None]]:
        """Return the splits of each image stem, where the configuration names lists of images."""
        splits: dict[str, list[str | None]] = defaultdict(list)
        for key, value in self._split_values():
            if value.endswith(".txt") and (path := self._find_list(value)):
                self.label_files.append(path)
                names = [line.strip() for line in self._text(path).splitlines() if line.strip()]
                if resolve := find_images(self.contents, path, names, key, None):
                    for name in {stem(resolve(name)) for name in names}:
                        splits[name].append(key)
        return splits

    def _find_list(self, value: str) -> str | None:
        parts = value.replace("\\", "/").split("/")[::-1]
        return max(
            self.contents.other_files(f"(^|/){re.escape(parts[0])}$"),
            key=lambda path: ilen(longest_common_prefix([path.split("/")[::-1], parts])),
            default=None,
        )

    def _text(self, path: str) -> str:
        try:
            return self.contents.read(path).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError(f"{self.contents.locate(path)} is not UTF-8 text.") from None


def _image_stem(label_file: str) -> str:
    """Ultralytics exchanges the last folder called images for one called labels."""
    parts = stem(label_file).split("/")
    last = max(number for number, name in enumerate(parts[:-1]) if name in _IMAGE_FOLDERS)
    return "/".join([*parts[:last], _IMAGE_FOLDERS[parts[last]], *parts[last + 1 :]])


def _boxes(
    path: str, data: bytes | None, names: dict[str, str], has_keypoints: bool
) -> Iterator[Box]:
    if data is None:
        yield Box(fault=f"{path} cannot be read, or is too large.")
        return
    try:
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        yield Box(fault=f"{path} is not UTF-8 text.")
        return
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        box = Box(is_relative=True, annotation_id=str(number), original=line.strip())
        try:
            index, x, y, width, height = _parse(line, has_keypoints)
        except ValueError:
            yield box._replace(
                fault=f"{path}, line {number}: it is not a class's number with a box or an outline."
            )
            continue
        label = names.get(index) if names else index
        fault = None if label else f"{path}, line {number}: no class has the number {index}."
        yield box._replace(label=label, x=x, y=y, width=width, height=height, fault=fault)


def _parse(line: str, has_keypoints: bool) -> tuple[str, float, float, float, float]:
    """Return a line's class, and the top left corner and the size of the box around its object."""
    index, *values = map(float, line.split())
    if not (index >= 0 and index.is_integer() and math.isfinite(sum(values))):
        raise ValueError(line)
    if is_polygon(values, has_keypoints):
        xs, ys = values[::2], values[1::2]
        return str(int(index)), min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)
    # A fifth value is a prediction's confidence.
    if len(values) > 5 and not has_keypoints:
        raise ValueError(line)
    centre_x, centre_y, width, height = values[:4]
    return str(int(index)), centre_x - width / 2, centre_y - height / 2, width, height


def is_polygon(values: Collection[object], has_keypoints: bool) -> bool:
    """Whether the values after a line's class are the corners of an outline or of a turned box."""
    return not has_keypoints and len(values) >= 6 and len(values) % 2 == 0
