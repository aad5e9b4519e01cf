"""Writes an audit's results, exports and summary, as reviewers' decisions have them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lvad_ops.progress import Progress
from lvad_ops.stages import changes
from lvad_ops.stages.apply_decisions import (
    Undecided,
    acceptance_of,
    apply_decisions,
    history_since,
    load_undecided,
)
from lvad_ops.stages.earlier_audits import EarlierAudit
from lvad_ops.stages.exports import count_clean, write_exports
from lvad_ops.stages.outcomes import WORST_FIRST, count_results
from lvad_ops.store.audit import Fit
from lvad_ops.store.checks import AUDIT_RESULTS, CHANGES, FOUND, Checks, ClassSummary
from lvad_ops.store.decisions import Decision
from lvad_ops.store.scan import Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Relation, Workspace, write_batches


def write_results(
    db: Workspace,
    store: Store,
    draft: Checks,
    audit: Undecided,
    comparison: changes.Comparison,
    history: Sequence[Decision],
) -> Checks:
    """Commit `draft`, once the parts of its summary that depend on decisions are filled in."""
    Progress("Writing the results")
    acceptance, drift = acceptance_of(store, draft, history), draft.summary.drift
    decided = apply_decisions(
        db, audit, history, bool(drift and drift.fails_gate and not acceptance)
    )
    if drift and decided.withdrawn and not drift.large:
        drift = drift.model_copy(update={"large": True, "unsettled": True})
        decided = apply_decisions(db, audit, history, drift_is_refused=not acceptance)
    changed, counts_of_changes = changes.list_changes(db, comparison, decided.findings)
    summary = {
        **count_results(db, decided.results),
        **count_clean(db, decided.results),
        **_count_decided(db, decided.results),
        "classes": _classes(db, decided.results, store.step(draft.fit, Fit)),
        "changes": counts_of_changes,
        "drift": drift,
        "acceptance": acceptance,
    }
    step = draft.model_copy(
        update={
            "summary": draft.summary.model_copy(update=summary),
            "ignored": tuple(audit.ignored),
            "decisions": len(history),
        }
    )
    write_exports(db, decided, store.step(step.scan, Scan), store.folder, step.location)
    for path, schema, table, query in (
        (step.results, AUDIT_RESULTS, decided.results, WORST_FIRST),
        (step.found, FOUND, decided.found, "FROM results ORDER BY path, issue"),
        (step.changes, CHANGES, changed, "FROM results ORDER BY change, path, issue"),
    ):
        write_batches(store.folder, path, schema, db.batches(query, results=table))
    return store.commit(step)


def revise_results(store: Store, checks: Checks) -> Checks:
    """Write an audit's results again, with the decisions made since. No check is repeated."""
    draft = checks.model_copy(
        update={
            "location": store.new_step(checks.run_location, Checks),
            "revises": checks.revises or checks.location,
        }
    )
    changed = checks.summary.changes
    since = store.step(changed.since, Checks) if changed else None
    with Workspace() as db:
        audit = load_undecided(db, store, checks)
        comparison = changes.compare(
            db, audit.files, EarlierAudit(db, store, since) if since else None
        )
        audit = replace(audit, known_findings=comparison.findings)
        return write_results(db, store, draft, audit, comparison, history_since(store, checks))


def current_checks(store: Store, checks: Checks) -> Checks:
    """These checks, or their last revision if there is one."""
    latest = store.latest(checks.run_location, Checks)
    return latest if latest and latest.revises == (checks.revises or checks.location) else checks


def _count_decided(db: Workspace, results: Relation) -> dict[str, Any]:
    (counts,) = db.rows(
        "SELECT removed: count(*) FILTER (decision = 'remove'), drifted: count(*) FILTER (drifted) "
        "FROM results",
        results=results,
    )
    issues = db.rows(
        "SELECT issue: issues[1], files: count(*) FROM results WHERE drifted AND flagged "
        "GROUP BY issue ORDER BY files DESC, issue",
        results=results,
    )
    return {**counts, "drifted_issues": {row["issue"]: row["files"] for row in issues}}


def _classes(db: Workspace, results: Relation, fit: Fit) -> list[ClassSummary]:
    judged = {fitted.label for fitted in fit.classes if not fitted.too_small}
    rows = db.rows(
        "SELECT label, count(*) AS images, count(*) FILTER (flagged) AS flagged FROM results "
        "WHERE status = 'ok' GROUP BY label ORDER BY label",
        results=results,
    )
    return [ClassSummary(**row, too_small=row["label"] not in judged) for row in rows]
