"""Decides whether an audit's data may go on."""

from __future__ import annotations

from lvad_ops.settings import GateSettings
from lvad_ops.store.audit import Report, Scores, Verdict
from lvad_ops.store.store import Store


def gate(store: Store, report: Report, settings: GateSettings) -> Verdict:
    summary = store.step(report.scores, Scores).summary
    checks = [
        ("flagged", summary.flagged, summary.images, settings.max_flagged_share),
        (
            "unreadable",
            summary.unreadable,
            summary.images + summary.unreadable,
            settings.max_unreadable_share,
        ),
    ]
    breaches = [
        f"{count:,} of {total:,} images are {state} ({_percent(count / total)}), "
        f"over the limit of {_percent(limit)}."
        for state, count, total, limit in checks
        if limit is not None and count / total > limit
    ]
    location = store.new_step(report.run_location, Verdict)
    return store.commit(Verdict(location=location, report=report.location, breaches=breaches))


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
