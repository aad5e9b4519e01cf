"""Runs a job in the embedded Airflow: in a process of its own, whose log goes to a file."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from lvad_ops.cli.home import Home
from lvad_ops.cli.jobs import Job
from lvad_ops.errors import LvadOpsError
from lvad_ops.progress import Update
from lvad_ops.store.records import Origin, Step

S = TypeVar("S", bound=Step)


@dataclass
class Outcome:
    home: Home
    job: Job
    log: Path
    origin: Origin | None = None
    failure: str | None = None
    skipped: bool = False

    def step(self, kind: type[S]) -> S:
        """What the run committed. If it did not get that far, raises the reason."""
        steps = self.home.store.steps(self.job.name, self.job.pipeline, kind, self.origin)
        step = next(steps, None) if self.origin else None
        if step is None:
            error = LvadOpsError(self.failure or "Airflow stopped before the run ended.")
            error.add_note(f"Log: {self.log}")
            raise error
        return step


def run_job(home: Home, job: Job, on_progress: Callable[[Update], None]) -> Outcome:
    stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%S")
    outcome = Outcome(home, job, home.logs / f"{stamp}-{job.pipeline}-{os.getpid()}.log")
    receiving, sending = os.pipe()
    # -P keeps the working folder, which may hold anything, out of the import path.
    command = [sys.executable, "-P", "-m", "lvad_ops.cli.runner", str(home.root), str(sending)]
    with outcome.log.open("wb") as log, os.fdopen(receiving) as events:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=home.environment(),
            pass_fds=[sending],
        )
        os.close(sending)
        try:
            assert process.stdin is not None
            with process.stdin:
                process.stdin.write(job.to_bytes())
            for kind, content in map(json.loads, events):
                if kind == "progress":
                    on_progress(Update(**content))
                elif kind == "failure":
                    outcome.failure = outcome.failure or content
                elif kind == "skipped":
                    outcome.skipped = True
                else:
                    outcome.origin = Origin(**content)
                    break
            if outcome.origin is None and process.wait() == -signal.SIGKILL:
                outcome.failure = "The run was killed, which usually means that memory ran out."
        finally:
            # Airflow ignores SIGTERM in a task. The store and SQLite are both safe from a kill.
            process.kill()
            process.wait()
    return outcome
