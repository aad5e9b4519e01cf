"""What a command asks the embedded Airflow to run, kept as a DAG file beside its arguments."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import lvad_ops
from lvad_ops.folder import Folder
from lvad_ops.settings import AuditSettings, InspectSettings, RetrainSettings
from lvad_ops.store.records import Record

if TYPE_CHECKING:
    from airflow.sdk import DAG

# The same for every job, so that no user's text ever becomes code.
_DAG_FILE = b'''"""An Airflow DAG of the lvad-ops command. The .json file has its arguments."""

from lvad_ops.cli.jobs import load_job

dag = load_job(__file__).dag()
'''


class AuditJob(Record):
    pipeline: Literal["audit"] = "audit"
    name: str
    source: str
    settings: AuditSettings

    def dag(self, **default_args: Any) -> DAG:
        return lvad_ops.audit_dag(_verbatim(self.source), **_common(self, default_args))


class RetrainJob(Record):
    pipeline: Literal["retrain"] = "retrain"
    name: str
    validation: str | None = None
    settings: RetrainSettings

    def dag(self, **default_args: Any) -> DAG:
        validation = self.validation and _verbatim(self.validation)
        return lvad_ops.retrain_dag(validation=validation, **_common(self, default_args))


class InspectJob(Record):
    pipeline: Literal["inspect"] = "inspect"
    name: str
    source: str
    settings: InspectSettings

    def dag(self, **default_args: Any) -> DAG:
        return lvad_ops.inspect_dag(_verbatim(self.source), **_common(self, default_args))


Job = AuditJob | RetrainJob | InspectJob
_JOBS: dict[str, type[Job]] = {"audit": AuditJob, "retrain": RetrainJob, "inspect": InspectJob}


def _verbatim(url: str) -> Any:
    """What was typed at a command line is no Jinja template."""
    from airflow.sdk import literal

    return literal(url)


def _common(job: Job, default_args: dict[str, Any]) -> dict[str, Any]:
    # Someone is waiting, and reads are already retried inside each task.
    default_args = {"retries": 0, **default_args}
    return {
        "name": job.name,
        "settings": job.settings,
        "schedule": None,
        "default_args": default_args,
    }


def save_job(job: Job, dags: Path) -> None:
    folder, stem = Folder.at(dags), f"{job.pipeline}_{job.name}"
    folder.write(f"{stem}.json", job.to_bytes())
    folder.write(f"{stem}.py", _DAG_FILE)


@contextmanager
def saved_unless_it_fails(job: Job, dags: Path) -> Iterator[None]:
    """A job must be saved to run. If it fails, the one that it replaced comes back."""
    arguments = dags / f"{job.pipeline}_{job.name}.json"
    before = arguments.read_bytes() if arguments.exists() else None
    try:
        yield
    except BaseException:
        if before is None:
            arguments.with_suffix(".py").unlink(missing_ok=True)
            arguments.unlink(missing_ok=True)
        else:
            Folder.at(dags).write(arguments.name, before)
        raise


def parse_job(data: bytes, where: str) -> Job:
    return _JOBS[json.loads(data)["pipeline"]].from_bytes(data, where)


def load_job(dag_file: str) -> Job:
    arguments = Path(dag_file).with_suffix(".json")
    return parse_job(arguments.read_bytes(), str(arguments))


def saved_audit_settings(dags: Path, name: str) -> AuditSettings | None:
    saved = dags / f"audit_{name}.json"
    return AuditJob.from_bytes(saved.read_bytes(), str(saved)).settings if saved.exists() else None
