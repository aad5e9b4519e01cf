"""The manifests and tables of an audit's steps."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from lvad_ops.folder import Folder
from lvad_ops.settings import FeatureSettings
from lvad_ops.store.records import Step

FILES = pa.schema(
    {
        "path": pa.string(),
        # The name on disk, where `path` had to escape bytes that are not UTF-8.
        "raw_path": pa.binary(),
        "fingerprint": pa.string(),
        "content_id": pa.string(),
        "depth_needed": pa.int8(),
        "status": pa.string(),
        "reason": pa.string(),
        "split": pa.string(),
        "label": pa.string(),
        # The bit depth that a deep image is shown at.
        "bit_depth": pa.int8(),
        # Names the pixels: the content, and the bit depth if that matters.
        "image_id": pa.string(),
    }
)

WORK = pa.schema(
    {
        "image_id": pa.string(),
        "content_id": pa.string(),
        "bit_depth": pa.int8(),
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


class Scan(Step):
    kind = "scan"

    source: str
    decoder: int
    layout: str
    bit_depth: int | None
    bit_depth_given: bool
    files_found: int
    files_read: int

    @property
    def files(self) -> str:
        return self.file("files.parquet")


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
        return self.location.rpartition("/")[2]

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


class ClassSummary(BaseModel):
    label: str | None
    images: int
    flagged: int
    too_small: bool


class Counts(BaseModel):
    images: int
    unreadable: int
    skipped: int
    flagged: int


class Summary(Counts):
    embedded: int
    layout: str
    bit_depth: int | None
    threshold: float
    classes: list[ClassSummary]


class Scores(Step):
    kind = "score"

    fit: str
    summary: Summary

    @property
    def results(self) -> str:
        return self.file("results.parquet")

    def facts(self, store: Folder) -> dict[str, Any]:
        """What XCom, asset events and `--json` tell of an audit."""
        counts = {"images", "unreadable", "skipped", "flagged", "embedded"}
        return {"results": store.locate(self.results), **self.summary.model_dump(include=counts)}


class Report(Step):
    kind = "report"

    # The step that wrote the results: an audit's scoring, or an inspection.
    scores: str
    counts: Counts

    @property
    def page(self) -> str:
        return self.file("report.html")


class Verdict(Step):
    kind = "gate"

    report: str
    # One sentence for each limit that was passed.
    breaches: list[str]

    @property
    def accepted(self) -> bool:
        return not self.breaches
