"""The manifest and tables of an audit's checks."""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime
from typing import Any, Self

import pyarrow as pa
from pydantic import BaseModel, Field, computed_field

from lvad_ops.audits.checks import registry
from lvad_ops.audits.records import ClassModel
from lvad_ops.gates.records import Acceptance, Counts, ScoredCounts
from lvad_ops.methods.defaults import DRIFT_FALSE_ALARM_RATE
from lvad_ops.scans.records import BOXES, RESULTS
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Step
from lvad_ops.storage.tables import Relation, Workspace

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
        ("label_error_probability", pa.float64()),
        # How a copy differs from the original of its group.
        ("edits", pa.list_(pa.string())),
        ("arrived", pa.bool_()),
        ("novelty", pa.float64()),
        ("unfamiliar", pa.bool_()),
        # It belongs to the batch that the gate refused for drift.
        ("drifted", pa.bool_()),
        # It hints at drift, and the next audit tests it again together with later images.
        ("watched", pa.bool_()),
        # It stays out of the clean manifest and of training until its audit is accepted.
        ("held_back", pa.bool_()),
    ]
)

# A row for each box. `path` is its image's, and `box` is its own name, by which it is reviewed.
OBJECTS = pa.schema(
    [
        RESULTS.field("path"),
        ("box", pa.string()),
        *map(BOXES.field, ["number", "annotation_id", "x", "y", "width", "height"]),
        *map(AUDIT_RESULTS.field, ["label", "split", "status", "reason", "score", "flagged"]),
        *map(AUDIT_RESULTS.field, ["issues", "explanation", "suggested_label", "label_score"]),
        AUDIT_RESULTS.field("label_error_probability"),
        *map(AUDIT_RESULTS.field, ["new", "decision", "source_label", "content_id", "image_id"]),
    ]
)

CHANGES = pa.schema(dict.fromkeys(["change", "path", "previous_path", "issue"], "string"))
CLEAN = pa.schema(dict.fromkeys(["path", "label", "split", "content_id"], "string"))

_MOST_PAIRS = 20


class ClassDrift(BaseModel):
    label: str | None
    # Stands for all the classes that are new, or were too small to test on their own.
    pooled: bool
    arrivals: int
    effect: float
    # Of the new images, those that earlier audits let through because they were too few to be sure.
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
    # Slight, in a batch that has replaced the known images. Such an audit becomes no baseline, or
    # the standard would move a little each night.
    creeping: bool = False

    @property
    def fails_gate(self) -> bool:
        return self.large or self.untested > 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def detected(self) -> bool:
        return self.large or (self.p_value is not None and self.p_value < DRIFT_FALSE_ALARM_RATE)


class ClassSummary(BaseModel):
    label: str | None
    images: int
    flagged: int
    too_small: bool
    # The estimated share of its labels that are wrong. None if its labels were not checked.
    error_rate: float | None = None
    # How many of its images have each issue.
    issues: dict[str, int] = {}

    @classmethod
    def of_each_class(
        cls, db: Workspace, results: Relation, models: list[ClassModel]
    ) -> list[Self]:
        judged = {fitted.label for fitted in models if not fitted.too_small}
        rows = db.rows(
            """
            SELECT label, count(*) AS images, count(*) FILTER (flagged) AS flagged,
                   -- A reviewer's decision settles a label.
                   error_rate: avg(label_error_probability * (decision IS NULL)::INT).round(4)
            FROM results WHERE status = 'ok' GROUP BY label ORDER BY label
            """,
            results=results,
        )
        issues: dict[str | None, dict[str, int]] = defaultdict(dict)
        for row in db.rows(
            "SELECT label, issue, images: count(*) FROM results, unnest(issues) each_of(issue) "
            "WHERE status = 'ok' GROUP BY ALL ORDER BY ALL",
            results=results,
        ):
            issues[row["label"]][row["issue"]] = row["images"]
        return [
            cls(**row, too_small=row["label"] not in judged, issues=issues[row["label"]])
            for row in rows
        ]


class ConfusedPair(BaseModel):
    """How many of the images that are filed under `label` are flagged as `suggested_label`."""

    label: str
    suggested_label: str
    images: int

    @classmethod
    def most_frequent(cls, db: Workspace, results: Relation) -> list[Self]:
        rows = db.rows(
            """
            SELECT label, suggested_label, images: count(*) FROM results
            WHERE status = 'ok' AND label IS NOT NULL AND suggested_label IS NOT NULL
            GROUP BY ALL HAVING images > 1 ORDER BY images DESC, label, suggested_label LIMIT $most
            """,
            results=results,
            most=_MOST_PAIRS,
        )
        return [cls(**row) for row in rows]


