"""The records of an inspection's steps, and its cache of scores."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
from pydantic import Field

from lvad_ops.defects.records import Metrics
from lvad_ops.gates.records import ScoredCounts
from lvad_ops.scans.records import RESULTS
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.migration import FORMER_HEATMAPS, HEATMAPS
from lvad_ops.storage.parts import COMMON_FIELDS, PartCache
from lvad_ops.storage.records import Step

_BOX = pa.struct(dict.fromkeys(["x", "y", "width", "height", "area"], pa.int32()))
# A flagged image's boxes, the hottest first, and its mask as a one-bit PNG of the image's size.
REGIONS = pa.schema({"image_id": pa.string(), "boxes": pa.list_(_BOX), "mask": pa.binary()})
INSPECTED = pa.schema([*RESULTS, REGIONS.field("boxes"), REGIONS.field("mask")])


class ScoreCache(PartCache):
    """One model's score, preview and coarse whole-frame heatmap for each image that it has seen."""

    home, former_home = HEATMAPS, FORMER_HEATMAPS
    images_per_part = 512
    schema = pa.schema(
        [("score", pa.float64()), *COMMON_FIELDS, ("heatmap", pa.list_(pa.list_(pa.float32())))]
    )
    catalogued = (*PartCache.catalogued, "score")


class InspectionSummary(ScoredCounts):
    """An inspection's counts."""

    # The images that went through the model in this run.
    scored: int


class Inspection(Step):
    """The record of the step that scores a batch of images with one model version."""

    kind = "inspect"

    scan: str
    version: str
    cache_key: str
    promised_rate: float
    summary: InspectionSummary
    # Sentences about the batch as a whole. They do not fail the gate.
    warnings: list[str] = Field(default_factory=list)
    # Set if the images are labelled as good or not.
    accuracy: Metrics | None = None

    @property
    def results(self) -> str:
        return self.file("results.parquet")

    @property
    def index(self) -> str:
        return self.file("index.parquet")

    def facts(self, store: Folder) -> dict[str, Any]:
        """Return the summary that XCom, asset events and `--json` give of this inspection."""
        summary = self.summary.model_dump(exclude={"issues"})
        return {
            "results": store.locate(self.results),
            "version": self.version,
            **summary,
            "warnings": self.warnings,
            "accuracy": self.accuracy
            and self.accuracy.model_dump(exclude={"pseudo_auroc", "pseudo_recall"}),
        }
