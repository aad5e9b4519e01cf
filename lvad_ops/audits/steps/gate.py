"""Decides whether an audit's images may go on."""

from __future__ import annotations

from lvad_ops.audits import gate_wording
from lvad_ops.audits.history.earlier_audits import last_accepted
from lvad_ops.audits.review.apply_decisions import history_since
from lvad_ops.audits.review.waivers import undone_waiver
from lvad_ops.audits.steps.results import current_checks
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import Checks, Summary
from lvad_ops.errors import InputError
from lvad_ops.gates import limits as rules
from lvad_ops.gates.records import Judgement, Verdict
from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.phrases import count
from lvad_ops.report.latest import publish_latest
from lvad_ops.report.records import Report
from lvad_ops.settings import GateSettings
from lvad_ops.storage.store import Store


def gate(store: Store, report: Report, limits: GateSettings, task: str | None = None) -> Verdict:
    """Judge an audit. If it was accepted since its report, that report's revision is judged.

    A limit that could not be checked is an error, and the run then gets no verdict.
    """
    checks = store.step(report.results, Checks)
    revised, latest = current_checks(store, checks), store.latest(report.run_location, Report)
    if latest and latest.results == revised.location != checks.location:
        report, checks = latest, revised
    if unchecked := unchecked_limits(checks.summary, limits):
        raise InputError(" ".join(unchecked))
    audit = StoredAudit(store, checks)
    summary = checks.summary
    if undone := undone_waiver(checks, history_since(audit)):
        summary = summary.model_copy(update={"acceptance": None, "undone_waiver": undone})
    judgement = judge(summary, limits, audit.run.name)
    return record_verdict(store, report, judgement, task)


def judge(summary: Summary, limits: GateSettings, name: str) -> Judgement:
    """The user's limits, and the rules on drift and on lost images."""
    losses = rules.mostly_unreadable(summary, limits, summary.waived_unreadable)
    if summary.loss and summary.loss.large:
        losses.append(gate_wording.loss(summary.loss))
    if summary.lost_boxes and summary.lost_boxes.large:
        losses.append(gate_wording.lost_boxes(summary.lost_boxes))
    if losses:
        losses[-1] += f" {gate_wording.loss_remedy(name)}"
    drift = gate_wording.refused_drift(summary, name)
    if summary.undone_waiver and not (losses or drift):
        drift = gate_wording.undone_waiver(summary.undone_waiver, name)
    judgement = rules.apply_limits(summary, limits)
    if boxes := summary.boxes:
        judgement.over_limits += rules.limits_on_findings(
            boxes.flagged, boxes.issues, boxes.count, "boxes", limits
        )
    waivable = {"losses": losses, "drift": drift, "drift_acceptance": summary.acceptance}
    return judgement.model_copy(update=waivable)


def unchecked_limits(summary: Summary, limits: GateSettings) -> list[str]:
    """A sentence for each limit on something that could not be looked for."""
    unknown = limits.max_issue_shares.keys() - summary.titles.keys()
    reasons = summary.unchecked | dict.fromkeys(unknown, "no check of this audit raises it")
    sentences = rules.unchecked_limits(
        limits, _left_open_by_small_classes(summary, limits) | reasons
    )
    nothing_is_judged = all(group.too_small for group in summary.classes) and "outlier" in reasons
    if limits.max_flagged_share is not None and nothing_is_judged:
        sentences.append(
            f"The limit on flagged images cannot be checked, because {reasons['outlier']}."
        )
    return sentences


def _left_open_by_small_classes(summary: Summary, limits: GateSettings) -> dict[str, str]:
    """The issues whose limits the images that could not be judged might or might not exceed."""
    unjudged = sum(group.images for group in summary.classes if group.too_small)
    reason = (
        f"a class needs {MIN_TO_JUDGE} distinct images to be judged, and smaller classes hold "
        f"{count(unjudged, 'image')}"
    )
    return {
        issue: reason
        for issue, limit in limits.max_issue_shares.items()
        if issue in ("outlier", "label")
        and 0 <= limit * summary.images - summary.issues.get(issue, 0) < unjudged
    }


def record_verdict(
    store: Store, report: Report, judgement: Judgement, task: str | None, by_task: bool = True
) -> Verdict:
    verdict = rules.commit_verdict(store, report, judgement, task, by_task)
    publish(store, store.run_of(report).name)
    return verdict


def publish(store: Store, name: str) -> None:
    """Bring the name's latest files up to date.

    The clean manifest there is that of the last audit that passed, so that it is safe to train on.
    """

    def newest() -> dict[str, str | None]:
        report = store.step(next(store.steps(name, "audit", Verdict)).report, Report)
        checks, passed = store.step(report.results, Checks), last_accepted(store, name)
        clean = StoredAudit.judged_by(store, passed).checks.clean if passed else None
        return {
            "audit.html": report.page,
            "audit.parquet": checks.results,
            "findings.parquet": checks.findings,
            "objects.parquet": checks.objects if checks.summary.boxes else None,
            # After an undo, the last audit that passed can be so old that its files are deleted.
            "clean.parquet": clean if clean and store.folder.exists(clean) else None,
        }

    publish_latest(store, name, newest)
