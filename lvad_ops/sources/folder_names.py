"""Infers splits and labels from folder names."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, pairwise
from typing import NamedTuple

from lvad_ops.phrases import listed
from lvad_ops.sources.archives import is_archive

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
_SEPARATED = rf"{_YEAR}[-_.]{_MONTH}(?:[-_.]{_DAY}{_TIME})?|{_DAY}[-_.]{_DAY}[-_.]{_YEAR}{_TIME}"
# For each way to write a date: the numbers of that shape, and those of them that are dates.
_DATES = [
    (re.compile(rf"(?<![^/])(?:{shape})(?![^/])"), re.compile(date))
    for shape, date in [
        (rf"\d+[-_.]\d[\d._-]*{_TIME}", _SEPARATED),
        (rf"\d{{8}}{_TIME}", rf"{_YEAR}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]){_TIME}"),
        (r"\d{4}(?:/\d\d?){1,3}", rf"{_YEAR}/{_MONTH}(?:/{_DAY}(?:/[0-2]\d)?)?"),
    ]
]
_LEAST_SHARE_OF_DATES = 0.9
# As in Hive's partitions. A folder with another key, such as dt= or camera=, is no class.
_PARTITION = re.compile(r"([A-Za-z_]\w*)=(.+)")
_MEANINGFUL_KEYS = frozenset({"label", "class", "category", "split", "subset"})


class Place(NamedTuple):
    """What a folder says of the images in it."""

    split: str | None
    label: str | None


def assign(folders: Collection[str], in_one_archive: bool = False) -> dict[str, Place]:
    """Give a split and a label to each of the folders that hold images.

    `in_one_archive` says that the source is itself an archive, whose name is not in the paths.
    """
    unwrapped = _without_archives_own_folders(folders, in_one_archive)
    names = {folder: _meaningful_names(path) for folder, path in unwrapped.items()}
    names = _without_wrappers(_without_lone_holders(_without_dates(names)))
    tops = {parts[0] for parts in names.values() if parts}
    splits = {top: split for top in tops if (split := split_named(top))}
    splits |= _splits_named_alike(tops)
    if 2 * len(splits) <= len(tops):
        # Among many classes, one such as test1/ only resembles a split.
        splits = {top: split for top, split in splits.items() if top == split}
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


def _splits_named_alike(names: Collection[str]) -> dict[str, str]:
    """Names that differ only in a split's word, as asl_train and asl_val do, are splits."""
    alike: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if (split := split_in_file_name(name)) and not split_named(name):
            alike[name.lower().replace(split, "")][name] = split
    return {
        name: split for group in alike.values() if len(group) > 1 for name, split in group.items()
    }


def split_in(folder: str, loosely: bool = False) -> str | None:
    """Return the split that any part of a folder's path names.

    Where no folder can be a class such as train_station, one word of a name is enough, `loosely`.
    """
    names = _meaningful_names(folder)
    splits = chain(map(split_named, names), map(split_in_file_name, names[::-1] if loosely else []))
    return next(filter(None, splits), None)


def note_hidden_levels(places: Mapping[str, Place]) -> Iterator[str]:
    """Yield a sentence if a folder that is taken as a class may only be the data set's own."""
    inside: dict[str, set[str]] = defaultdict(set)
    for folder, (split, label) in places.items():
        below = folder.partition(f"{label}/")[2]
        if label is not None and below and (split is None or "/" in below):
            inside[label].add(below.partition("/")[0])
    all_places = set(places.values())
    for label, names in sorted(inside.items()):
        holds_splits = len(set(map(split_named, names)) - {None}) > 1
        holds_classes = all_places == {(None, label)} and any(
            not name[0].isdigit() for name in names
        )
        if holds_splits or (holds_classes and len(names) > 1):
            yield (
                f"{label}/ is taken as one class. If its folders ({listed(sorted(names), 5)}) are "
                f"the {'splits' if holds_splits else 'classes'}, give it as the source."
            )
            return


def describe(places: Iterable[tuple[str | None, str | None]]) -> str:
    """Name the layout of a data set that has these pairs of split and label."""
    has_splits, has_labels = map(any, zip((None, None), *places, strict=True))
    if has_splits:
        return "splits and classes" if has_labels else "splits"
    return "classes" if has_labels else "flat"


def _without_archives_own_folders(folders: Collection[str], in_one_archive: bool) -> dict[str, str]:
    """Packing a folder puts its name in front of every member's, where it is no class."""
    by_archive = defaultdict(list)
    for folder in folders:
        parts = folder.split("/")
        depth = next((n for n, part in enumerate(parts, 1) if is_archive(part)), 0)
        if depth or in_one_archive:
            by_archive[*parts[:depth]].append((folder, [part for part in parts[depth:] if part]))
    paths = {folder: folder for folder in folders}
    for archive, members in by_archive.items():
        tops = {parts[0] for _, parts in members if parts}
        if len(tops) == 1 and not split_named(*tops) and any(parts[1:] for _, parts in members):
            paths |= {folder: "/".join([*archive, *parts[1:]]) for folder, parts in members}
    return paths


def _meaningful_names(folder: str) -> list[str]:
    """Return the names in a path that may be splits or classes. An archive's may be a split."""
    names: list[str] = []
    for before, part in pairwise(["", *folder.split("/")]):
        name = part
        if is_archive(part):
            name = split_in_file_name(part) or ""
        elif partition := _PARTITION.fullmatch(part):
            name = partition[2] if partition[1].lower() in _MEANINGFUL_KEYS else ""
        # Both train/train-00.tar and train.zip/train name their split twice.
        repeats_split = (
            (is_archive(part) or is_archive(before))
            and split_named(name)
            and any(map(split_named, names))
        )
        if name and not (repeats_split or name.lower() in _HOLDERS):
            names.append(name)
    return names


def _without_dates(names: dict[str, list[str]]) -> dict[str, list[str]]:
    """Among other numbers of its shape, such as article numbers, one only looks like a date."""
    paths = {folder: "/".join(parts) for folder, parts in names.items()}
    for shape, date in _DATES:
        numbers = {found for path in paths.values() for found in shape.findall(path)}
        dates = set(filter(date.fullmatch, numbers))
        if dates and len(dates) >= _LEAST_SHARE_OF_DATES * len(numbers):
            dropping = re.compile(rf"(?<![^/])(?:{date.pattern})(?![^/])")
            paths = {folder: dropping.sub("", path) for folder, path in paths.items()}
    return {folder: [name for name in path.split("/") if name] for folder, path in paths.items()}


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


def _without_wrappers(names: dict[str, list[str]]) -> dict[str, list[str]]:
    """Drop a folder that holds everything, if it holds splits."""
    tops = {parts[0] for parts in names.values() if parts}
    inside = {split_named(parts[1]) for parts in names.values() if parts[1:]} - {None}
    if len(tops) == 1 and len(inside) > 1 and not split_named(*tops):
        return {folder: parts[1:] for folder, parts in names.items()}
    return names
