"""The source and settings that each name last ran with.

`train` obeys the limits of a name's audit job, and `lvad-ops up` makes a DAG of each job.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Literal

from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Record


class AuditJob(Record):
    pipeline: Literal["audit"] = "audit"
    name: str
    source: str
    settings: AuditSettings


class RetrainJob(Record):
    pipeline: Literal["retrain"] = "retrain"
    name: str
    validation: str | None = None
    defects: str | None = None
    settings: RetrainSettings


class InspectJob(Record):
    pipeline: Literal["inspect"] = "inspect"
    name: str
    source: str
    settings: InspectSettings


Job = AuditJob | RetrainJob | InspectJob
_JOBS: dict[str, type[Job]] = {"audit": AuditJob, "retrain": RetrainJob, "inspect": InspectJob}


def save_job(job: Job, folder: Path) -> None:
    Folder.at(folder).write(f"{job.pipeline}_{job.name}.json", job.to_bytes())


def load_job(file: Path) -> Job:
    data = file.read_bytes()
    return _JOBS[json.loads(data)["pipeline"]].from_bytes(data, str(file))


def saved_audit_settings(folder: Path, name: str) -> AuditSettings | None:
    saved = folder / f"audit_{name}.json"
    return AuditJob.from_bytes(saved.read_bytes(), str(saved)).settings if saved.exists() else None
