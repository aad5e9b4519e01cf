"""What a command asks the embedded Airflow to run, kept as a DAG file beside its arguments."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lvad_ops.folder import Folder
from lvad_ops.settings import AuditSettings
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
        from airflow.sdk import literal

        from lvad_ops.factories import audit_dag

        return audit_dag(
            literal(self.source),  # type: ignore[arg-type]
            name=self.name,
            schedule=None,
            settings=self.settings,
            # Someone is waiting, and reads are already retried inside each task.
            default_args={"retries": 0, **default_args},
        )


Job = AuditJob


def save_job(job: Job, dags: Path) -> None:
    folder, stem = Folder.at(dags), f"{job.pipeline}_{job.name}"
    folder.write(f"{stem}.json", job.to_bytes())
    folder.write(f"{stem}.py", _DAG_FILE)


def parse_job(data: bytes, where: str) -> Job:
    return AuditJob.from_bytes(data, where)


def load_job(dag_file: str) -> Job:
    arguments = Path(dag_file).with_suffix(".json")
    return parse_job(arguments.read_bytes(), str(arguments))
