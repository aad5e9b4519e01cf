"""Writes an inspection's HTML report, and lays the same results out for the pages."""

from __future__ import annotations

from lvad_ops.defects import wording
from lvad_ops.defects.drawing import heat_overlay
from lvad_ops.defects.inspection.gate import judge
from lvad_ops.defects.inspection.records import INSPECTED, Inspection, ScoreCache
from lvad_ops.report import pages
from lvad_ops.report.gallery import Gallery
from lvad_ops.report.gallery_layout import lay_out, rank
from lvad_ops.report.records import Report
from lvad_ops.report.writing import UNFLAGGED_CARDS, write_report
from lvad_ops.scans.records import FILES, INDEX, Scan
from lvad_ops.settings import GateSettings
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Row, Workspace

MOST_CARDS = 300

_templates = pages.environment("lvad_ops.defects")


def report(store: Store, step: Inspection, limits: GateSettings) -> Report:
    """Write an inspection's HTML report and its gallery, and commit their record."""
    with Workspace() as db:
        results = db.table(
            # The gallery's tiles have these columns of an audit too.
            "SELECT * EXCLUDE (mask), explanation: NULL::TEXT, new: false, decision: NULL::TEXT, "
            "source_label: label, outlines: list_transform(boxes, lambda box, number: "
            "{x: box.x, y: box.y, width: box.width, height: box.height, number: number, "
            "label: NULL::TEXT, flagged: true}) FROM results",
            results=db.read(store.folder, step.results, INSPECTED),
        )
        images = db.read(store.folder, step.index, INDEX)
        values = {
            "step": step,
            "accuracy": step.accuracy and wording.accuracy(step.accuracy),
            "breaches": judge(step.summary, limits).breaches,
            "cards": _cards(_worst_first(db, results, images), ScoreCache(store, step.cache_key)),
        }
        template = _templates.get_template("inspection.html")
        written = write_report(db, store, step, results, template, values)
        files = db.read(store.folder, store.step(step.scan, Scan).files, FILES)
        lay_out(db, Gallery(store, written), rank(db, results, images, files))
    return store.commit(written)


def _cards(worst: list[Row], cache: ScoreCache) -> list[Row]:
    thumbnails, heatmaps = (cache.column(name, worst) for name in ("thumbnail", "heatmap"))
    return [
        {"image": {**image, "thumbnail": thumbnail}, "heat": heat_overlay(heatmap)}
        for image, thumbnail, heatmap in zip(worst, thumbnails, heatmaps, strict=True)
    ]


def _worst_first(db: Workspace, results: Relation, images: Relation) -> list[Row]:
    """Return the rows to show, highest score first. Identical files in a class share a row."""
    pictured = db.table(
        """
        SELECT label, image_id, score, flagged, issues, reason, part, "row", outlines,
               results.width, results.height, min(path) AS path, count(*) AS files
        FROM results JOIN images USING (image_id) WHERE status = 'ok' GROUP BY ALL
        """,
        results=results,
        images=images,
    )
    ranked = "FROM pictured WHERE flagged = $flagged ORDER BY score DESC, path LIMIT $most"
    worst = list(db.rows(ranked, pictured=pictured, flagged=True, most=MOST_CARDS))
    if len(worst) < MOST_CARDS:
        worst += db.rows(ranked, pictured=pictured, flagged=False, most=UNFLAGGED_CARDS)
    return worst
