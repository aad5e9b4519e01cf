"""Pages across runs: everything, and one data set."""

from typing import Any

from fastapi import APIRouter, Request, Response

from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.summary import Checks
from lvad_ops.defects.versions import Models
from lvad_ops.phrases import percent
from lvad_ops.report import charts
from lvad_ops.web.access import StoreDep, VisitorDep, known_name, not_found, run_of_version
from lvad_ops.web.outcomes import RunOutcome, history, last_training, sources_of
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
    steps = _times(audits)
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
        sources=sources_of(store, audits[:LISTED_RUNS]),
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


def _latest(outcomes: list[RunOutcome]) -> dict[str, Any]:
    return {
        "last": outcomes[0] if outcomes else None,
        "judged": next((outcome for outcome in outcomes if outcome.results), None),
        "trend": flagged_chart(outcomes),
    }


def _times(outcomes: list[RunOutcome]) -> list[str]:
    """Those of the runs that have results, oldest first."""
    return [f"{o.run.started:%Y-%m-%d %H:%M}" for o in reversed(outcomes) if o.report]


def flagged_chart(outcomes: list[RunOutcome]) -> charts.Chart:
    counts = [outcome.report.counts for outcome in reversed(outcomes) if outcome.report]
    shares = {"Flagged": [c.flagged / (c.images or 1) for c in counts]}
    return charts.line_chart(_times(outcomes), shares, percent, least_top=0.01)


def _needs_attention(*outcomes: Any) -> bool:
    return any(outcome and outcome.needs_attention for outcome in outcomes)
