"""The manifest and tables of an audit's checks."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from lvad_ops.folder import Folder
from lvad_ops.store.audit import RESULTS, Counts
from lvad_ops.store.records import Step

# What every check yields: a row for each issue of each file.
FOUND = pa.schema(
    {
        "path": pa.string(),
        "issue": pa.string(),
        "reason": pa.string(),
        # Higher is worse, within one issue.
        "strength": pa.float64(),
        "suggested_label": pa.string(),
        "duplicate_of": pa.string(),
        "new": pa.bool_(),
    }
)

# Those of FOUND that no decision has settled.
FINDINGS = pa.schema([*FOUND, *map(RESULTS.field, ["label", "split", "content_id"])])

AUDIT_RESULTS = pa.schema(
    [
        *RESULTS,
        ("explanation", pa.string()),
        ("new", pa.bool_()),
        ("decision", pa.string()),
        ("source_label", pa.string()),
        ("label_score", pa.float64()),
        ("arrived", pa.bool_()),
        ("novelty", pa.float64()),
        ("unfamiliar", pa.bool_()),
    ]
)

CHANGES = pa.schema(dict.fromkeys(["change", "path", "previous_path", "issue"], "string"))
CLEAN = pa.schema(dict.fromkeys(["path", "label", "split", "content_id"], "string"))


class ClassSummary(BaseModel):
    label: str | None
    images: int
    flagged: int
    too_small: bool


class Changes(BaseModel):
    # The checks of the audit before this one.
    since: str
    added: int = 0
    changed: int = 0
    renamed: int = 0
    removed: int = 0
    new_findings: int = 0
    resolved_findings: int = 0


class Summary(Counts):
    embedded: int
    layout: str
    from_manifest: bool
    bit_depth: int | None
    threshold: float
    classes: list[ClassSummary]
    # By reviewers. They are among the skipped.
    removed: int
    clean: int
    changes: Changes | None


class Checks(Step):
    kind = "check"

    scan: str
    fit: str
    scores: str
    summary: Summary

    @property
    def results(self) -> str:
        return self.file("results.parquet")

    @property
    def found(self) -> str:
        return self.file("found.parquet")

    @property
    def findings(self) -> str:
        return self.file("findings.parquet")

    @property
    def clean(self) -> str:
        return self.file("clean.parquet")

    @property
    def changes(self) -> str:
        return self.file("changes.parquet")

    def facts(self, store: Folder) -> dict[str, Any]:
        """What XCom, asset events and `--json` tell of an audit."""
        counts = {*Counts.model_fields, "embedded", "removed", "clean", "changes"}
        return {
            "results": store.locate(self.results),
            "findings": store.locate(self.findings),
            "clean_manifest": store.locate(self.clean),
            **self.summary.model_dump(mode="json", include=counts),
        }
