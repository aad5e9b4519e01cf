"""The counts that a gate judges, and its verdict."""

from __future__ import annotations

from datetime import datetime

from pydantic import BaseModel

from lvad_ops.settings import GateSettings
from lvad_ops.storage.records import Step


class Counts(BaseModel):
    """The numbers of files in a run's results, which a gate compares with its limits."""

    images: int
    unreadable: int
    skipped: int
    flagged: int
    # The number of files with each issue.
    issues: dict[str, int]


class ScoredCounts(Counts):
    """A run's counts, with the threshold that decided which images are flagged."""

    # The score above which an image is flagged.
    threshold: float


class Acceptance(BaseModel):
    """Who accepted an audit in spite of its drift or lost images, and when."""

    by: str
    at: datetime
    # The number of the decision that undoes it. The first release recorded none.
    decision: int | None = None


class Judgement(BaseModel):
    """The result of comparing a run's counts with a gate's limits."""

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
        """The reasons for failing that an acceptance would waive. It is empty once one has."""
        return [] if self.drift_acceptance else [*self.losses, *filter(None, [self.drift])]

    @property
    def breaches(self) -> list[str]:
        """A sentence for each reason why the gate fails."""
        return self.over_limits + self.waivable

    @property
    def accepted(self) -> bool:
        return not self.breaches


class Verdict(Step, Judgement):
    """The judgement that a run's gate has recorded."""

    kind = "gate"

    report: str
    # The id of the gate's Airflow task, and whether that task gave this verdict. Only the task can
    # update an asset. Accepting an audit, or undoing that, gives a verdict without the task.
    task: str | None = None
    by_task: bool = True
