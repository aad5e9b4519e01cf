"""Decides whether an audit's or an inspection's images may go on."""

from __future__ import annotations

from lvad_ops.settings import GateSettings
from lvad_ops.store.audit import Counts, Report, Verdict
from lvad_ops.store.store import Store


def gate(store: Store, report: Report, settings: GateSettings) -> Verdict:
    found = breaches(report.counts, settings)
    location = store.new_step(report.run_location, Verdict)
    return store.commit(Verdict(location=location, report=report.location, breaches=found))


def breaches(summary: Counts, settings: GateSettings) -> list[str]:
    """A sentence for each limit that is passed."""
    every_image = summary.images + summary.unreadable
    checks = [
        (
            "readable images are flagged",
            summary.flagged,
            summary.images,
            settings.max_flagged_share,
        ),
        ("images are unreadable", summary.unreadable, every_image, settings.max_unreadable_share),
    ]
    return [
        f"{count:,} of {total:,} {state} ({_percent(count / total)}), "
        f"over the limit of {_percent(limit)}."
        for state, count, total, limit in checks
        if limit is not None and count / total > limit
    ]


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
