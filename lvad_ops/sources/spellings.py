"""Finds the labels that are one class, spelled in several ways."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from lvad_ops.phrases import listed

_LONE_LETTER = re.compile(r"(?<![^\W\d_])[^\W\d_](?![^\W\d_])")


def merge_spellings(
    counts: Mapping[tuple[str, str | None], int], established: Collection[str], keep_apart: bool
) -> dict[str, str]:
    """Map each label to the name of its class.

    `counts` has the number of items with each label in each split. A class keeps a name that is
    `established`, and otherwise takes its commonest. With `keep_apart`, only Unicode forms merge.
    """
    totals: Counter[str] = Counter()
    tidy, groups = {}, defaultdict(set)
    for (label, split), count in counts.items():
        name = unicodedata.normalize("NFC", label) if keep_apart else tidied(label)
        tidy[label] = name
        totals[name] += count
        groups[name if keep_apart else _key(name)].add((name, split))

    chosen: dict[str, str] = {}
    for members in groups.values():
        names = {name for name, _ in members}
        side_by_side = len({split for _, split in members}) < len(members)
        # A/ beside a/, or letter_A/ beside letter_a/, hold different things.
        if not (side_by_side and len({_LONE_LETTER.sub("", name) for name in names}) == 1):
            best = min(names, key=lambda name: (name not in established, -totals[name], name))
            chosen |= dict.fromkeys(names, best)
    return {label: chosen.get(name, name) for label, name in tidy.items()}


def tidied(label: str) -> str:
    """Drop a label's outer spaces, and compose the accents that macOS spells apart."""
    return unicodedata.normalize("NFC", label.strip() or label)


def describe_merges(merged: Mapping[str, str]) -> list[str]:
    """Return a sentence on the classes that have several spellings, if any has."""
    spellings = defaultdict(list)
    for label, name in sorted(merged.items()):
        spellings[name].append(label)
    told = [" = ".join(map(_quoted, group)) for group in spellings.values() if group[1:]]
    if not told:
        return []
    return [f"Merged spellings: {listed(told)}. To keep them apart, pass --keep-spellings."]


def _key(name: str) -> str:
    """pandas writes the class 1 as 1.0 in a column that has gaps."""
    return re.sub(r"^(\d+)\.0$", r"\1", name.lower().replace("_", " "))


def _quoted(label: str) -> str:
    return f'"{label}"' + ("" if unicodedata.is_normalized("NFC", label) else " (in Unicode NFD)")
