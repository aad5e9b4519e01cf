"""The JSON records of runs and steps. A step's manifest is written last, and commits it."""

from __future__ import annotations

import json
from datetime import datetime
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lvad_ops.errors import InputError

FORMAT = 1

Pipeline = Literal["audit", "retrain", "inspect"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def from_bytes(cls, data: bytes, where: str) -> Self:
        if (found := json.loads(data)["format"]) > FORMAT:
            raise InputError(
                f"{where} has store format {found}, and this lvad-ops reads up to {FORMAT}. "
                "Upgrade lvad-ops."
            )
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{where} is not a record of this format: see its {field}.") from error


class Origin(BaseModel):
    """The Airflow run that did the work. Access to its results is decided by this DAG."""

    dag_id: str
    run_id: str


class Run(Record):
    name: str
    pipeline: Pipeline
    origin: Origin
    started: datetime
    location: str


class Step(Record):
    kind: ClassVar[str]

    # The step's own folder, relative to the store: <run>/<kind>/<attempt>.
    location: str

    @property
    def run_location(self) -> str:
        return self.location.rsplit("/", 2)[0]

    @property
    def attempt(self) -> str:
        return self.location.rpartition("/")[2]

    def file(self, name: str) -> str:
        return f"{self.location}/{name}"


class Stop(Step):
    """Why a task of the run failed or was skipped. A later attempt may still have finished it."""

    kind = "stop"

    task: str
    reason: str
    skipped: bool
