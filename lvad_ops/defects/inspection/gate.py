"""Decides whether an inspected batch is within its limits."""

from __future__ import annotations

from functools import partial

from lvad_ops.defects.inspection.records import Inspection
from lvad_ops.errors import InputError
from lvad_ops.gates import limits as rules
from lvad_ops.gates.records import Counts, Judgement, Verdict
from lvad_ops.report.latest import publish_latest
from lvad_ops.report.records import Report
from lvad_ops.settings import GateSettings
from lvad_ops.storage.store import Store


def gate(store: Store, report: Report, limits: GateSettings, task: str | None = None) -> Verdict:
    """Commit the verdict on an inspection, and update the copies of the name's latest files."""
    reasons = dict.fromkeys(limits.max_issue_shares, "an inspection looks only for defects")
    if unchecked := rules.unchecked_limits(limits, reasons):
        raise InputError(" ".join(unchecked))
    verdict = rules.commit_verdict(store, report, judge(report.counts, limits), task)
    name = store.run_of(report).name
    publish_latest(store, name, partial(_newest_files, store, name))
    return verdict


def _newest_files(store: Store, name: str) -> dict[str, str]:
    report = store.step(next(store.steps(name, "inspect", Verdict)).report, Report)
    results = store.step(report.results, Inspection).results
    return {"inspection.html": report.page, "inspection.parquet": results}


def judge(counts: Counts, limits: GateSettings) -> Judgement:
    """Compare an inspection's counts with the limits, without recording anything."""
    judgement = rules.apply_limits(counts, limits)
    breaches = judgement.over_limits + rules.mostly_unreadable(counts, limits)
    return judgement.model_copy(update={"over_limits": breaches})
