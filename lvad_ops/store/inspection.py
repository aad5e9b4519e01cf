"""The manifests of an inspection's steps, and its cache of scores."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from lvad_ops.folder import Folder
from lvad_ops.store.audit import Counts
from lvad_ops.store.parts import COMMON_FIELDS, PartCache
from lvad_ops.store.records import Step
from lvad_ops.store.store import Store


class ScoreCache(PartCache):
    """What one model made of each image. A heatmap is a coarse grid over the whole frame."""

    schema = pa.schema(
        [*COMMON_FIELDS, ("score", pa.float64()), ("heatmap", pa.list_(pa.list_(pa.float32())))]
    )
    catalogued = (*PartCache.catalogued, "score")

    def __init__(self, store: Store, key: str) -> None:
        super().__init__(store, f"cache/inspections/{key}")


class InspectionSummary(Counts):
    scored: int
    threshold: float


class Inspection(Step):
    kind = "inspect"

    scan: str
    version: str
    cache_key: str
    promised_rate: float
    summary: InspectionSummary

    @property
    def results(self) -> str:
        return self.file("results.parquet")

    @property
    def index(self) -> str:
        return self.file("index.parquet")

    def facts(self, store: Folder) -> dict[str, Any]:
        """What XCom, asset events and `--json` tell of an inspection."""
        summary = self.summary.model_dump(exclude={"drift", "issues"})
        return {"results": store.locate(self.results), "version": self.version, **summary}
