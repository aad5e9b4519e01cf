"""The counts that a gate judges, and its verdict."""

from __future__ import annotations

from datetime import datetime

from pydantic import BaseModel

from lvad_ops.settings import GateSettings
from lvad_ops.storage.records import Step


class Counts(BaseModel):
    """What a gate judges."""

    images: int
    unreadable: int
    skipped: int
    flagged: int
    # Files with each issue.
    issues: dict[str, int]


class ScoredCounts(Counts):
    # The score above which an image is flagged.
    threshold: float


class Acceptance(BaseModel):
    by: str
    at: datetime
    # The number of the decision that undoes it. The first release recorded none.
    decision: int | None = None


class Judgement(BaseModel):
    """What a gate makes of a run's counts."""

    # The first release did not record these.
    limits: GateSettings | None = None
    # A sentence for each of those limits that was exceeded. Accepting does not waive them.
    over_limits: list[str]
    # Sentences on drift and on lost or unreadable images, which an acceptance waives.
    drift: str | None = None
    losses: list[str] = []
    drift_acceptance: Acceptance | None = None

    @property
    def waivable(self) -> list[str]:
        """The reasons for failing that an acceptance would waive, and none has."""
        return [] if self.drift_acceptance else [*self.losses, *filter(None, [self.drift])]

    @property
    def breaches(self) -> list[str]:
        return self.over_limits + self.waivable

    @property
    def accepted(self) -> bool:
        return not self.breaches


class Verdict(Step, Judgement):
    """The judgement that a run's gate has recorded."""

    kind = "gate"

    report: str
    # The Airflow task that is the gate, and whether that task, which alone can update an asset,
    # gave this verdict. Accepting and undoing give one without it.
    task: str | None = None
    by_task: bool = True
