"""Images that do not belong in their class."""

from __future__ import annotations

from collections.abc import Iterator

from lvad_ops.stages.pictures import Row
from lvad_ops.store.tables import Workspace


def find(db: Workspace) -> Iterator[Row]:
    return db.rows("""
        SELECT path, 'outlier' AS issue, score AS strength, format(
            'Lies {:.1f} deviations from a typical image{}.',
            score, if(label IS NULL, '', ' of its class')
        ) AS reason
        FROM scored WHERE flagged
    """)
