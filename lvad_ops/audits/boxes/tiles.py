"""Prepares an audit's boxes for the report and the pages, where they are drawn on their images."""

from __future__ import annotations

from dataclasses import dataclass

from lvad_ops.audits.records import NEIGHBOURS
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import FOUND, OBJECTS
from lvad_ops.storage.tables import Relation, Workspace

# Of a more crowded image, the flagged boxes and then the first are drawn.
MOST_OUTLINES = 300


@dataclass(frozen=True)
class BoxTiles:
    # The images with their `outlines`, and the boxes, ranked together as a gallery needs them.
    images: Relation
    ranked: Relation
    # The findings that stand, and the gallery's entries for them.
    findings: Relation
    entries: Relation
    neighbours: Relation


def box_tiles(db: Workspace, audit: StoredAudit, images: Relation, index: Relation) -> BoxTiles:
    """`images` are the ranked results, and `index` has the places in the feature cache.

    A box that was not embedded has no picture of its own, and takes its image's.
    """
    folder = audit.store.folder
    objects = db.table(
        """
        SELECT *, outline: if(x IS NULL, NULL, {
            'x': x, 'y': y, 'width': width, 'height': height, 'number': number, 'label': label,
            'flagged': flagged
        })
        FROM objects WHERE status = 'ok'
        """,
        objects=db.read(folder, audit.checks.objects, OBJECTS),
    )
    ranked = db.table(
        """
        SELECT o.* EXCLUDE (box, number, annotation_id, x, y, outline)
                   REPLACE (box AS path, i.width AS width, i.height AS height),
               whole: i.rank, is_crop: c.part IS NOT NULL, whole_part: i.part, whole_row: i."row",
               part: coalesce(c.part, i.part), "row": coalesce(c."row", i."row"),
               outlines: if(outline IS NULL, [], [outline]), i.arrived, i.unfamiliar,
               rank: (SELECT count(*) FROM images WHERE status = 'ok') - 1
                   + row_number() OVER (ORDER BY o.flagged DESC, o.score DESC, o.path, number)
        FROM objects o JOIN images i USING (path) LEFT JOIN cached c ON c.image_id = o.image_id
        """,
        objects=objects,
        images=images,
        cached=index,
    )
    outlined = db.table(
        f"""
        SELECT images.* REPLACE (rank + if(status = 'ok', 0, $boxes) AS rank), outlines
        FROM images LEFT JOIN (
            SELECT path, outlines: list(outline ORDER BY flagged, number) FROM (
                SELECT path, outline, flagged, number FROM objects WHERE outline IS NOT NULL
                QUALIFY row_number() OVER (PARTITION BY path ORDER BY flagged DESC, number)
                    <= {MOST_OUTLINES}
            )
            GROUP BY path
        ) USING (path)
        """,
        images=images,
        objects=objects,
        boxes=db.count(ranked),
    )
    findings = db.table(
        "SELECT f.* FROM found f JOIN ranked r USING (path) WHERE issue IN r.issues",
        found=db.read(folder, audit.checks.found_on_boxes, FOUND),
        ranked=ranked,
    )
    entries = db.table(
        "SELECT view: 'boxes:' || issue, path, judged: path, place: -strength FROM findings",
        findings=findings,
    )
    neighbours = db.read(folder, audit.scores.box_neighbours, NEIGHBOURS)
    return BoxTiles(outlined, ranked, findings, entries, neighbours)
