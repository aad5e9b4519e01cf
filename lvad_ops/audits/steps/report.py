"""Writes an audit's HTML report, and lays the same results out for the pages."""

from __future__ import annotations

from lvad_ops.audits import gate_wording, report_cards, wording
from lvad_ops.audits.boxes.tiles import box_tiles
from lvad_ops.audits.records import NEIGHBOURS
from lvad_ops.audits.steps.gallery import lay_out_audit
from lvad_ops.audits.steps.gate import judge, unchecked_limits
from lvad_ops.audits.steps.results import current_checks
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import AUDIT_RESULTS, CHANGES, FINDINGS, Checks
from lvad_ops.report import pages
from lvad_ops.report.gallery import Gallery
from lvad_ops.report.gallery_layout import rank
from lvad_ops.report.records import Report
from lvad_ops.report.writing import write_report
from lvad_ops.scans.records import FILES, INDEX
from lvad_ops.settings import GateSettings
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Workspace

_templates = pages.environment("lvad_ops.audits", wording=wording, gate_wording=gate_wording)


def report(store: Store, checks: Checks, limits: GateSettings) -> Report:
    """If the audit was accepted since its checks, their revision is reported."""
    checks = current_checks(store, checks)
    audit, folder, summary = StoredAudit(store, checks), store.folder, checks.summary
    breaches = unchecked_limits(summary, limits) + judge(summary, limits, audit.run.name).breaches
    with Workspace() as db:
        results = db.read(folder, checks.results, AUDIT_RESULTS)
        findings = db.read(folder, checks.findings, FINDINGS)
        images = db.read(folder, audit.fit.index, INDEX)
        ranked = rank(db, results, images, db.read(folder, audit.scan.files, FILES))
        boxes = box_tiles(db, audit, ranked, images) if summary.boxes else None
        changes = db.read(folder, checks.changes, CHANGES)
        values = {
            "backbone": audit.fit.backbone,
            "image_size": audit.fit.image_size,
            "breaches": breaches,
            "titles": summary.titles,
            "galleries": report_cards.galleries(
                db, results, findings, images, audit.features, list(summary.issues)
            ),
            "box_galleries": report_cards.box_galleries(
                db, boxes, audit.features, list(summary.boxes.issues)
            )
            if boxes and summary.boxes
            else {},
            "objects": folder.locate(checks.objects),
            "cards_per_issue": report_cards.CARDS_PER_ISSUE,
            "changes": report_cards.first_changes(db, changes),
            "findings": folder.locate(checks.findings),
            "clean": folder.locate(checks.clean),
        }
        template = _templates.get_template("audit.html")
        step = write_report(db, store, checks, results, template, values)
        neighbours = db.read(folder, audit.scores.neighbours, NEIGHBOURS)
        lay_out_audit(db, Gallery(store, step), ranked, findings, neighbours, boxes, changes)
    return store.commit(step)
