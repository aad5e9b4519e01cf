"""Infers splits and labels from folder names."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection
from typing import Literal

Layout = Literal["flat", "classes", "splits", "splits and classes"]
# The first and second folder in a file's path; None where the path is too short.
Folders = tuple[str | None, str | None]

SPLIT_NAMES = frozenset(
    {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
)


def assign(seen: Collection[Folders]) -> dict[Folders, tuple[str | None, str | None]]:
    """Map each pair of first and second folder names to the split and label of its images."""
    tops = {top for top, _ in seen if top is not None}
    splits = {top for top in tops if top.lower() in SPLIT_NAMES}
    # Beside `bus/` and `car/`, a lone `train/` is a class, unless it alone is made of classes.
    nested = [top for top, below in seen if below is not None]
    holds_classes = len(nested) > 1 and set(nested) == splits
    if splits != tops and len(splits) < 2 and not holds_classes:
        splits = set()
    return {
        (top, below): (top, _label(below)) if top in splits else (None, _label(top))
        for top, below in seen
    }


def describe(assigned: Collection[tuple[str | None, str | None]]) -> Layout:
    """Name the layout of a data set that has these pairs of split and label."""
    has_labels = any(label is not None for _, label in assigned)
    if any(split is not None for split, _ in assigned):
        return "splits and classes" if has_labels else "splits"
    return "classes" if has_labels else "flat"


def _label(folder: str | None) -> str | None:
    # macOS spells accents apart from their letters, which would make two classes of one.
    return None if folder is None else unicodedata.normalize("NFC", folder)
