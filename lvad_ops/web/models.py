"""Pages of one model: its versions, another threshold, and what sets a version apart."""

from contextlib import suppress
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from lvad_ops.defects.records import Selection
from lvad_ops.defects.threshold import preview_threshold
from lvad_ops.defects.training.selected import trained_on
from lvad_ops.defects.versions import Models, Version
from lvad_ops.errors import InputError, LvadOpsError
from lvad_ops.storage.folder import shown
from lvad_ops.storage.records import run_location_of
from lvad_ops.storage.store import Store
from lvad_ops.web.access import (
    StoreDep,
    Visitor,
    VisitorDep,
    known_name,
    not_found,
    visible_versions,
)
from lvad_ops.web.outcomes import history, sources_of
from lvad_ops.web.overviews import CHART_RUNS, LISTED_RUNS, flagged_chart
from lvad_ops.web.rendering import page

router = APIRouter()

Goal = Literal["false_alarm_rate", "recall", "value"]


class ThresholdTarget(BaseModel):
    """What a threshold is set by. The pages give rates in percent."""

    goal: Goal
    figure: float

    def as_argument(self) -> dict[str, float]:
        return {self.goal: self.figure if self.goal == "value" else self.figure / 100}


@router.get("/models/{name}")
def model(
    name: str,
    request: Request,
    store: StoreDep,
    visitor: VisitorDep,
    goal: Goal = "false_alarm_rate",
    figure: float | None = None,
) -> Response:
    models = Models(store, known_name(store, name))
    trainings = history(store, visitor, name, "retrain", LISTED_RUNS)
    inspections = history(store, visitor, name, "inspect", CHART_RUNS)
    if not trainings and not inspections:
        raise not_found()
    versions = visible_versions(store, visitor, models)
    live = models.live_change()
    live = live if live and live.version in versions else None
    preview: dict[str, Any] = {"goal": goal, "figure": figure, "found": None, "refusal": None}
    if live and figure is not None:
        target = ThresholdTarget(goal=goal, figure=figure).as_argument()
        try:
            preview["found"] = preview_threshold(store, models, versions[live.version][0], **target)
        except InputError as error:
            preview["refusal"] = str(error)
    return page(
        request,
        "model.html",
        name=name,
        versions=versions,
        live=live,
        changes=[change for change in models.changes() if change.version in versions][::-1],
        trainings=trainings,
        inspections=inspections[:LISTED_RUNS],
        sources=sources_of(store, inspections[:LISTED_RUNS]),
        chart=flagged_chart(inspections),
        preview=preview,
        may_edit=visitor.edits(*(run for _, run in versions.values())),
    )


@router.get("/models/{name}/{version}")
def version_page(
    name: str, version: str, request: Request, store: StoreDep, visitor: VisitorDep
) -> Response:
    models = Models(store, known_name(store, name))
    versions, live = visible_versions(store, visitor, models), models.live_change()
    if version not in versions:
        raise not_found()
    names = dict.fromkeys([version, *([live.version] if live and live.version in versions else [])])
    sides = [_described(store, visitor, versions[each][0]) for each in names]
    trained = [side["trained_on"] for side in sides]
    can_compare = len(trained) == 2 and all(trained)
    return page(
        request,
        "version.html",
        name=name,
        run=versions[version][1],
        sides=sides,
        live=live,
        only=[len(trained[0] - trained[1]), len(trained[1] - trained[0])] if can_compare else None,
    )


def _described(store: Store, visitor: Visitor, version: Version) -> dict[str, Any]:
    """What a version was made from, as far as pruning has left its records."""
    found: dict[str, Any] = {"version": version, "source": "", "audit": None, "trained_on": set()}
    with suppress(LvadOpsError, FileNotFoundError):
        selection = store.step(version.selection, Selection)
        audit = store.run(run_location_of(selection.audit))
        found |= {"source": shown(selection.source), "audit": audit} if visitor.sees(audit) else {}
        found["trained_on"] = trained_on(store, version)
    return found
