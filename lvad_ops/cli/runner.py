"""The embedded Airflow's process: runs the job on standard input, and reports on a pipe."""

from __future__ import annotations

import gc
import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lvad_ops import progress
from lvad_ops.cli import database
from lvad_ops.cli.home import Home
from lvad_ops.cli.jobs import Job, parse_job, save_job
from lvad_ops.errors import LvadOpsError
from lvad_ops.store.records import Origin


def main(home: Home, events_fd: int) -> None:
    events = os.fdopen(events_fd, "w", buffering=1)

    def send(kind: str, content: Any) -> None:
        events.write(json.dumps([kind, content]) + "\n")

    progress.listeners.append(lambda update: send("progress", asdict(update)))
    job = parse_job(sys.stdin.buffer.read(), "The job")
    # SQLite takes one writer, and two runs would only share the same cores.
    lock = FileLock(home.command_lock)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress.Progress("Waiting for another lvad-ops command in this home")
        lock.acquire()
    progress.Progress("Starting Airflow")
    database.prepare(home)
    save_job(job, home.dags)
    send("ran", _run(job, send).model_dump())


def _run(job: Job, send: Callable[[str, Any], None]) -> Origin:
    def explain(context: Any) -> None:
        error = context.get("exception")
        for_user = [
            e for e in (error, getattr(error, "__cause__", None)) if isinstance(e, LvadOpsError)
        ]
        task = context["ti"].task_id
        send("failure", str(for_user[0]) if for_user else f"The task {task} failed: {error}")

    dag = job.dag(on_failure_callback=explain, on_skipped_callback=lambda _: send("skipped", None))
    # The scheduler of `lvad-ops up` would run the same tasks too. A new DAG starts out paused.
    database.set_paused(dag.dag_id, True)
    run = dag.test()
    database.set_paused(dag.dag_id, False)
    return Origin(dag_id=run.dag_id, run_id=run.run_id)


if __name__ == "__main__":
    # Importing Airflow and torch makes millions of lasting objects, which it would keep scanning.
    gc.set_threshold(200_000, 50, 100)
    main(Home(Path(sys.argv[1])), int(sys.argv[2]))
