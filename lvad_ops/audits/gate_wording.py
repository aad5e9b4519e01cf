"""Sentences on why a gate failed, and on what accepting an audit has done."""

from __future__ import annotations

import re

from lvad_ops import phrases
from lvad_ops.audits import wording
from lvad_ops.audits.history.loss import BATCH_ALLOWANCE
from lvad_ops.audits.summary import Loss, Summary
from lvad_ops.gates.limits import over_limit
from lvad_ops.gates.records import Verdict
from lvad_ops.storage.records import Run


def loss(lost: Loss) -> str:
    if lost.classes:
        return f"{wording.emptied_classes(lost)}."
    state = "accepted images are gone or unreadable, and no new ones replace them"
    text = over_limit(state, lost.missing, lost.expected, lost.limit)
    if lost.replaced:
        text += f" The folder was replaced, so each new image stands for {BATCH_ALLOWANCE}."
    return text


def lost_boxes(lost: Loss) -> str:
    state = "boxes are gone from the accepted images that remain"
    return over_limit(state, lost.missing, lost.expected, lost.limit)


def undone_waiver(number: int, name: str) -> str:
    return (
        f"This audit relied on decision {number}, which has been undone. Audit again. Or, if "
        f"its images belong, run `lvad-ops accept --name {name}`."
    )


def loss_remedy(name: str) -> str:
    return f"Restore the files or, if this is intended, run `lvad-ops accept --name {name}`."


def source_change(summary: Summary) -> str | None:
    if summary.previous_source is None:
        return None
    return f"The source has changed: the last accepted audit read {summary.previous_source}."


def refused_drift(summary: Summary, name: str) -> str | None:
    """Why the gate fails for drift, and the ways on. None if it does not."""
    found = summary.drift
    if found is None or not found.fails_gate:
        return None
    if found.large:
        text = wording.drift(found).replace("Large", "Drift is large", 1)
        text += f" The limit is {found.limit:.0%}."
    else:
        text = wording.drift(found).replace("Not tested", "Drift could not be tested", 1)
    if changed := source_change(summary):
        text += f" {changed} If this is another data set, give it another name."
    return (
        f"{text} If these images belong, run `lvad-ops accept --name {name}`. If not, delete "
        f"them or run `lvad-ops review remove --drifted --name {name}`, and restore any files that "
        "were moved or overwritten."
    )


def still_flagged(summary: Summary, name: str) -> str | None:
    """Which images of an accepted batch are not clean, and why."""
    issues, batch = summary.drifted_issues, summary.drifted
    if not issues:
        return None
    told = ", ".join(f"{files:,} {phrases.issue_names([issue])}" for issue, files in issues.items())
    return (
        f"{sum(issues.values()):,} of the batch's {batch:,} images stay out for findings of their "
        f"own: {told}. To keep them all, run `lvad-ops review keep --drifted --name {name}`."
    )


def asset_is_behind(verdict: Verdict, run: Run) -> str | None:
    """What remains to do after an acceptance, until the gate's task has run again."""
    if verdict.by_task or not verdict.accepted or not run.origin.in_airflow:
        return None
    task = f"the task {verdict.task}" if verdict.task else "the gate's task"
    return (
        f"The asset is not updated yet. To wake the DAGs that wait for it, clear {task} in the "
        f"run {run.origin.run_id} of the DAG {run.origin.dag_id}, or wait for the next audit."
    )


def without_commands(text: str) -> str:
    """Drop the sentences that name a command, for pages that have buttons instead."""
    sentences = re.split(r"(?<=\.) (?=[A-Z])", text)
    return " ".join(each for each in sentences if "`lvad-ops " not in each)
