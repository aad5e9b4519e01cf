"""Records that are numbered from 1, and only ever added."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from lvad_ops.storage.records import DamagedRecord


def count_without_gaps(
    numbers: Callable[[], Iterable[int]], locate: Callable[[int], str], at_least: int = 0
) -> int:
    """How many records there are. A missing one is an error, as it would change what stands.

    `numbers` lists those that exist, and `locate` says where a record belongs.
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
