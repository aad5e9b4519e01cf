"""The results on an audit's boxes, as reviewers' decisions have them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lvad_ops.audits.boxes.items import read_boxes
from lvad_ops.audits.records import Fit
from lvad_ops.audits.review.apply_decisions import Undecided, apply_decisions, history_since
from lvad_ops.audits.review.decisions import Decision
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import (
    AUDIT_RESULTS,
    FOUND,
    OBJECTS,
    BoxSummary,
    ClassSummary,
    ConfusedPair,
)
from lvad_ops.gates.limits import count_results
from lvad_ops.scans.boxes import TOO_SMALL
from lvad_ops.storage.tables import Relation, Workspace

# The order of the rows of the objects table.
WORST_BOX_FIRST = "flagged DESC, score DESC NULLS LAST, path, number"


@dataclass(frozen=True)
class DecidedBoxes:
    # With the schema OBJECTS.
    objects: Relation
    # With the schema FOUND, in which `path` is the box's name: all findings, and those that stand.
    found: Relation
    findings: Relation


def undecided_boxes(
    db: Workspace,
    boxes: Relation,
    scored: Relation,
    found: Relation,
    known_findings: Relation,
    issues: list[str],
    ignored: Collection[str],
) -> Undecided:
    """Arrange the scan's `boxes` and their scores as the tables that decisions are applied to."""
    judged = db.table(
        """
        SELECT path, b.content_id, b.split, b.label, b.source_label, b.image_id, s.status, s.reason,
               score, label_score, label_error_probability, drifted: false
        FROM boxes b JOIN scored s USING (path) UNION ALL BY NAME FROM all_columns
        """,
        boxes=boxes,
        scored=scored,
        all_columns=AUDIT_RESULTS.empty_table(),
    )
    return Undecided(boxes, judged, found, known_findings, issues, ignored)


def load_undecided_boxes(db: Workspace, stored: StoredAudit) -> Undecided | None:
    """Return None for an audit whose layout has no boxes."""
    if stored.scan.box_count is None:
        return None
    folder, checks = stored.store.folder, stored.checks
    found = db.read(folder, checks.found_on_boxes, FOUND)
    return undecided_boxes(
        db,
        boxes=read_boxes(db, stored.store, stored.scan),
        scored=db.table(
            "SELECT path: box, status, reason, score, label_score, label_error_probability "
            "FROM objects",
            objects=db.read(folder, checks.objects, OBJECTS),
        ),
        found=found,
        known_findings=db.table("SELECT path, issue FROM found WHERE NOT new", found=found),
        issues=list(checks.summary.titles),
        ignored=checks.ignored or (),
    )


def decide_boxes(
    db: Workspace, boxes: Undecided, history: Sequence[Decision], images: Relation
) -> DecidedBoxes:
    """Apply the decisions. A box is skipped if its image is not `ok` in the results `images`."""
    decided = apply_decisions(db, boxes, history, drift_is_refused=False)
    objects = db.table(
        """
        SELECT path: image_path, box: r.path, number, annotation_id, x, y, b.width, b.height,
               r.label, r.source_label, r.split, r.score, r.label_score, r.decision, r.content_id,
               r.image_id, r.label_error_probability,
               status: if(i.status = 'ok', r.status, 'skipped'),
               reason: if(i.status = 'ok', r.reason, 'its image was ' || i.reason),
               flagged: r.flagged AND i.status = 'ok', new: r.new AND i.status = 'ok',
               issues: if(i.status = 'ok', r.issues, []),
               explanation: if(i.status = 'ok', r.explanation, NULL),
               suggested_label: if(i.status = 'ok', r.suggested_label, NULL)
        FROM results r JOIN boxes b USING (path) JOIN images i ON i.path = image_path
        """,
        results=decided.results,
        boxes=boxes.files,
        images=images,
    )
    findings = db.table(
        "FROM findings WHERE path IN (SELECT box FROM objects WHERE flagged)",
        findings=decided.findings,
        objects=objects,
    )
    return DecidedBoxes(objects, decided.found, findings)


def boxes_now(db: Workspace, stored: StoredAudit, images: Relation) -> DecidedBoxes | None:
    """A stored audit's boxes by today's decisions, given its results `images` by the same."""
    boxes = load_undecided_boxes(db, stored)
    return decide_boxes(db, boxes, history_since(stored), images) if boxes else None


def summarise_boxes(db: Workspace, objects: Relation, issues: list[str], fit: Fit) -> BoxSummary:
    counts = count_results(db, objects, issues)
    (others,) = db.rows(
        "SELECT too_small: count(*) FILTER (reason = $too_small), new: count(*) FILTER (new), "
        "removed: count(*) FILTER (decision = 'remove') FROM objects",
        objects=objects,
        too_small=TOO_SMALL,
    )
    return BoxSummary(
        count=counts.images,
        flagged=counts.flagged,
        issues=counts.issues,
        classes=ClassSummary.of_each_class(db, objects, fit.box_classes),
        confused_pairs=ConfusedPair.most_frequent(db, objects),
        **others,
    )
