"""Writes an audit's self-contained HTML report."""

from __future__ import annotations

from lvad_ops.folder import shown
from lvad_ops.progress import Progress
from lvad_ops.report import audit, pages
from lvad_ops.report.histogram import histogram
from lvad_ops.settings import GateSettings
from lvad_ops.stages.gate import breaches
from lvad_ops.store.audit import INDEX, RESULTS, Fit, Report, Scan, Scores
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace


def report(store: Store, scores: Scores, limits: GateSettings) -> Report:
    Progress("Writing the report")
    fit = store.step(scores.fit, Fit)
    step = Report(location=store.new_step(scores.run_location, Report), scores=scores.location)
    with Workspace() as db, store.folder.writing(step.page) as page:
        db.load_file("results", RESULTS, store.folder, scores.results)
        db.load_file("images", INDEX, store.folder, fit.index)
        pages.write(
            page,
            "audit.html",
            run=store.run_of(scores),
            source=shown(store.step(fit.scan, Scan).source),
            backbone=fit.backbone,
            summary=scores.summary,
            breaches=breaches(scores.summary, limits),
            results=store.folder.locate(scores.results),
            histogram=histogram(db, scores.summary.threshold),
            cards=audit.cards(db, FeatureCache(store, fit.cache_key)),
            unreadable=db.rows("FROM results WHERE status = 'unreadable' ORDER BY path"),
            skipped=audit.skipped(db),
        )
    return store.commit(step)
