"""Infers splits and labels from folder names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from lvad_ops.sources.archives import ARCHIVE_SUFFIX, is_archive

SPLIT_NAMES = frozenset(
    {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
)
# A split's folder may add these and numbers to its name, as in train2017 or test_images.
_BESIDE_A_SPLIT = frozenset({"set", "split", "data", "dataset", "images", "img", "imgs", "seg"})
_HOLDERS = frozenset({"images", "imgs", "jpegimages", "unlabelled", "unlabeled"})
# These can be classes, as photos/ is beside sketches/. They only hold files where they are alone.
_LONE_HOLDERS = frozenset({
    "data", "dataset", "files", "frames", "image", "img", "jpeg", "jpg", "photos", "pics",
    "pictures", "png", "raw", "rgb",
})  # fmt: skip
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_TIME = r"(?:[T _-][\d:._-]+Z?)?"
_DATE = re.compile(
    rf"{_YEAR}[-_.]{_MONTH}(?:[-_.]{_DAY}{_TIME})?|{_DAY}[-_.]{_DAY}[-_.]{_YEAR}{_TIME}"
)
_COMPACT_DATE = re.compile(rf"{_YEAR}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]){_TIME}")
_DATE_PATH = re.compile(rf"(?<![^/]){_YEAR}/{_MONTH}(?:/{_DAY}(?:/[0-2]\d)?)?(?![^/])")
# As in Hive's partitions. A folder with another key, such as dt= or camera=, is no class.
_PARTITION = re.compile(r"([A-Za-z_]\w*)=(.+)")
_MEANINGFUL_KEYS = frozenset({"label", "class", "category", "split", "subset"})


class Place(NamedTuple):
    """What a folder says of the images in it."""

    split: str | None
    label: str | None


def assign(folders: Collection[str], are_packed: bool = False) -> dict[str, Place]:
    """Give a split and a label to each of the folders that hold images.

    `are_packed` says that they are all inside archives.
    """
    names = _without_lone_holders(_without_dates({f: _unpacked(f) for f in folders}))
    names = _without_wrappers(names, are_packed)
    tops = {parts[0] for parts in names.values() if parts}
    splits = {top: split for top in tops if (split := split_named(top))}
    # Beside bus/ and car/, a lone train/ is a class, unless it alone is made of classes.
    nested = {tuple(parts[:2]) for parts in names.values() if parts[1:]}
    holds_classes = len(nested) > 1 and {top for top, _ in nested} == splits.keys()
    if len(set(splits.values())) < 2 and len(tops) > 1 and not holds_classes:
        splits = {}
    below = {split_named(name) for _, name in nested}
    classes_hold_splits = not splits and None not in below and len(below) > 1

    def place(top: str | None = None, second: str | None = None, *_: str) -> Place:
        if top in splits:
            return Place(splits[top], second)
        return Place(split_named(second) if second and classes_hold_splits else None, top)

    return {folder: place(*parts) for folder, parts in names.items()}


def split_named(name: str) -> str | None:
    """Return the split that a folder's whole name stands for, if it does."""
    if name.lower() in SPLIT_NAMES:
        return name
    words = [word for word in re.split(r"[\d\s_.-]+", name.lower()) if word]
    words = [word for word in words if word not in _BESIDE_A_SPLIT]
    return words[0] if len(words) == 1 and words[0] in SPLIT_NAMES else None


def split_in_file_name(name: str) -> str | None:
    """Return the split that is one word of a name, as in instances_val2017.json."""
    words = SPLIT_NAMES.intersection(re.findall(r"[a-z]+", name.lower()))
    return min(words) if len(words) == 1 else None


def split_in(folder: str) -> str | None:
    """Return the split that any part of a folder's path names, where folders are not classes."""
    return next(filter(None, map(split_named, _unpacked(folder))), None)


def describe(places: Iterable[tuple[str | None, str | None]]) -> str:
    """Name the layout of a data set that has these pairs of split and label."""
    has_splits, has_labels = map(any, zip((None, None), *places, strict=True))
    if has_splits:
        return "splits and classes" if has_labels else "splits"
    return "classes" if has_labels else "flat"


def _unpacked(folder: str) -> list[str]:
    """Return the names in a path that may be splits or classes. An archive's may be a split."""
    parts = folder.split("/")
    names: list[str] = []
    for before, part, after in zip(["", *parts], parts, [*parts[1:], None], strict=False):
        name = part
        if is_archive(part):
            name = split_in_file_name(part) or ""
        elif partition := _PARTITION.fullmatch(part):
            name = partition[2] if partition[1].lower() in _MEANINGFUL_KEYS else ""
        # An archive often holds one folder of its own name, with the classes inside.
        is_wrapper = after and is_archive(before) and part == re.sub(ARCHIVE_SUFFIX, "", before)
        # Both train/train-00.tar and train.zip/train name their split twice.
        repeats_split = (
            (is_archive(part) or is_archive(before))
            and split_named(name)
            and any(map(split_named, names))
        )
        if name and not (is_wrapper or repeats_split or name.lower() in _HOLDERS):
            names.append(name)
    return names


def _without_dates(names: dict[str, list[str]]) -> dict[str, list[str]]:
    # Among other numbers of eight digits, such as article numbers, one only looks like a date.
    numbers = {name for parts in names.values() for name in parts if re.match(r"\d{8}", name)}
    compact_dates = numbers if all(map(_COMPACT_DATE.fullmatch, numbers)) else set()
    return {
        folder: [
            name
            for name in _DATE_PATH.sub("", "/".join(parts)).split("/")
            if name and name not in compact_dates and not _DATE.fullmatch(name)
        ]
        for folder, parts in names.items()
    }


def _without_lone_holders(names: dict[str, list[str]]) -> dict[str, list[str]]:
    children = defaultdict(set)
    for parts in names.values():
        for depth, name in enumerate(parts):
            children[*parts[:depth]].add(name)
    in_company = {name for group in children.values() if len(group) > 1 for name in group}

    def is_holder(parts: list[str], depth: int) -> bool:
        # Unpacking an archive into a folder of its own name gives train/train/.
        if depth and parts[depth] == parts[depth - 1]:
            return len(children[*parts[:depth]]) == 1
        return parts[depth].lower() in _LONE_HOLDERS and parts[depth] not in in_company

    return {
        folder: [name for depth, name in enumerate(parts) if not is_holder(parts, depth)]
        for folder, parts in names.items()
    }


def _without_wrappers(names: dict[str, list[str]], are_packed: bool) -> dict[str, list[str]]:
    """Drop a folder that holds everything, if it holds splits or is an archive's own."""
    while len(tops := {tuple(parts[:1]) for parts in names.values()}) == 1:
        inside = {parts[1] for parts in names.values() if parts[1:]}
        holds_splits = len(set(filter(None, map(split_named, inside)))) > 1
        if not inside or split_named(*tops.pop()) or not (holds_splits or are_packed):
            break
        names, are_packed = {folder: parts[1:] for folder, parts in names.items()}, False
    return names
