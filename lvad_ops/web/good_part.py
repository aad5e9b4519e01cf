"""Finds a good part to show beside an inspected one."""

from __future__ import annotations

from contextlib import suppress

from lvad_ops.audits.stored import StoredAudit
from lvad_ops.defects.inspection.records import Inspection
from lvad_ops.defects.records import Selection
from lvad_ops.defects.training.selected import selected
from lvad_ops.defects.versions import Models
from lvad_ops.errors import LvadOpsError
from lvad_ops.gates.records import Verdict
from lvad_ops.storage.store import Store
from lvad_ops.web.access import Visitor, run_of_version
from lvad_ops.web.tiles import Tiles, preview

_SIDE = 640


def good_part(store: Store, visitor: Visitor, tiles: Tiles) -> tuple[bytes, str] | None:
    """A JPEG and its caption: a training image, or else the batch's best unflagged one."""
    if not isinstance(tiles.results, Inspection):
        return None
    version = Models(store, tiles.run.name).version(tiles.results.version)
    with suppress(LvadOpsError, FileNotFoundError):
        selection = store.step(version.selection, Selection)
        audit = StoredAudit.judged_by(store, store.step(selection.audit, Verdict))
        if visitor.sees(run_of_version(store, version)) and visitor.sees(audit.run):
            row = next((r for r in selected(store, selection, "train") if not r["kept_from"]), None)
            if row and (picture := preview(audit.scan, row["paths"][0], row, _SIDE)):
                return picture, f"A good part that {version.version} was trained on"
    for best in tiles.shown(tiles.gallery.span("all")[-1:]):
        if best["thumbnail"] and not best["flagged"]:
            return best["thumbnail"], "The part with the lowest score of this batch"
    return None
