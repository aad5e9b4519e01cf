"""Writes the self-contained HTML reports."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lvad_ops.folder import shown
from lvad_ops.progress import Progress
from lvad_ops.report import audit, inspection, pages, results
from lvad_ops.report.histogram import histogram
from lvad_ops.settings import GateSettings
from lvad_ops.stages.gate import breaches
from lvad_ops.store.audit import INDEX, RESULTS, Fit, Report, Scan, Scores
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.inspection import Inspection, ScoreCache
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace


def report(store: Store, scores: Scores, limits: GateSettings) -> Report:
    fit = store.step(scores.fit, Fit)

    def own_values(db: Workspace) -> dict[str, Any]:
        return {
            "backbone": fit.backbone,
            "cards": audit.cards(db, FeatureCache(store, fit.cache_key)),
        }

    return _write(store, "audit.html", scores, fit, limits, own_values)


def inspection_report(store: Store, step: Inspection, limits: GateSettings) -> Report:
    def own_values(db: Workspace) -> dict[str, Any]:
        return {"step": step, "cards": inspection.cards(db, ScoreCache(store, step.cache_key))}

    return _write(store, "inspection.html", step, step, limits, own_values)


def _write(
    store: Store,
    template: str,
    scores: Scores | Inspection,
    indexed: Fit | Inspection,
    limits: GateSettings,
    own_values: Callable[[Workspace], dict[str, Any]],
) -> Report:
    Progress("Writing the report")
    location = store.new_step(scores.run_location, Report)
    step = Report(location=location, scores=scores.location, counts=scores.summary)
    with Workspace() as db, store.folder.writing(step.page) as page:
        db.load_file("results", RESULTS, store.folder, scores.results)
        db.load_file("images", INDEX, store.folder, indexed.index)
        pages.write(
            page,
            template,
            run=store.run_of(scores),
            source=shown(store.step(indexed.scan, Scan).source),
            summary=scores.summary,
            breaches=breaches(scores.summary, limits),
            results=store.folder.locate(scores.results),
            histogram=histogram(db, scores.summary.threshold),
            unreadable=db.rows("FROM results WHERE status = 'unreadable' ORDER BY path"),
            skipped=results.skipped(db),
            **own_values(db),
        )
    return store.commit(step)