class BoxSummary(BaseModel):
    """The counts of the boxes on the readable images."""

    count: int
    flagged: int
    # The number of boxes with each issue.
    issues: dict[str, int]
    # Of the flagged ones, those with a finding that the last audit did not have.
    new: int
    # Those that are too small to be judged as images.
    too_small: int
    # By reviewers. They are not among `count`.
    removed: int
    # Here, `images` counts a class's boxes.
    classes: list[ClassSummary]
    confused_pairs: list[ConfusedPair] = []


class Changes(BaseModel):
    # The checks of the audit before this one.
    since: str
    added: int = 0
    changed: int = 0
    renamed: int = 0
    removed: int = 0
    new_findings: int = 0
    resolved_findings: int = 0


class Loss(BaseModel):
    """How many of the accepted images are gone, less the new images that replace them."""

    expected: int
    missing: int
    limit: float
    large: bool
    # The classes that have lost most of their images, where the whole is within the limit.
    classes: list[str | None] = []
    # Whether a new batch has taken the place of nearly all the accepted images.
    replaced: bool = False
    # What the next audit adds to its own count, so that small losses add up.
    carried_over: int = 0
    # The size that the next audit expects of a batch that replaces this one.
    usual_batch: int = 0


class Summary(ScoredCounts):
    """An audit's counts, and how it compares with the earlier ones."""

    drift: Drift | None = None
    embedded: int
    layout: str
    from_manifest: bool
    archives: int = 0
    # The number of readable images in each split.
    splits: dict[str, int] = {}
    # Sentences on the files that were merged, left out or not understood.
    notes: list[str] = []
    boxes: BoxSummary | None = None
    # Of the boxes on the accepted images that are still there.
    lost_boxes: Loss | None = None
    has_pixels: bool = True
    bit_depth: int | None
    classes: list[ClassSummary] = []
    confused_pairs: list[ConfusedPair] = []
    # Groups of classes, of images or of boxes, that the features cannot tell apart.
    alike_classes: list[list[str]] = []
    # By reviewers. They are among the skipped.
    removed: int = 0
    clean: int = 0
    changes: Changes | None = None
    # Images with a finding that the last audit did not have. The first release did not count them.
    newly_flagged: int | None = None
    # Images with no finding that are not clean, because of drift.
    held_back: int = 0
    # Images of the batch that was refused for drift.
    drifted: int = 0
    # Of those, how many are flagged, by their first issue.
    drifted_issues: dict[str, int] = {}
    loss: Loss | None = None
    # Unreadable files that an earlier acceptance has waived.
    waived_unreadable: int = 0
    # The source of the last accepted audit, if that was another.
    previous_source: str | None = None
    # Why each issue that could not be looked for could not.
    unchecked: dict[str, str] = {}
    acceptance: Acceptance | None = None
    # The number of a decision that this audit's baseline depended on, and that has been undone.
    undone_waiver: int | None = None
    # The title of every issue that the checks can raise, in the order that they are shown.
    titles: dict[str, str] = Field(
        default_factory=lambda: registry.titles_of(registry.built_in_checks({}))
    )


class Checks(Step):
    kind = "check"

    scan: str
    fit: str
    scores: str
    summary: Summary
    # The first release recorded neither these nor how many decisions had been made.
    ignored: tuple[str, ...] | None = None
    decisions: int | None = None
    # The checks that these repeat with later decisions, after an acceptance or its undoing.
    revises: str | None = None
    # The settings of the checks that compare an image with the others.
    criteria: dict[str, dict[str, Any]] | None = None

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
    def objects(self) -> str:
        return self.file("objects.parquet")

    @property
    def found_on_boxes(self) -> str:
        return self.file("found-on-boxes.parquet")

    @property
    def clean(self) -> str:
        return self.file("clean.parquet")

    @property
    def changes(self) -> str:
        return self.file("changes.parquet")

    def facts(self, store: Folder) -> dict[str, Any]:
        """What XCom, asset events and `--json` tell of an audit."""
        counts = {*Counts.model_fields, "embedded", "removed", "clean", "changes", "drift"}
        counts |= {"held_back", "drifted", "loss", "unchecked", "splits", "notes"}
        counts |= {"confused_pairs", "alike_classes"}
        boxes = self.summary.boxes
        return {
            "results": store.locate(self.results),
            "findings": store.locate(self.findings),
            "clean_manifest": store.locate(self.clean),
            "objects": boxes and store.locate(self.objects),
            "boxes": boxes and boxes.model_dump(exclude={"classes"}),
            **self.summary.model_dump(mode="json", include=counts),
        }
