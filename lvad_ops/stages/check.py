"""Runs every check on an audit's scores, and compares the audit with the earlier ones."""

from __future__ import annotations

from lvad_ops.folder import shown
from lvad_ops.methods.defaults import MEASURES, MIN_TO_JUDGE
from lvad_ops.methods.quality import FAULTS
from lvad_ops.progress import Progress
from lvad_ops.settings import CheckSettings
from lvad_ops.stages import changes, loss
from lvad_ops.stages.apply_decisions import Undecided, history_since
from lvad_ops.stages.checks import labels, outliers, quality
from lvad_ops.stages.drift import find_drift
from lvad_ops.stages.earlier_audits import previous_and_baseline
from lvad_ops.stages.earlier_findings import reconcile
from lvad_ops.stages.file_decisions import decisions_by_file, rejected_contents
from lvad_ops.stages.outcomes import LinedUp, join_outcomes, line_up
from lvad_ops.stages.results import write_results
from lvad_ops.store.audit import AUDIT_INDEX, RESULTS, Fit, Scores
from lvad_ops.store.checks import FOUND, Checks, Summary
from lvad_ops.store.decisions import Decisions
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Relation, Workspace


def check(store: Store, scores: Scores, settings: CheckSettings) -> Checks:
    fit = store.step(scores.fit, Fit)
    scan, run = store.step(fit.scan, Scan), store.run_of(scores)
    features = FeatureCache(store, fit.cache_key)
    with Workspace() as db:
        previous, baseline = previous_and_baseline(db, store, run)
        history = (
            history_since(store, previous.checks)
            if previous
            else Decisions(store, run.name).history()
        )
        db.load_file("files", FILES, store.folder, scan.files)
        db.load_file("images", AUDIT_INDEX, store.folder, fit.index)
        db.load_file("scored", RESULTS, store.folder, scores.results)
        files, images, scored = map(db.named, ("files", "images", "scored"))
        join_outcomes(db)
        classes = line_up(db)
        found = _find_issues(db, features, classes)

        present = _present(db, scored, images, decisions_by_file(db, files, history))
        rejected = rejected_contents(db, history)
        test = find_drift(db, features, present, rejected, baseline, previous, settings.max_drift)
        found = reconcile(db, found, present, scores, test, baseline, previous)
        comparison = changes.compare(db, files, previous)
        audit = Undecided(
            files=files,
            judged=_judged(db, scored, files, present, db.named("label_scores"), test.new_images),
            found=db.table(
                "FROM found WHERE issue NOT IN $ignored::VARCHAR[]",
                found=found,
                ignored=list(settings.ignore),
            ),
            known_findings=comparison.findings,
            ignored=settings.ignore,
        )
        other_source = baseline and baseline.scan.given != scan.given
        summary = Summary(
            **scores.counts.model_dump(exclude={"drift"}),
            drift=test.summary,
            loss=baseline
            and loss.find_loss(db, scan, present, rejected, baseline, settings.max_lost_share),
            waived_unreadable=loss.waived_unreadable(scores.counts.unreadable, baseline),
            previous_source=shown(baseline.scan.given) if baseline and other_source else None,
            unchecked=_unchecked(db, scored, classes, settings),
            embedded=fit.embedded,
            layout=scan.layout,
            from_manifest=scan.manifest is not None,
            bit_depth=scan.bit_depth,
            threshold=scores.threshold,
        )
        draft = Checks(
            location=store.new_step(run.location, Checks),
            scan=scan.location,
            fit=fit.location,
            scores=scores.location,
            summary=summary,
        )
        return write_results(db, store, draft, audit, comparison, history)


def _find_issues(db: Workspace, features: FeatureCache, classes: list[LinedUp]) -> Relation:
    Progress("Checking images")
    finders = (outliers.find, quality.find, lambda db: labels.find(db, features, classes))
    return db.from_rows(FOUND, (finding for find in finders for finding in find(db)))


def _present(db: Workspace, scored: Relation, images: Relation, decided: Relation) -> Relation:
    """The readable files that no reviewer has removed, with their places in the feature cache."""
    return db.table(
        f"""
        SELECT path, content_id, label, image_id, copy_group, part, "row", {", ".join(MEASURES)},
               accepted: d.accepted IS true, withdrawn: d.withdrawn IS true,
               vouched: (d.cleared OR (d.accepted AND NOT d.withdrawn)) IS true
        FROM scored JOIN images USING (image_id) LEFT JOIN decided d USING (path)
        WHERE status = 'ok' AND removal IS NULL
        """,
        scored=scored,
        images=images,
        decided=decided,
    )


def _judged(
    db: Workspace,
    scored: Relation,
    files: Relation,
    present: Relation,
    label_scores: Relation,
    new_images: Relation,
) -> Relation:
    return db.table(
        """
        WITH grouped AS (
            SELECT path, copy_group FROM present
            QUALIFY count(*) OVER (PARTITION BY copy_group) > 1
        )
        SELECT s.* EXCLUDE (duplicate_group), duplicate_group: copy_group[:16], source_label,
               label_score, arrived: arrived IS true, novelty, unfamiliar,
               drifted: drifted IS true, watched: watched IS true
        FROM scored s JOIN files USING (path) LEFT JOIN grouped USING (path)
        LEFT JOIN label_scores USING (path) LEFT JOIN new_images USING (path)
        """,
        scored=scored,
        files=files,
        present=present,
        label_scores=label_scores,
        new_images=new_images,
    )


def _unchecked(
    db: Workspace, scored: Relation, classes: list[LinedUp], settings: CheckSettings
) -> dict[str, str]:
    """Why each issue that could not be looked for in any image could not."""
    judged = [group for group in classes if group.distinct >= MIN_TO_JUDGE]
    reasons: dict[str, str] = dict.fromkeys(settings.ignore, "it is ignored")
    if db.value("SELECT count(DISTINCT split) FROM scored WHERE status = 'ok'", scored=scored) < 2:
        reasons["leak"] = "the data has no two splits, such as train/ and test/"
    if not judged:
        reasons["outlier"] = f"no class has {MIN_TO_JUDGE} distinct images"
    if sum(group.label is not None for group in judged) < 2:
        reasons["label"] = f"no two classes have {MIN_TO_JUDGE} distinct images each"
    if sum(group.distinct for group in classes) < MIN_TO_JUDGE:
        reasons |= dict.fromkeys(FAULTS, f"the data has fewer than {MIN_TO_JUDGE} distinct images")
    return reasons
