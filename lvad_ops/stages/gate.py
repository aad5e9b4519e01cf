"""Decides whether an audit's or an inspection's images may go on."""

from __future__ import annotations

from lvad_ops.errors import InputError
from lvad_ops.report import gate_wording
from lvad_ops.settings import GateSettings
from lvad_ops.stages.results import current_checks
from lvad_ops.store.audit import Counts, Report, Verdict
from lvad_ops.store.checks import Checks, Summary
from lvad_ops.store.records import Run
from lvad_ops.store.store import Store


def gate(store: Store, report: Report, limits: GateSettings, task: str | None = None) -> Verdict:
    """Judge a run. If it was accepted since its report, that report's revision is judged.

    A limit that could not be checked is an error, and the run then gets no verdict.
    """
    run, counts = store.run_of(report), report.counts
    if run.pipeline == "audit":
        checks = current_checks(store, store.step(report.results, Checks))
        latest = store.latest(run.location, Report)
        if latest and latest.results == checks.location != report.results:
            report = latest
        counts = store.step(report.results, Checks).summary
    if unchecked := unchecked_limits(counts, limits):
        raise InputError(" ".join(unchecked))
    return store.commit(judge(store, report, counts, limits).model_copy(update={"task": task}))


def judge(store: Store, report: Report, counts: Counts, limits: GateSettings) -> Verdict:
    """The verdict on these counts, which is not yet committed."""
    verdict = Verdict(
        location=store.new_step(report.run_location, Verdict),
        report=report.location,
        limits=GateSettings(**limits.model_dump(include=set(GateSettings.model_fields))),
        over_limits=_over_limits(counts, limits),
    )
    if not isinstance(counts, Summary):
        return verdict.model_copy(
            update={"over_limits": verdict.over_limits + _unreadable(counts, limits)}
        )
    name, losses = store.run_of(report).name, _unreadable(counts, limits, counts.waived_unreadable)
    if counts.loss and counts.loss.large:
        losses.append(gate_wording.loss(counts.loss))
    waivable = {
        "losses": losses and [*losses[:-1], f"{losses[-1]} {gate_wording.loss_remedy(name)}"],
        "drift": gate_wording.refused_drift(counts, name),
        "drift_acceptance": counts.acceptance,
    }
    return verdict.model_copy(update=waivable)


def last_accepted(store: Store, name: str, before: Run | None = None) -> Verdict | None:
    """Of the audit that a retraining reads."""
    verdicts = store.steps(name, "audit", Verdict, before=before)
    return next((verdict for verdict in verdicts if verdict.accepted), None)


def unchecked_limits(counts: Counts, limits: GateSettings) -> list[str]:
    """A sentence for each limit on something that could not be looked for."""
    if isinstance(counts, Summary):
        reasons = counts.unchecked
        nothing_is_judged = all(group.too_small for group in counts.classes)
    else:
        reasons = dict.fromkeys(limits.max_issue_shares, "an inspection looks only for defects")
        nothing_is_judged = False
    sentences = [
        f"The limit on the issue {issue} cannot be checked, because {reasons[issue]}."
        for issue in limits.max_issue_shares
        if issue in reasons
    ]
    if limits.max_flagged_share is not None and nothing_is_judged and "outlier" in reasons:
        sentences.append(
            f"The limit on flagged images cannot be checked, because {reasons['outlier']}."
        )
    return sentences


def _over_limits(counts: Counts, limits: GateSettings) -> list[str]:
    """A sentence for each of the user's limits that is exceeded."""
    every_image = counts.images + counts.unreadable
    shares = [
        ("readable images are flagged", counts.flagged, counts.images, limits.max_flagged_share),
        ("images are unreadable", counts.unreadable, every_image, limits.max_unreadable_share),
        *(
            (
                f"readable images have the issue {issue}",
                counts.issues.get(issue, 0),
                counts.images,
                limit,
            )
            for issue, limit in limits.max_issue_shares.items()
        ),
    ]
    return [
        gate_wording.over_limit(state, count, total, limit)
        for state, count, total, limit in shares
        if limit is not None and count and count / total > limit
    ]


def _unreadable(counts: Counts, limits: GateSettings, waived: int = 0) -> list[str]:
    """The rule that holds where the user has set no limit: most images must be readable."""
    if limits.max_unreadable_share is not None or counts.unreadable - waived <= counts.images:
        return []
    return [gate_wording.mostly_unreadable(counts)]
