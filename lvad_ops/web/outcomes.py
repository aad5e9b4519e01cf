"""How runs ended, as far as the store tells."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import chain, islice
from typing import Literal

from lvad_ops.audits.summary import Checks
from lvad_ops.concurrency import READ_THREADS, threaded_map
from lvad_ops.defects.inspection.records import Inspection
from lvad_ops.defects.records import Evaluation, Promotion
from lvad_ops.defects.versions import Models
from lvad_ops.gates.records import Verdict
from lvad_ops.report.records import Report
from lvad_ops.scans.records import Scan
from lvad_ops.storage.folder import shown
from lvad_ops.storage.records import Pipeline, Run, Stop, run_location_of
from lvad_ops.storage.store import Store
from lvad_ops.web.access import Visitor

HOURS_TO_STALL = 12
SKIPPED_RUNS_READ = 14

State = Literal[
    "passed",
    "warning",
    "promoted",
    "not live",
    "gate failed",
    "failed",
    "skipped",
    "unfinished",
    "stalled",
]


@dataclass(frozen=True)
class RunOutcome:
    run: Run
    state: State
    # Why its gate failed, or why the run failed or was skipped.
    reasons: list[str]
    report: Report | None = None
    results: Checks | Inspection | None = None
    verdict: Verdict | None = None
    evaluation: Evaluation | None = None

    @property
    def needs_attention(self) -> bool:
        return self.state in ("gate failed", "failed", "stalled", "warning")


def outcome_of(store: Store, run: Run) -> RunOutcome:
    if run.pipeline == "retrain":
        evaluation = store.latest(run.location, Evaluation)
        if evaluation is None:
            return RunOutcome(run, *_stopped(store, run))
        state: State = "not live" if evaluation.accepted else "gate failed"
        state = "promoted" if store.latest(run.location, Promotion) else state
        return RunOutcome(run, state, evaluation.breaches, evaluation=evaluation)

    report, verdict = (store.latest(run.location, Report), store.latest(run.location, Verdict))
    if report is None:
        return RunOutcome(run, *_stopped(store, run))
    results: Checks | Inspection = (
        store.step(report.results, Checks)
        if run.pipeline == "audit"
        else store.step(report.results, Inspection)
    )
    # After a task was cleared, the last verdict may be on an earlier report.
    if verdict is None or verdict.report != report.location:
        return RunOutcome(run, *_stopped(store, run), report, results)
    if verdict.accepted and isinstance(results, Inspection) and results.warnings:
        return RunOutcome(run, "warning", results.warnings, report, results, verdict)
    state = "passed" if verdict.accepted else "gate failed"
    return RunOutcome(run, state, verdict.breaches, report, results, verdict)


def history(
    store: Store, visitor: Visitor, name: str, pipeline: Pipeline, most: int
) -> list[RunOutcome]:
    """The last runs that the visitor may see, newest first."""
    runs: Iterator[Run] = islice(filter(visitor.sees, store.runs(name, pipeline)), most)
    return list(threaded_map(lambda run: outcome_of(store, run), runs, threads=READ_THREADS))


def sources_of(store: Store, outcomes: list[RunOutcome]) -> dict[str, str]:
    """What each run with results has read, by the run's location."""
    judged = [outcome.results for outcome in outcomes if outcome.results]
    scans = threaded_map(lambda step: store.step(step.scan, Scan), judged, threads=READ_THREADS)
    return {step.run_location: shown(scan.given) for step, scan in zip(judged, scans, strict=True)}


def last_training(store: Store, visitor: Visitor, name: str) -> RunOutcome | None:
    """The newest run that had something to do."""
    # On data that never changes, every night adds a skipped run. Those are not all read.
    trained = (store.run(run_location_of(v.model)) for v in Models(store, name).newest())
    runs = chain(islice(store.runs(name, "retrain"), SKIPPED_RUNS_READ), trained)
    outcomes = (outcome_of(store, run) for run in runs if visitor.sees(run))
    return next((outcome for outcome in outcomes if outcome.state != "skipped"), None)


def _stopped(store: Store, run: Run) -> tuple[State, list[str]]:
    stop = store.latest(run.location, Stop)
    if stop is None and datetime.now(UTC) - run.started > timedelta(hours=HOURS_TO_STALL):
        # A task that is killed records nothing.
        return "stalled", [f"It has not reached its gate in {HOURS_TO_STALL} hours."]
    if stop is None:
        return "unfinished", []
    if stop.skipped:
        return "skipped", [stop.reason]
    return "failed", [f"In the task {stop.task}: {stop.reason}" if stop.task else stop.reason]
