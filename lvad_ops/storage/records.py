"""The JSON records of runs and steps. A step's record is written last, and commits the step."""

from __future__ import annotations

import json
from datetime import datetime
from typing import ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from lvad_ops.errors import InputError

FORMAT = 1

Pipeline = Literal["audit", "retrain", "inspect"]


class DamagedRecord(InputError):
    """A stored record is missing, or cannot be parsed."""


class Record(BaseModel):
    """The base class of the store's immutable JSON documents, each of which names its format."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def from_bytes(cls, data: bytes, where: str) -> Self:
        """Parse a record, refusing a damaged one or a newer format. Errors name it as `where`."""
        try:
            found = int(json.loads(data)["format"])
        except (ValueError, LookupError, TypeError) as error:
            raise DamagedRecord(f"{where} is damaged: it names no store format.") from error
        if found > FORMAT:
            raise InputError(
                f"{where} has store format {found}, and this lvad-ops reads up to {FORMAT}. "
                "Upgrade lvad-ops."
            )
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            field = ".".join(map(str, error.errors()[0]["loc"]))
            raise DamagedRecord(
                f"{where} is not a record of this format: see its {field}."
            ) from error


class Origin(BaseModel):
    """The Airflow run that did the work. Access to its results is decided by this DAG.

    A run from Python or the command line names the DAG that would do the same work.
    """

    dag_id: str
    run_id: str
    in_airflow: bool = True


class Run(Record):
    """The record of one execution of a pipeline. Its steps are stored under `location`."""

    name: str
    pipeline: Pipeline
    origin: Origin
    started: datetime
    location: str


def run_location_of(path: str) -> str:
    """Return the folder of the run that contains `path`, which is a step or one of its files."""
    return "/".join(path.split("/")[:4])


class Step(Record):
    """The base class of the records of finished steps. Each is stored as `manifest.json`."""

    kind: ClassVar[str]

    # The step's own folder, relative to the store: <run>/<kind>/<attempt>.
    location: str

    @property
    def run_location(self) -> str:
        return run_location_of(self.location)

    @property
    def attempt(self) -> str:
        return self.location.rpartition("/")[2]

    def file(self, name: str) -> str:
        """Return the path in the store of this step's file called `name`."""
        return f"{self.location}/{name}"


class Stop(Step):
    """The reason why a task failed or was skipped. A later attempt may still have succeeded."""

    kind = "stop"

    # None for a run outside Airflow.
    task: str | None
    reason: str
    skipped: bool
