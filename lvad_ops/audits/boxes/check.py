"""Runs the checks that judge each box as an image of its class."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from lvad_ops.audits.boxes.results import undecided_boxes
from lvad_ops.audits.checks.registry import titles_of
from lvad_ops.audits.checks.run import CheckOutput, run_checks
from lvad_ops.audits.checks.view import AuditView
from lvad_ops.audits.class_index import class_index
from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.history.earlier_audits import EarlierAudit
from lvad_ops.audits.records import Scores
from lvad_ops.audits.review.apply_decisions import Undecided
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.summary import OBJECTS
from lvad_ops.scans.records import RESULTS
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace

_KNOWN = pa.schema({"path": "string", "issue": "string"})


def check_boxes(
    db: Workspace,
    store: Store,
    scores: Scores,
    boxes: Relation,
    images: Relation,
    features: FeatureCache,
    on_images: CheckOutput,
    settings: AuditSettings,
    previous: EarlierAudit | None,
) -> tuple[CheckOutput, Undecided]:
    """Return `on_images` without its findings on boxes, and the boxes with all of theirs."""
    checks, scored = settings.load_checks(), db.read(store.folder, scores.box_results, RESULTS)
    index = class_index(db, scored, images)
    view = AuditView(db, scored, boxes, images, index, features, source=None, item="box")
    judging = {name: check for name, check in checks.items() if check.judges_boxes}
    output = run_checks(db, view, judging)
    undecided = undecided_boxes(
        db,
        boxes=boxes,
        scored=db.table(
            "FROM scored LEFT JOIN of_checks USING (path)", scored=scored, of_checks=output.columns
        ),
        found=db.table(
            "FROM own UNION ALL FROM others SEMI JOIN boxes USING (path) "
            "ANTI JOIN own USING (path, issue)",
            own=output.found,
            others=on_images.found,
            boxes=boxes,
        ),
        known_findings=_findings_known_before(db, boxes, previous),
        issues=list(titles_of(checks.values())),
        ignored=settings.ignore,
    )
    # A limit can be checked if the issue was looked for in either the images or the boxes.
    checked = titles_of(judging.values()).keys() - output.unchecked.keys()
    return replace(
        on_images,
        found=db.table(
            "FROM found ANTI JOIN boxes USING (path)", found=on_images.found, boxes=boxes
        ),
        alike_classes=on_images.alike_classes + output.alike_classes,
        unchecked={
            issue: why for issue, why in on_images.unchecked.items() if issue not in checked
        },
    ), undecided


def _findings_known_before(
    db: Workspace, boxes: Relation, previous: EarlierAudit | None
) -> Relation:
    """Return the `path` and `issue` of the last audit's findings on the boxes that remain."""
    if previous is None or previous.scan.box_count is None:
        return db.from_rows(_KNOWN, [])
    return db.table(
        "SELECT b.path, issue: unnest(issues) FROM boxes b "
        "JOIN (SELECT DISTINCT content_id, issues FROM objects WHERE flagged) USING (content_id)",
        boxes=boxes,
        objects=db.read(previous.store.folder, previous.checks.objects, OBJECTS),
    )
