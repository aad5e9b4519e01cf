"""Runs every check on an audit's scores, and writes its results and exports."""

from __future__ import annotations

from lvad_ops.progress import Progress
from lvad_ops.settings import CheckSettings
from lvad_ops.stages import changes, settle
from lvad_ops.stages.checks import copies, labels, outliers, quality
from lvad_ops.stages.drift import find_drift
from lvad_ops.stages.exports import write_exports
from lvad_ops.stages.outcomes import WORST_FIRST, count_results, join_outcomes, line_up
from lvad_ops.store.audit import AUDIT_INDEX, RESULTS, Fit, Scores
from lvad_ops.store.checks import AUDIT_RESULTS, CHANGES, FOUND, Checks, ClassSummary, Summary
from lvad_ops.store.decisions import Decisions
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace, write_batches


def check(store: Store, scores: Scores, settings: CheckSettings) -> Checks:
    fit = store.step(scores.fit, Fit)
    scan, run = store.step(fit.scan, Scan), store.run_of(scores)
    features, location = FeatureCache(store, fit.cache_key), store.new_step(run.location, Checks)
    with Workspace() as db:
        db.load_file("files", FILES, store.folder, scan.files)
        db.load_file("images", AUDIT_INDEX, store.folder, fit.index)
        db.load_file("scored", RESULTS, store.folder, scores.results)
        settle.load_decided(db, Decisions(store, run.name).history(scan.decisions))
        _find_issues(db, features, settings)
        drift = find_drift(db, store, run, features, settings.max_drift)
        db.run("DELETE FROM found WHERE issue IN $ignored::VARCHAR[]", ignored=settings.ignore)
        previous = changes.mark_new_findings(db, store, run)
        db.run("""
            CREATE TABLE judged AS
            SELECT s.* EXCLUDE (duplicate_group), duplicate_group: g.duplicate_group, source_label,
                   label_score, arrived: a.path IS NOT NULL, novelty, unfamiliar
            FROM scored s JOIN files USING (path) LEFT JOIN grouped g USING (path)
            LEFT JOIN label_scores USING (path) LEFT JOIN arrivals a USING (path)
        """)
        settle.apply_decisions(db)

        Progress("Writing the results")
        clean = write_exports(db, scan, store.folder, location, bool(drift and drift.large))
        summary = Summary(
            **count_results(db),
            drift=drift,
            embedded=fit.embedded,
            layout=scan.layout,
            from_manifest=scan.manifest is not None,
            bit_depth=scan.bit_depth,
            threshold=scores.threshold,
            classes=_classes(db, fit),
            removed=db.value("SELECT count(*) FROM results WHERE decision = 'remove'"),
            clean=clean,
            changes=changes.list_changes(db, previous),
        )
        step = Checks(
            location=location,
            scan=scan.location,
            fit=fit.location,
            scores=scores.location,
            summary=summary,
        )
        for path, schema, query in (
            (step.results, AUDIT_RESULTS, WORST_FIRST),
            (step.found, FOUND, "FROM found ORDER BY path, issue"),
            (step.changes, CHANGES, "FROM changes ORDER BY change, path, issue"),
        ):
            write_batches(store.folder, path, schema, db.batches(query))
    return store.commit(step)


def _find_issues(db: Workspace, features: FeatureCache, settings: CheckSettings) -> None:
    """Make the table `found`."""
    join_outcomes(db)
    classes = line_up(db)
    db.load("found", FOUND, [])
    Progress("Checking images")
    for find in (
        outliers.find,
        quality.find,
        lambda db: labels.find(db, features, classes),
        copies.find,
    ):
        db.insert_rows("found", FOUND, (f for f in find(db) if f["issue"] not in settings.ignore))


def _classes(db: Workspace, fit: Fit) -> list[ClassSummary]:
    too_small = {fitted.label: fitted.too_small for fitted in fit.classes}
    rows = db.rows(
        "SELECT label, count(*) AS images, count(*) FILTER (flagged) AS flagged FROM results "
        "WHERE status = 'ok' GROUP BY label ORDER BY label"
    )
    return [ClassSummary(**row, too_small=too_small[row["label"]]) for row in rows]
