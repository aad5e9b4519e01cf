"""Gives each file of a scan its split and its label."""

from __future__ import annotations

import pyarrow as pa

from lvad_ops.errors import InputError
from lvad_ops.sources import layout
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.tables import Relation, Workspace

_PLACES = pa.schema(dict.fromkeys(["top", "below", "split", "label"], pa.string()))


def refuse_contradictions(db: Workspace, listed: Relation, manifest: Folder) -> None:
    """Raise `InputError` if a manifest gives one file more than one label or split."""
    for row in db.rows(
        "SELECT path, list(line ORDER BY line) AS lines FROM listed GROUP BY path "
        "HAVING count(DISTINCT (label, split)) > 1 ORDER BY lines LIMIT 1",
        listed=listed,
    ):
        raise InputError(
            f"{manifest} gives {row['path']} more than one label or split, in the rows "
            f"{', '.join(map(str, row['lines'][:5]))}. List each file once."
        )


def label_as_listed(
    db: Workspace, files: Relation, listed: Relation
) -> tuple[Relation, layout.Layout]:
    """Add `split` and `source_label` to `files` from a manifest's rows, and name the layout."""
    labelled = db.table(
        """
        SELECT f.*, l.split, source_label: l.label FROM files f
        LEFT JOIN (SELECT DISTINCT path, split, label FROM listed) l
            ON f.path = l.path AND f.status <> 'skipped'
        """,
        files=files,
        listed=listed,
    )
    pairs = db.rows("SELECT DISTINCT split, source_label FROM labelled", labelled=labelled)
    return labelled, layout.describe([(pair["split"], pair["source_label"]) for pair in pairs])


def label_by_folders(db: Workspace, files: Relation) -> tuple[Relation, layout.Layout]:
    """Add `split` and `source_label` to `files` from their folders' names, and name the layout."""
    foldered = """(
        SELECT *, top: string_split(path, '/')[:-2][1], below: string_split(path, '/')[:-2][2]
        FROM files
    )"""
    pairs = db.rows(
        f"SELECT DISTINCT top, below FROM {foldered} WHERE status <> 'skipped'", files=files
    )
    assigned = layout.assign([(pair["top"], pair["below"]) for pair in pairs])
    places = (dict(zip(_PLACES.names, (*k, *v), strict=True)) for k, v in assigned.items())
    labelled = db.table(
        f"""
        SELECT f.*, split: if(status = 'skipped', NULL, split),
               source_label: if(status = 'skipped', NULL, label)
        FROM {foldered} f LEFT JOIN places p
          ON f.top IS NOT DISTINCT FROM p.top AND f.below IS NOT DISTINCT FROM p.below
        """,
        files=files,
        places=db.from_rows(_PLACES, places),
    )
    return labelled, layout.describe(assigned.values())
