"""Counts a run's results, and holds them against the user's limits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from lvad_ops.gates.records import Counts, Judgement, Verdict
from lvad_ops.phrases import percent
from lvad_ops.settings import GateSettings
from lvad_ops.storage.records import Step
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace


def count_results(db: Workspace, results: Relation, issue_order: Sequence[str] = ()) -> Counts:
    (counts,) = db.rows(
        """
        SELECT count(*) FILTER (status = 'ok') AS images, count(*) FILTER (flagged) AS flagged,
               count(*) FILTER (status = 'unreadable') AS unreadable,
               count(*) FILTER (status = 'skipped') AS skipped
        FROM results
        """,
        results=results,
    )
    issues = db.rows(
        "SELECT issue, count(*) AS files FROM (SELECT unnest(issues) AS issue FROM results) "
        "GROUP BY issue ORDER BY list_position($order::VARCHAR[], issue)",
        results=results,
        order=list(issue_order),
    )
    return Counts(**counts, issues={row["issue"]: row["files"] for row in issues})


def apply_limits(counts: Counts, limits: GateSettings) -> Judgement:
    """A judgement with a sentence for each of the user's limits that is exceeded."""
    every_image = counts.images + counts.unreadable
    over = limits_on_findings(
        counts.flagged, counts.issues, counts.images, "readable images", limits
    )
    limit = limits.max_unreadable_share
    if limit is not None and counts.unreadable and counts.unreadable / every_image > limit:
        over.append(over_limit("images are unreadable", counts.unreadable, every_image, limit))
    return Judgement(
        limits=GateSettings(**limits.model_dump(include=set(GateSettings.model_fields))),
        over_limits=over,
    )


def limits_on_findings(
    flagged: int, issues: Mapping[str, int], total: int, items: str, limits: GateSettings
) -> list[str]:
    """A sentence for each limit on flagged `items`, or on one of their issues, that is exceeded."""
    shares = [(f"{items} are flagged", flagged, limits.max_flagged_share)]
    for issue, limit in limits.max_issue_shares.items():
        shares.append((f"{items} have the issue {issue}", issues.get(issue, 0), limit))
    return [
        over_limit(state, count, total, limit)
        for state, count, limit in shares
        if limit is not None and count and count / total > limit
    ]


def over_limit(state: str, count: int, total: int, limit: float) -> str:
    share = percent(count / total)
    return f"{count:,} of {total:,} {state} ({share}), over the limit of {percent(limit)}."


def mostly_unreadable(counts: Counts, limits: GateSettings, waived: int = 0) -> list[str]:
    """A sentence if most images are unreadable. A limit of the user's own replaces this rule."""
    if limits.max_unreadable_share is not None or counts.unreadable - waived <= counts.images:
        return []
    total = counts.images + counts.unreadable
    return [f"Most of the source is unreadable: {counts.unreadable:,} of {total:,} images."]


def unchecked_limits(limits: GateSettings, reasons: Mapping[str, str]) -> list[str]:
    """A sentence for each limit on an issue that has a reason why it was not looked for."""
    return [
        f"The limit on the issue {issue} cannot be checked, because {reasons[issue]}."
        for issue in limits.max_issue_shares
        if issue in reasons
    ]


def commit_verdict(
    store: Store, report: Step, judgement: Judgement, task: str | None, by_task: bool = True
) -> Verdict:
    location = store.new_step(report.run_location, Verdict)
    return store.commit(
        Verdict(
            location=location, report=report.location, task=task, by_task=by_task, **dict(judgement)
        )
    )
