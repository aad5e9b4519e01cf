"""How many threads to compute with, given a container's limit and the tasks beside this one."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import joblib
from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

# While this process runs a task, there is a lock file for each core, and each task holds one.
# The operating system releases the lock of a task that is killed.
_core_locks: list[FileLock] = []


def usable_cores() -> int:
    """Physical cores within the affinity mask and CPU quota; in a task, its share of them now."""
    if not _core_locks:
        return int(joblib.cpu_count(only_physical_cores=True))
    return len(_core_locks) // max(1, sum(map(_is_taken, _core_locks)))


def enough_for_all_cores() -> int:
    """How many images to give a detector at a time, so that no core stays idle for long."""
    return 16 * usable_cores()


@contextmanager
def sharing_cores(most: int | None = None) -> Iterator[None]:
    """Count as one of this machine's tasks, which share its cores, or `most` of them, equally."""
    stem = Path(tempfile.gettempdir(), f"lvad-ops-{os.getuid()}-core")
    count = min(usable_cores(), most or usable_cores())
    locks = [FileLock(f"{stem}-{n}.lock", blocking=False, thread_local=False) for n in range(count)]
    with ExitStack() as stack:
        for lock in locks:
            with suppress(Timeout):
                stack.enter_context(lock)
                break
        _core_locks[:] = locks
        stack.callback(_core_locks.clear)
        # BLAS and OpenMP size their pools by the host's cores, whatever the container's limit.
        # The variable reaches those that the task is yet to import.
        if "OMP_NUM_THREADS" not in os.environ:
            os.environ["OMP_NUM_THREADS"] = str(threads := usable_cores())
            stack.callback(os.environ.pop, "OMP_NUM_THREADS")
            stack.enter_context(threadpool_limits(threads))
        yield


def _is_taken(lock: FileLock) -> bool:
    if lock.is_locked:
        return True
    with suppress(Timeout), lock:
        return False
    return True
