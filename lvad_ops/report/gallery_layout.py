"""Lays a run's results out as the tiles of its gallery."""

from __future__ import annotations

import pyarrow as pa

from lvad_ops.report.catalogue import CATALOGUE, RANKS
from lvad_ops.report.gallery import ANY_CLASS, TILES, Gallery
from lvad_ops.storage.tables import Relation, Workspace

# A file in a view. `judged` is the file whose class and newness the filters test, and `place`
# orders the view.
ENTRIES = pa.schema({"view": "string", "path": "string", "judged": "string", "place": "float64"})
# For an image in a class, the ranks of the images to show beside it.
NEARBY = pa.schema({"image_id": "string", "label": "string", "nearest": pa.list_(pa.int64())})


def rank(db: Workspace, results: Relation, images: Relation, files: Relation) -> Relation:
    """Return the files, each with its `rank` and its place in the cache.

    The view of all images comes first, so a readable image's rank is also its tile's number.
    """
    return db.table(
        """
        SELECT r.*, part, "row", raw_path, whole: NULL::BIGINT,
               bit_depth: try_cast(split_part(image_id, '@', 2) AS TINYINT),
               rank: row_number() OVER (ORDER BY status, flagged DESC, score DESC, path) - 1
        FROM results r LEFT JOIN images USING (image_id)
        LEFT JOIN (SELECT path, raw_path FROM files) USING (path)
        """,
        results=results,
        images=images,
        files=files,
    )


def lay_out(
    db: Workspace,
    gallery: Gallery,
    ranked: Relation,
    entries: Relation | None = None,
    nearby: Relation | None = None,
) -> None:
    """Write the views that every gallery has, and those that `entries` adds.

    Boxes, which have a `whole`, must have the ranks that follow those of the readable images.
    """
    laid_out = db.table(
        """
        WITH everything AS (
            SELECT view: if(whole IS NULL, 'all', 'boxes:all'), path, judged: path, place: rank
            FROM ranked WHERE status = 'ok'
            UNION ALL SELECT if(whole IS NULL, 'flagged', 'boxes:flagged'), path, path, rank
            FROM ranked WHERE flagged
            UNION ALL SELECT status, path, path, rank FROM ranked WHERE status <> 'ok'
            UNION ALL FROM entries
        ),
        filtered AS (
            SELECT DISTINCT view, if(by_class, j.label, $any) AS of_class, only_new, place,
                   shown.rank
            FROM everything e JOIN ranked j ON j.path = judged
            JOIN ranked shown ON shown.path = e.path,
                 unnest([false, true]) c(by_class), unnest([false, true]) n(only_new)
            WHERE (j.new OR NOT only_new) AND (j.label IS NOT NULL OR NOT by_class)
        )
        SELECT view, of_class, only_new, rank,
               number: row_number() OVER (
                   ORDER BY NOT (view IN ('all', 'boxes:all') AND of_class = $any AND NOT only_new),
                            view, of_class, only_new, place, rank
               ) - 1
        FROM filtered
        """,
        ranked=ranked,
        entries=ENTRIES.empty_table() if entries is None else entries,
        any=ANY_CLASS,
    )
    filters = db.batches(
        "SELECT view, of_class, only_new, min(number) AS start, count(*) AS count FROM laid_out "
        "GROUP BY ALL ORDER BY start",
        laid_out=laid_out,
    )
    tiles = db.batches(
        """
        SELECT r.*, laid_out.number, coalesce(nearest, []) AS nearest
        FROM laid_out JOIN ranked r USING (rank)
        LEFT JOIN nearby n ON n.image_id = r.image_id AND n.label IS NOT DISTINCT FROM r.label
        UNION ALL BY NAME FROM all_columns
        ORDER BY number
        """,
        laid_out=laid_out,
        ranked=ranked,
        all_columns=TILES.empty_table(),
        nearby=NEARBY.empty_table() if nearby is None else nearby,
    )
    _write_catalogue(db, gallery, ranked, laid_out)
    gallery.write(filters, tiles)


def _write_catalogue(db: Workspace, gallery: Gallery, ranked: Relation, laid_out: Relation) -> None:
    ranks = db.batches("SELECT rank FROM laid_out ORDER BY number", laid_out=laid_out)
    gallery.write_table("ranks", RANKS, ranks)
    rows = db.batches(
        """
        SELECT path, label, source_label, suggested_label, decision, score::FLOAT AS score,
               label_score::FLOAT AS label_score,
               issue: issues[1], is_box: whole IS NOT NULL, pixels: width::FLOAT * height,
               content: ('0x' || content_id[:15])::BIGINT,
               name: (row_number() OVER (ORDER BY lower(path), path))::FLOAT
        FROM (FROM ranked UNION ALL BY NAME SELECT label_score: NULL::FLOAT WHERE false)
        ORDER BY rank
        """,
        ranked=ranked,
    )
    gallery.write_table("catalogue", CATALOGUE, rows)
