"""Writes the self-contained HTML report of an audit or an inspection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import jinja2

from lvad_ops.gates.records import ScoredCounts
from lvad_ops.progress import Progress
from lvad_ops.report import pages
from lvad_ops.report.histogram import histogram
from lvad_ops.report.records import Report
from lvad_ops.scans.records import Scan
from lvad_ops.storage.folder import shown
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Row, Workspace

# A few images from under the threshold show whether it sits in the right place.
UNFLAGGED_CARDS = 12
# These keep a report small, however many files a source has lost.
MOST_UNREADABLE, MOST_REASONS = 200, 50


class Reported(Protocol):
    """The record of the step that wrote the results."""

    @property
    def location(self) -> str: ...
    @property
    def run_location(self) -> str: ...
    @property
    def scan(self) -> str: ...
    @property
    def results(self) -> str: ...
    @property
    def summary(self) -> ScoredCounts: ...


def write_report(
    db: Workspace,
    store: Store,
    step: Reported,
    results: Relation,
    template: jinja2.Template,
    values: Mapping[str, Any],
) -> Report:
    """Write the page, with `values` beside those that all reports have.

    The caller commits the record, once it has laid out the gallery.
    """
    Progress("Writing the report")
    report = Report(
        location=store.new_step(step.run_location, Report),
        results=step.location,
        counts=step.summary,
        histogram=histogram(db, results, step.summary.threshold),
    )
    unreadable = db.rows(
        "FROM results WHERE status = 'unreadable' ORDER BY path LIMIT $most",
        results=results,
        most=MOST_UNREADABLE,
    )
    scan = store.step(step.scan, Scan)
    with store.folder.writing(report.page) as page:
        pages.write(
            page,
            template,
            run=store.run(step.run_location),
            source=shown(scan.given),
            notes=scan.notes,
            summary=step.summary,
            results=store.folder.locate(step.results),
            histogram=report.histogram,
            unreadable=list(unreadable),
            unreadable_reasons=_reasons(db, results, "unreadable"),
            skipped=_reasons(db, results, "skipped"),
            **values,
        )
    return report


def _reasons(db: Workspace, results: Relation, status: str) -> list[Row]:
    """Return the commonest reasons for a status, each with its number of files and examples."""
    rows = db.rows(
        "SELECT reason, count(*) AS files, min(path, 3) AS examples FROM results "
        "WHERE status = $status GROUP BY reason ORDER BY files DESC, reason LIMIT $most",
        results=results,
        status=status,
        most=MOST_REASONS,
    )
    return list(rows)
