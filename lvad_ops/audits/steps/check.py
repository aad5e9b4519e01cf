"""Runs every check on an audit's scores, and compares the audit with the earlier ones."""

from __future__ import annotations

from functools import partial

from lvad_ops.audits.boxes.check import check_boxes
from lvad_ops.audits.boxes.items import read_boxes
from lvad_ops.audits.boxes.loss import find_lost_boxes
from lvad_ops.audits.checks.registry import titles_of
from lvad_ops.audits.checks.run import run_checks
from lvad_ops.audits.checks.view import AuditView
from lvad_ops.audits.class_index import class_index
from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.history import changes, loss
from lvad_ops.audits.history.drift import find_drift
from lvad_ops.audits.history.earlier_audits import previous_and_baseline
from lvad_ops.audits.history.earlier_findings import Criteria, reconcile
from lvad_ops.audits.records import AUDIT_INDEX, Fit, Scores
from lvad_ops.audits.review.apply_decisions import Undecided, history_since
from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.review.file_decisions import decisions_by_file, rejected_contents
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.steps.results import write_results
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import Checks, Summary
from lvad_ops.methods.defaults import MEASURES
from lvad_ops.scans.records import FILES, RESULTS, Scan
from lvad_ops.sources.source import Opener
from lvad_ops.storage.folder import Folder, shown
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace

_KEEPS_RESNET = (
    "This data set began with the features of ResNet-50 alone, and keeps them. The preset "
    "balanced is more accurate, and embeds all images again."
)


def check(
    store: Store, scores: Scores, settings: AuditSettings, open_folder: Opener = Folder.at
) -> Checks:
    """`open_folder` reaches the source, for the checks that read files."""
    fit = store.step(scores.fit, Fit)
    scan, run = store.step(fit.scan, Scan), store.run_of(scores)
    features, checks = FeatureCache(store, fit.cache_key), settings.load_checks()
    relative = {name: each for name, each in checks.items() if each.is_relative}
    criteria = Criteria(
        fit=fit,
        threshold=scores.threshold,
        settings={name: each.model_dump(mode="json") for name, each in relative.items()},
        issues=list(titles_of(relative.values())),
    )
    with Workspace() as db:
        previous, baseline = previous_and_baseline(db, store, run)
        history = history_since(previous) if previous else Decisions(store, run.name).history()
        files = db.read(store.folder, scan.files, FILES)
        images = db.read(store.folder, fit.index, AUDIT_INDEX)
        scored = db.read(store.folder, scores.results, RESULTS)
        source = partial(open_folder, scan.source) if scan.has_pixels else None
        boxes = read_boxes(db, store, scan)
        live_boxes = None
        if scan.box_count is not None:
            live_boxes = db.table("FROM boxes WHERE removal IS NULL", boxes=boxes)
        index = class_index(db, scored, images)
        view = AuditView(db, scored, files, images, index, features, source, live_boxes)
        output, on_boxes = run_checks(db, view, checks), None
        if scan.box_count is not None:
            output, on_boxes = check_boxes(
                db, store, scores, boxes, images, features, output, settings, previous
            )

        present = _present(db, scored, files, images, decisions_by_file(db, files, history))
        rejected = rejected_contents(db, history)
        test = find_drift(db, features, present, rejected, baseline, previous, settings.max_drift)
        comparison = changes.compare(db, files, previous)
        audit = Undecided(
            files=files,
            judged=_judged(db, scored, files, output.columns, test.new_images),
            found=db.table(
                "FROM found WHERE issue NOT IN $ignored::VARCHAR[]",
                found=reconcile(db, output.found, present, criteria, test, baseline, previous),
                ignored=list(settings.ignore),
            ),
            known_findings=comparison.findings,
            issues=list(titles_of(checks.values())),
            ignored=settings.ignore,
        )
        other_source = baseline and baseline.scan.given != scan.given
        summary = Summary(
            **scores.counts.model_dump(),
            drift=test.summary,
            loss=baseline
            and loss.find_loss(db, scan, present, rejected, baseline, settings.max_lost_share),
            waived_unreadable=loss.count_waived_unreadable(db, scan, scored, baseline),
            previous_source=shown(baseline.scan.given) if baseline and other_source else None,
            unchecked=output.unchecked | dict.fromkeys(settings.ignore, "it is ignored"),
            alike_classes=[] if "label" in settings.ignore else output.alike_classes,
            titles=titles_of(checks.values()),
            embedded=fit.embedded,
            layout=scan.layout,
            from_manifest=scan.manifest is not None,
            archives=scan.archives,
            notes=scan.notes + [_KEEPS_RESNET] * bool(fit.keeps_resnet),
            lost_boxes=find_lost_boxes(db, boxes, files, baseline, settings.max_lost_share),
            has_pixels=scan.has_pixels,
            bit_depth=scan.bit_depth,
            threshold=scores.threshold,
        )
        draft = Checks(
            location=store.new_step(run.location, Checks),
            scan=scan.location,
            fit=fit.location,
            scores=scores.location,
            summary=summary,
            criteria=criteria.settings,
        )
        return write_results(db, StoredAudit(store, draft), audit, on_boxes, comparison, history)


def _present(
    db: Workspace, scored: Relation, files: Relation, images: Relation, decided: Relation
) -> Relation:
    """The readable files that no reviewer has removed, with their places in the feature cache."""
    return db.table(
        f"""
        SELECT path, content_id, label, source_label, image_id, copy_group, part, "row",
               {", ".join(MEASURES)},
               accepted: d.accepted IS true, withdrawn: d.withdrawn IS true,
               vouched: (d.cleared OR (d.accepted AND NOT d.withdrawn)) IS true
        FROM scored JOIN images USING (image_id)
        JOIN (SELECT path, source_label FROM files) USING (path) LEFT JOIN decided d USING (path)
        WHERE status = 'ok' AND removal IS NULL
        """,
        scored=scored,
        files=files,
        images=images,
        decided=decided,
    )


def _judged(
    db: Workspace, scored: Relation, files: Relation, columns: Relation, new_images: Relation
) -> Relation:
    return db.table(
        """
        SELECT s.* EXCLUDE (duplicate_group), c.duplicate_group, source_label, label_score,
               label_error_probability, edits, arrived: arrived IS true, novelty, unfamiliar,
               drifted: drifted IS true, watched: watched IS true
        FROM scored s JOIN files USING (path)
        LEFT JOIN of_checks c USING (path) LEFT JOIN new_images USING (path)
        """,
        scored=scored,
        files=files,
        of_checks=columns,
        new_images=new_images,
    )
