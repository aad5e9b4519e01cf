"""Counts append-only records that are numbered from 1, and detects missing ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from lvad_ops.storage.records import DamagedRecord


def count_without_gaps(
    numbers: Callable[[], Iterable[int]], locate: Callable[[int], str], at_least: int = 0
) -> int:
    """Return the number of records, or raise `DamagedRecord` if one is missing.

    Ignoring a gap could silently undo a decision or a promotion. `numbers` lists the records that
    exist, `locate` gives a record's path, and `at_least` is a number known to have been written.
    """
    # A listing that runs beside a writer may miss a record and yet see the next, so ask twice.
    for _ in range(2):
        present = set(numbers())
        missing = sorted(set(range(1, max([at_least, *present]) + 1)) - present)
        if not missing:
            return len(present)
    others = f", and {len(missing) - 1:,} more of its kind are" if missing[1:] else ""
    raise DamagedRecord(
        f"The record {locate(missing[0])} is missing{others}, as after a partial restore. "
        "Restore it from a backup."
    )
