"""The manifests and tables of an audit's steps."""

from __future__ import annotations

from datetime import datetime

import pyarrow as pa
from pydantic import BaseModel, computed_field

from lvad_ops.methods.defaults import DRIFT_FALSE_ALARM_RATE, MEASURES
from lvad_ops.settings import FeatureSettings, GateSettings
from lvad_ops.store.records import Step

MODEL_CACHE = "cache/lvad"

WORK = pa.schema(
    {
        "image_id": pa.string(),
        "content_id": pa.string(),
        "bit_depth": pa.int8(),
        "size": pa.int64(),
        # Every file with this content, so that the loss of one copy does not lose them all.
        "paths": pa.list_(pa.binary()),
    }
)

INDEX = pa.schema(
    {
        "image_id": pa.string(),
        "part": pa.string(),
        "row": pa.int32(),
        "error": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
    }
)

AUDIT_INDEX = pa.schema(
    [
        *INDEX,
        *((name, pa.float32()) for name in MEASURES),
        # The id of the largest image that this is a copy of, or else its own.
        ("copy_group", pa.string()),
    ]
)

RESULTS = pa.schema(
    {
        "path": pa.string(),
        "content_id": pa.string(),
        "label": pa.string(),
        "split": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),
        "score": pa.float64(),
        "flagged": pa.bool_(),
        "issues": pa.list_(pa.string()),
        "suggested_label": pa.string(),
        "duplicate_group": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "image_id": pa.string(),
    }
)

# For each image of each class, the positions of the nearest that scored as normal.
NEIGHBOURS = pa.schema(
    {
        "position": pa.int64(),
        "image_id": pa.string(),
        "label": pa.string(),
        "nearest": pa.list_(pa.int64()),
    }
)


class Plan(Step):
    kind = "plan"

    scan: str
    settings: FeatureSettings
    cache_key: str
    images: int
    shards: int

    @property
    def part_prefix(self) -> str:
        """What the names of the cache parts made for this plan begin with."""
        return self.attempt

    def work(self, shard: int) -> str:
        return self.file(f"shard-{shard}.parquet")


class Extraction(Step):
    kind = "extract"

    plan: str
    shard: int
    embedded: int


class ClassModel(BaseModel):
    label: str | None
    model: str
    # A digest of all that shaped it.
    inputs: str
    method: str
    fitted_on: int
    too_small: bool


class Fit(Step):
    kind = "fit"

    scan: str
    cache_key: str
    backbone: str
    embedded: int
    classes: list[ClassModel]

    @property
    def index(self) -> str:
        return self.file("index.parquet")


class ClassDrift(BaseModel):
    label: str | None
    # Stands for all the classes that are new, or were too small to test on their own.
    pooled: bool
    arrivals: int
    effect: float
    # Of the arrivals, those that earlier audits let through because they were too few to be sure.
    earlier: int = 0


class Drift(BaseModel):
    # When the last accepted audit began, and how many distinct images are new since.
    since: datetime
    arrivals: int
    limit: float
    # None if there were no new images, or too few known images to test them against.
    p_value: float | None = None
    # The share of the new images that are unlike the known ones, beyond what chance gives.
    effect: float | None = None
    large: bool = False
    # Large because a batch that was refused before is still there.
    unsettled: bool = False
    # Those in which it is large.
    classes: list[ClassDrift] = []
    # How many images of a large drift are beyond what chance gives.
    excess: float | None = None
    # New images that could not be tested, because the known ones' features are gone.
    untested: int = 0

    @property
    def fails_gate(self) -> bool:
        return self.large or self.untested > 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def detected(self) -> bool:
        return self.large or (self.p_value is not None and self.p_value < DRIFT_FALSE_ALARM_RATE)


class Counts(BaseModel):
    """What a gate judges."""

    images: int
    unreadable: int
    skipped: int
    flagged: int
    # Files with each issue.
    issues: dict[str, int]
    drift: Drift | None = None


class Scores(Step):
    kind = "score"

    fit: str
    threshold: float
    counts: Counts

    @property
    def results(self) -> str:
        return self.file("results.parquet")

    @property
    def neighbours(self) -> str:
        return self.file("neighbours.parquet")


class Bar(BaseModel):
    x: float
    height: float
    low: float
    high: float
    images: int
    over_threshold: bool


class Histogram(BaseModel):
    """Of a run's scores, from 0 to 1 on both axes."""

    bars: list[Bar]
    bar_width: float
    ticks: list[tuple[float, float]]  # x, score
    threshold: float
    threshold_x: float


class Report(Step):
    kind = "report"

    # The step that wrote them: an audit's checks, or an inspection.
    results: str
    counts: Counts
    histogram: Histogram

    @property
    def page(self) -> str:
        return self.file("report.html")


class Acceptance(BaseModel):
    by: str
    at: datetime
    # The number of the decision that undoes it. The first release recorded none.
    decision: int | None = None


class Verdict(Step):
    kind = "gate"

    report: str
    # The first release did not record these.
    limits: GateSettings | None = None
    # A sentence for each of those limits that was exceeded. Accepting does not waive them.
    over_limits: list[str]
    # Sentences on drift and on lost or unreadable images, which an acceptance waives.
    drift: str | None = None
    losses: list[str] = []
    drift_acceptance: Acceptance | None = None
    # The Airflow task that is the gate, and whether that task, which alone can update an asset,
    # gave this verdict. Accepting and undoing give one without it.
    task: str | None = None
    by_task: bool = True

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
