"""Pages across runs: everything, one data set, and one model."""

from typing import Any

from fastapi import APIRouter, Request, Response

from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.summary import Checks
from lvad_ops.defects.versions import Models, Version
from lvad_ops.gates.records import Counts
from lvad_ops.phrases import percent
from lvad_ops.report import charts
from lvad_ops.storage.records import Run, run_location_of
from lvad_ops.storage.store import Store
from lvad_ops.web.access import StoreDep, Visitor, VisitorDep, not_found
from lvad_ops.web.outcomes import RunOutcome, history, last_training
from lvad_ops.web.rendering import page

TREND_RUNS, CHART_RUNS, LISTED_RUNS, LISTED_DECISIONS = 14, 90, 20, 100

router = APIRouter()


@router.get("/")
def overview(request: Request, store: StoreDep, visitor: VisitorDep) -> Response:
    data_sets, models = [], []
    for name in store.folder.names("runs"):
        if audits := history(store, visitor, name, "audit", TREND_RUNS):
            data_sets.append({"name": name, **_latest(audits)})
        training = last_training(store, visitor, name)
        inspections = history(store, visitor, name, "inspect", TREND_RUNS)
        if training or inspections:
            live = Models(store, name).live()
            models.append(
                {
                    "name": name,
                    "live": live if live and visitor.sees(run_of_version(store, live)) else None,
                    "training": training,
                    **_latest(inspections),
                }
            )
    data_sets.sort(key=lambda row: not _needs_attention(row["last"]))
    models.sort(key=lambda row: not _needs_attention(row["last"], row["training"]))
    return page(request, "overview.html", data_sets=data_sets, models=models)


@router.get("/datasets/{name}")
def data_set(name: str, request: Request, store: StoreDep, visitor: VisitorDep) -> Response:
    audits = history(store, visitor, known_name(store, name), "audit", CHART_RUNS)
    if not audits:
        raise not_found()
    steps, _ = _series(audits)
    counts = [a.results.summary for a in reversed(audits) if isinstance(a.results, Checks)]
    titles = {issue: title for summary in counts for issue, title in summary.titles.items()}
    issues = {
        title: [c.issues.get(issue, 0) / (c.images or 1) for c in counts]
        for issue, title in titles.items()
        if any(issue in c.issues for c in counts)
    }
    drifts = [c.drift.effect if c.drift else None for c in counts]
    sizes = {"Images": [c.images for c in counts], "Flagged": [c.flagged for c in counts]}
    limit = counts[-1].drift.limit if counts and counts[-1].drift else None
    # Decisions belong to the name, and so to the DAG that audits it now.
    newest = next(store.runs(name, "audit"))
    decisions = Decisions(store, name).standing() if visitor.sees(newest) else []
    return page(
        request,
        "data_set.html",
        name=name,
        audits=audits[:LISTED_RUNS],
        **_latest(audits),
        charts={
            "Size": charts.line_chart(steps, sizes, charts.whole, least_top=4),
            "Issue rates": charts.line_chart(steps, issues, percent, least_top=0.01),
            "Drift": charts.line_chart(
                steps, {"Unlike the known": drifts}, percent, least_top=0.1, limit=limit
            ),
        },
        decisions=decisions[::-1][:LISTED_DECISIONS],
        decision_count=len(decisions),
        may_edit=visitor.edits(newest),
    )


@router.get("/models/{name}")
def model(name: str, request: Request, store: StoreDep, visitor: VisitorDep) -> Response:
    models = Models(store, known_name(store, name))
    trainings = history(store, visitor, name, "retrain", LISTED_RUNS)
    inspections = history(store, visitor, name, "inspect", CHART_RUNS)
    if not trainings and not inspections:
        raise not_found()
    versions = visible_versions(store, visitor, models)
    changes = [change for change in models.changes() if change.version in versions]
    live = models.live_change()
    steps, counts = _series(inspections)
    return page(
        request,
        "model.html",
        name=name,
        versions=list(versions.values())[::-1],
        live=live if live and live.version in versions else None,
        changes=changes[::-1],
        trainings=trainings,
        inspections=inspections[:LISTED_RUNS],
        chart=_flagged_chart(steps, counts),
        may_edit=visitor.edits(*(run for _, run in versions.values())),
    )


def known_name(store: Store, name: str) -> str:
    if name not in store.folder.names("runs"):
        raise not_found()
    return name


def run_of_version(store: Store, version: Version) -> Run:
    return store.run(run_location_of(version.selection))


def visible_versions(
    store: Store, visitor: Visitor, models: Models
) -> dict[str, tuple[Version, Run]]:
    with_runs = ((version, run_of_version(store, version)) for version in models.versions())
    return {version.version: (version, run) for version, run in with_runs if visitor.sees(run)}


def _latest(outcomes: list[RunOutcome]) -> dict[str, Any]:
    return {
        "last": outcomes[0] if outcomes else None,
        "judged": next((outcome for outcome in outcomes if outcome.results), None),
        "trend": _flagged_chart(*_series(outcomes)),
    }


def _series(outcomes: list[RunOutcome]) -> tuple[list[str], list[Counts]]:
    """The times and counts of the runs that have results, oldest first."""
    judged = [(o.run.started, o.report.counts) for o in reversed(outcomes) if o.report]
    return [f"{time:%Y-%m-%d %H:%M}" for time, _ in judged], [counts for _, counts in judged]


def _flagged_chart(steps: list[str], counts: list[Counts]) -> charts.Chart:
    shares = {"Flagged": [c.flagged / (c.images or 1) for c in counts]}
    return charts.line_chart(steps, shares, percent, least_top=0.01)


def _needs_attention(*outcomes: Any) -> bool:
    return any(outcome and outcome.needs_attention for outcome in outcomes)
