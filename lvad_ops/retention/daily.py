"""Decides which of the tasks that ask on one day prunes the store.

A day has a series of records, `<day>`, `<day>.000001` and so on. Each is created only if absent, so
of several tasks that try for the next, one wins. `<day>.done` ends the series. Every record begins
with the `keep_whole_runs` that Airflow prunes by.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from lvad_ops.errors import LvadOpsError
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import new_attempt
from lvad_ops.storage.walking import walk

# After this long, a claim's task is presumed dead. If it is not, two prunings at once are safe.
LEASE = timedelta(hours=1)
_RECORDS = "cache/pruned"
_RELEASED = "released"


@contextmanager
def claim_today(folder: Folder, keep_whole_runs: int, task: str | None) -> Iterator[bool]:
    """Yield whether the caller is to prune today. A block without an error completes the day.

    `task` is the same for each try of one task, which lets a retry resume after a kill.
    """
    today = datetime.now(UTC).date().isoformat()
    owner = hashlib.sha256((task or new_attempt()).encode()).hexdigest()[:16]

    def record(name: str, state: str) -> bool:
        # The content is unique, because `create` takes a file with equal bytes for its own write.
        content = f"{keep_whole_runs} {new_attempt()} {state}"
        return folder.create(f"{_RECORDS}/{name}", content.encode())

    number = _next_claim(folder, today, owner)
    if number is None or not record(_name(today, number), owner):
        yield False
        return
    try:
        yield True
    except BaseException:
        # If the storage is what failed, the lease frees the day instead.
        with suppress(LvadOpsError, OSError):
            record(_name(today, number + 1), _RELEASED)
        raise
    record(f"{today}.done", owner)
    for name in folder.names(_RECORDS):
        if name < today:
            folder.delete(f"{_RECORDS}/{name}")


def last_keep_whole_runs(folder: Folder) -> int | None:
    """Return the `keep_whole_runs` of the last task that claimed a day, or None if none has."""
    for name in folder.names(_RECORDS)[-1:]:
        return int(folder.read(f"{_RECORDS}/{name}").split()[0])
    return None


def _next_claim(folder: Folder, day: str, owner: str) -> int | None:
    """Return the number to claim, or None if the day is done or another task is pruning."""
    records = [file for file in walk(folder, _RECORDS) if file.name.startswith(day)]
    if not records:
        return 0
    last = max(records, key=lambda file: file.name)
    if (number := last.name.partition(".")[2]) == "done":
        return None
    has_expired = datetime.now(UTC) - last.modified > LEASE
    if has_expired or folder.read(last.path).decode().endswith((owner, _RELEASED)):
        return int(number or 0) + 1
    return None


def _name(day: str, number: int) -> str:
    return f"{day}.{number:06}" if number else day
