"""Decides whether an audit's or an inspection's images may go on."""

from __future__ import annotations

from lvad_ops.report import wording
from lvad_ops.settings import GateSettings
from lvad_ops.store.audit import Counts, Report, Verdict
from lvad_ops.store.records import Run
from lvad_ops.store.store import Store


def gate(store: Store, report: Report, settings: GateSettings) -> Verdict:
    """Once someone has accepted a run's drift, repeating its gate keeps that."""
    earlier = store.latest(report.run_location, Verdict)
    verdict = Verdict(
        location=store.new_step(report.run_location, Verdict),
        report=report.location,
        over_limits=over_limits(report.counts, settings),
        drift=wording.large_drift(report.counts.drift, store.run_of(report).name),
        drift_acceptance=earlier and earlier.drift_acceptance,
    )
    return store.commit(verdict)


def last_accepted(store: Store, name: str, before: Run | None = None) -> Verdict | None:
    """Of the audit that a retraining reads."""
    verdicts = store.steps(name, "audit", Verdict, before=before)
    return next((verdict for verdict in verdicts if verdict.accepted), None)


def over_limits(summary: Counts, settings: GateSettings) -> list[str]:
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
        *(
            (
                f"readable images have the issue {issue}",
                summary.issues.get(issue, 0),
                summary.images,
                limit,
            )
            for issue, limit in settings.max_issue_shares.items()
        ),
    ]
    return [
        f"{count:,} of {total:,} {state} ({_percent(count / total)}), "
        f"over the limit of {_percent(limit)}."
        for state, count, total, limit in checks
        if limit is not None and count / total > limit
    ]


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
