"""Writes the self-contained HTML reports, and lays the same results out for the UI."""

from __future__ import annotations

from typing import Any

from lvad_ops.folder import shown
from lvad_ops.progress import Progress
from lvad_ops.report import audit, inspection, pages, results
from lvad_ops.report.histogram import histogram
from lvad_ops.settings import GateSettings
from lvad_ops.stages.gallery import lay_out_audit, lay_out_inspection
from lvad_ops.stages.gate import judge, unchecked_limits
from lvad_ops.stages.results import current_checks
from lvad_ops.store.audit import INDEX, NEIGHBOURS, RESULTS, Fit, Report, Scores
from lvad_ops.store.checks import AUDIT_RESULTS, CHANGES, FINDINGS, Checks
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.gallery import Gallery
from lvad_ops.store.inspection import Inspection, ScoreCache
from lvad_ops.store.scan import Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace


def report(store: Store, checks: Checks, limits: GateSettings) -> Report:
    """If the audit was accepted since its checks, their revision is reported."""
    checks = current_checks(store, checks)
    fit = store.step(checks.fit, Fit)
    with Workspace() as db:
        db.load_file("results", AUDIT_RESULTS, store.folder, checks.results)
        db.load_file("findings", FINDINGS, store.folder, checks.findings)
        db.load_file("changes", CHANGES, store.folder, checks.changes)
        db.load_file("images", INDEX, store.folder, fit.index)
        neighbours = store.step(checks.scores, Scores).neighbours
        db.load_file("neighbours", NEIGHBOURS, store.folder, neighbours)
        values = {
            "backbone": fit.backbone,
            "galleries": audit.galleries(db, FeatureCache(store, fit.cache_key)),
            "cards_per_issue": audit.CARDS_PER_ISSUE,
            "changes": audit.changes(db),
            "findings": store.folder.locate(checks.findings),
            "clean": store.folder.locate(checks.clean),
        }
        step = _write(db, store, "audit.html", checks, limits, values)
        lay_out_audit(db, Gallery(store, step))
    return store.commit(step)


def inspection_report(store: Store, step: Inspection, limits: GateSettings) -> Report:
    with Workspace() as db:
        db.load_file("results", RESULTS, store.folder, step.results)
        db.load_file("images", INDEX, store.folder, step.index)
        values = {"step": step, "cards": inspection.cards(db, ScoreCache(store, step.cache_key))}
        written = _write(db, store, "inspection.html", step, limits, values)
        lay_out_inspection(db, Gallery(store, written))
    return store.commit(written)


def _write(
    db: Workspace,
    store: Store,
    template: str,
    scores: Checks | Inspection,
    limits: GateSettings,
    own_values: dict[str, Any],
) -> Report:
    Progress("Writing the report")
    run, location = store.run_of(scores), store.new_step(scores.run_location, Report)
    step = Report(
        location=location,
        results=scores.location,
        counts=scores.summary,
        histogram=histogram(db, scores.summary.threshold),
    )
    verdict = judge(store, step, scores.summary, limits)
    with store.folder.writing(step.page) as page:
        pages.write(
            page,
            template,
            run=run,
            source=shown(store.step(scores.scan, Scan).given),
            summary=scores.summary,
            breaches=unchecked_limits(scores.summary, limits) + verdict.breaches,
            results=store.folder.locate(scores.results),
            histogram=step.histogram,
            unreadable=results.unreadable(db),
            unreadable_reasons=results.reasons(db, "unreadable"),
            skipped=results.reasons(db, "skipped"),
            **own_values,
        )
    return step
