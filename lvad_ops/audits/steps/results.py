"""Writes an audit's results, exports and summary, as reviewers' decisions have them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lvad_ops.audits.boxes.results import (
    WORST_BOX_FIRST,
    decide_boxes,
    load_undecided_boxes,
    summarise_boxes,
)
from lvad_ops.audits.exports.tables import count_clean, write_tables
from lvad_ops.audits.history import changes
from lvad_ops.audits.history.earlier_audits import EarlierAudit
from lvad_ops.audits.review.apply_decisions import (
    Undecided,
    apply_decisions,
    history_since,
    load_undecided,
)
from lvad_ops.audits.review.decisions import Decision
from lvad_ops.audits.review.waivers import standing_of
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import (
    AUDIT_RESULTS,
    CHANGES,
    FOUND,
    OBJECTS,
    Checks,
    ClassSummary,
    ConfusedPair,
)
from lvad_ops.gates.limits import count_results
from lvad_ops.progress import Progress
from lvad_ops.scans.records import WORST_FIRST
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace


def write_results(
    db: Workspace,
    draft: StoredAudit,
    audit: Undecided,
    boxes: Undecided | None,
    comparison: changes.Comparison,
    history: Sequence[Decision],
) -> Checks:
    """Commit the checks of `draft`, with the parts of their summary that depend on decisions."""
    Progress("Writing the results")
    acceptance, undone = standing_of(draft, history)
    drift = draft.checks.summary.drift
    is_refused = bool(drift and drift.fails_gate and not acceptance)
    decided = apply_decisions(db, audit, history, is_refused)
    if drift and decided.withdrawn and not drift.large:
        drift = drift.model_copy(update={"large": True, "unsettled": True})
        decided = apply_decisions(db, audit, history, drift_is_refused=not acceptance)
    changed, counts_of_changes = changes.list_changes(db, comparison, decided.findings)
    on_boxes = boxes and decide_boxes(db, boxes, history, decided.results)
    summary = {
        **dict(count_results(db, decided.results, audit.issues)),
        **count_clean(db, decided.results),
        **_count_decided(db, decided.results),
        "classes": ClassSummary.of_each_class(db, decided.results, draft.fit.classes),
        "confused_pairs": ConfusedPair.most_frequent(db, decided.results),
        "boxes": on_boxes and summarise_boxes(db, on_boxes.objects, audit.issues, draft.fit),
        "changes": counts_of_changes,
        "drift": drift,
        "acceptance": acceptance,
        "undone_waiver": undone,
    }
    step = draft.checks.model_copy(
        update={
            "summary": draft.checks.summary.model_copy(update=summary),
            "ignored": tuple(audit.ignored),
            "decisions": len(history),
        }
    )
    folder = draft.store.folder
    write_tables(db, draft, decided, folder, step.location)
    db.write(folder, step.results, AUDIT_RESULTS, decided.results, WORST_FIRST)
    db.write(folder, step.found, FOUND, decided.found, "path, issue")
    db.write(folder, step.changes, CHANGES, changed, "change, path, issue")
    if on_boxes:
        db.write(folder, step.objects, OBJECTS, on_boxes.objects, WORST_BOX_FIRST)
        db.write(folder, step.found_on_boxes, FOUND, on_boxes.found, "path, issue")
    return draft.store.commit(step)


def revise_results(stored: StoredAudit) -> Checks:
    """Write an audit's results again, with the decisions made since. No check is repeated."""
    store, checks = stored.store, stored.checks
    location = store.new_step(checks.run_location, Checks)
    draft = checks.model_copy(
        update={"location": location, "revises": checks.revises or checks.location}
    )
    with Workspace() as db:
        changed = checks.summary.changes
        previous = EarlierAudit(store, store.step(changed.since, Checks), db) if changed else None
        audit = load_undecided(db, stored)
        comparison = changes.compare(db, audit.files, previous)
        audit = replace(audit, known_findings=comparison.findings)
        boxes = load_undecided_boxes(db, stored)
        return write_results(
            db, StoredAudit(store, draft), audit, boxes, comparison, history_since(stored)
        )


def current_checks(store: Store, checks: Checks) -> Checks:
    """These checks, or their last revision if there is one."""
    latest = store.latest(checks.run_location, Checks)
    return latest if latest and latest.revises == (checks.revises or checks.location) else checks


def _count_decided(db: Workspace, results: Relation) -> dict[str, Any]:
    (counts,) = db.rows(
        "SELECT removed: count(*) FILTER (decision = 'remove'), "
        "drifted: count(*) FILTER (drifted), "
        "newly_flagged: count(*) FILTER (new) FROM results",
        results=results,
    )
    issues = db.rows(
        "SELECT issue: issues[1], files: count(*) FROM results WHERE drifted AND flagged "
        "GROUP BY issue ORDER BY files DESC, issue",
        results=results,
    )
    splits = db.rows(
        "SELECT split, images: count(*) FROM results WHERE status = 'ok' AND split IS NOT NULL "
        "GROUP BY split ORDER BY images DESC, split",
        results=results,
    )
    return {
        **counts,
        "drifted_issues": {row["issue"]: row["files"] for row in issues},
        "splits": {row["split"]: row["images"] for row in splits},
    }
