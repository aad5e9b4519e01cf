"""Gives each file of a scan its split and its label."""

from __future__ import annotations

from collections.abc import Collection

import pyarrow as pa

from lvad_ops.errors import InputError
from lvad_ops.scans.entries import Entries
from lvad_ops.scans.inventory import FOLDER, IS_IMAGE, IS_OTHER_FILE, STEM, Inventory
from lvad_ops.scans.masks import MASK
from lvad_ops.sources import listing
from lvad_ops.sources.layouts.base import Layout
from lvad_ops.sources.spellings import describe_merges, merge_spellings
from lvad_ops.storage.tables import Relation, Workspace

_PLACES = pa.schema(dict.fromkeys(["folder", "split", "label"], "string"))
_SPELLINGS = pa.schema(dict.fromkeys(["source_label", "merged"], "string"))


def list_each_file_once(inventory: Inventory) -> None:
    """Drop a manifest's repeated rows. Raise `InputError` if they contradict each other."""
    for row in inventory.db.rows(
        "SELECT path, list(line ORDER BY line) AS lines FROM files GROUP BY path "
        "HAVING count(DISTINCT (label, split)) > 1 ORDER BY lines LIMIT 1",
        files=inventory.files,
    ):
        raise InputError(
            f"{inventory.source.place} gives {row['path']} more than one label or split, in the "
            f"rows {', '.join(map(str, row['lines'][:5]))}. List each file once."
        )
    inventory.replace("SELECT DISTINCT ON (path) * FROM files ORDER BY path, line")


def label_files(
    inventory: Inventory, layout: Layout, entries: Entries, masks: Relation
) -> Relation:
    """Return the rows of the results to be, with `split`, `source_label`, `extra` and `entry`.

    Masks are skipped, and the label files that were used get no row. An image that is listed in
    two splits gets a row in each, so that it is found as a leak.
    """
    db = inventory.db
    files = db.table(
        f"""
        SELECT * EXCLUDE (text) REPLACE (
            if(m.path IS NULL, status, 'skipped') AS status,
            if(m.path IS NULL, reason, $mask) AS reason
        )
        FROM files LEFT JOIN (SELECT path FROM masks) m USING (path)
        WHERE NOT ({IS_OTHER_FILE} AND (
            path IN $used::VARCHAR[]
            OR {STEM} IN (SELECT {STEM} FROM (SELECT path: origin FROM entries WHERE $by_stem))
        )) IS true
        """,
        files=inventory.files,
        masks=masks,
        entries=entries.images,
        mask=MASK,
        used=layout.label_files,
        by_stem=layout.names_stems,
    )
    folders = db.rows(f"SELECT DISTINCT folder: {FOLDER} FROM files WHERE {IS_IMAGE}", files=files)
    has_labels = db.value(
        "SELECT count(label) > 0 FROM (FROM files UNION ALL BY NAME FROM entries)",
        files=files,
        entries=entries.images,
    )
    places = layout.places([row["folder"] for row in folders], has_labels)
    return db.table(
        f"""
        WITH described AS (
            SELECT DISTINCT ON (path, split) *,
                   nth: dense_rank() OVER (PARTITION BY path ORDER BY split)
            FROM entries WHERE path IS NOT NULL ORDER BY path, split, entry
        )
        SELECT f.* EXCLUDE (label, split, extra) REPLACE (
                   if(nth > 1, f.path || ' (' || e.split || ')', f.path) AS path,
                   if(nth > 1, coalesce(raw_path, encode(f.path)), raw_path) AS raw_path,
                   if(reason = $mask, NULL, content_id) AS content_id,
                   if(reason = $mask, NULL, sample_type) AS sample_type
               ),
               entry, origin, stated_width, stated_height,
               extra: if(status = 'skipped', NULL, coalesce(e.extra, f.extra)),
               split: if(status = 'skipped', NULL, coalesce(e.split, f.split, p.split)),
               source_label: if(status = 'skipped', NULL, coalesce(e.label, f.label, p.label))
        FROM (SELECT *, folder: {FOLDER} FROM files) f
        LEFT JOIN described e USING (path) LEFT JOIN places p USING (folder)
        UNION ALL BY NAME
        SELECT DISTINCT ON (name) path: name, status: 'unreadable', reason: $not_found, split,
               source_label: label
        FROM entries WHERE path IS NULL AND NOT $by_stem
        """,
        files=files,
        entries=entries.images,
        places=db.from_rows(_PLACES, ({"folder": f, **p._asdict()} for f, p in places.items())),
        mask=MASK,
        not_found=listing.NOT_FOUND,
        by_stem=layout.names_stems,
    )


def with_merged_spellings(
    db: Workspace, items: Relation, established: Collection[str], keep_apart: bool
) -> tuple[Relation, list[str]]:
    """Give `source_label` one spelling for each class, and return a sentence on any merges."""
    counts = db.rows(
        "SELECT source_label, split, items: count(*) FROM items WHERE source_label IS NOT NULL "
        "GROUP BY ALL",
        items=items,
    )
    merged = merge_spellings(
        {(row["source_label"], row["split"]): row["items"] for row in counts},
        established,
        keep_apart,
    )
    if all(label == name for label, name in merged.items()):
        return items, []
    spellings = ({"source_label": label, "merged": name} for label, name in merged.items())
    return db.table(
        "SELECT items.* REPLACE (merged AS source_label) FROM items "
        "LEFT JOIN spellings USING (source_label)",
        items=items,
        spellings=db.from_rows(_SPELLINGS, spellings),
    ), describe_merges(merged)
