"""Begins an audit: scans its source, with the decisions that reviewers have made."""

from __future__ import annotations

from functools import partial

from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.review.file_decisions import decisions_by_file
from lvad_ops.scans.completion import Review
from lvad_ops.scans.records import Scan
from lvad_ops.scans.scan import scan
from lvad_ops.settings import ScanSettings
from lvad_ops.sources.source import Opener
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Run
from lvad_ops.storage.store import Store


def scan_for_audit(
    store: Store, run: Run, place: Folder, settings: ScanSettings, open_folder: Opener = Folder.at
) -> Scan:
    return scan(store, run, place, settings, open_folder, review_so_far(store, run.name))


def review_so_far(store: Store, name: str, count: int | None = None) -> Review:
    """Return all decisions, or the first `count`."""
    history = Decisions(store, name).history()[:count]
    return Review(len(history), partial(decisions_by_file, history=history))
