"""What people change from the pages. Each needs the right to edit the DAG."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, Field

from lvad_ops.audits import wording
from lvad_ops.audits.review import accept as accepting
from lvad_ops.audits.review import decide as review
from lvad_ops.audits.review.decisions import Action, Decisions, Target
from lvad_ops.defects.inspection.marking import MOST_AT_ONCE, mark_images
from lvad_ops.defects.inspection.records import Inspection
from lvad_ops.defects.marks import MarkKind
from lvad_ops.defects.threshold import set_threshold
from lvad_ops.defects.versions import Models
from lvad_ops.defects.wording import BADGES
from lvad_ops.errors import InputError
from lvad_ops.operators.connections import open_folder
from lvad_ops.report.gallery import Tile
from lvad_ops.web.access import (
    StoreDep,
    VisitorDep,
    known_name,
    not_found,
    run_of_version,
    visible_versions,
)
from lvad_ops.web.models import ThresholdTarget
from lvad_ops.web.rendering import Links
from lvad_ops.web.runs import RUN, AuditDep, OutcomeDep, TilesDep
from lvad_ops.web.tiles import Tiles

router = APIRouter()


def editable_data_set(name: str, store: StoreDep, visitor: VisitorDep) -> Decisions:
    """Decisions belong to the name, and so to the DAG that audits it now."""
    newest = next(store.runs(known_name(store, name), "audit"), None)
    if newest is None or not visitor.sees(newest):
        raise not_found()
    visitor.require_edit(newest)
    return Decisions(store, name)


def editable_run(outcome: OutcomeDep, visitor: VisitorDep) -> None:
    visitor.require_edit(outcome.run)


def editable_model(name: str, store: StoreDep, visitor: VisitorDep) -> Models:
    models = Models(store, known_name(store, name))
    if not visible_versions(store, visitor, models):
        raise not_found()
    visitor.require_edit(*(run_of_version(store, version) for version in models.versions()))
    return models


DecisionsDep = Annotated[Decisions, Depends(editable_data_set)]


class DecisionRequest(BaseModel):
    action: Action
    tiles: list[int] = Field(min_length=1, max_length=1000)
    # Tiles are numbered afresh if the report's task is cleared.
    report: str
    label: str | None = Field(None, max_length=255)


class MarkRequest(BaseModel):
    action: MarkKind
    tiles: list[int] = Field(min_length=1, max_length=MOST_AT_ONCE)
    report: str


class Undoing(BaseModel):
    number: int


class Rollback(BaseModel):
    to: str
    # The change of the live model that the page showed, so that a newer one is not overridden.
    after: int


class NewThreshold(ThresholdTarget):
    # As in a rollback.
    after: int


@router.post(RUN + "/decisions", dependencies=[Depends(editable_run)])
def decide(
    asked: DecisionRequest,
    decisions: DecisionsDep,
    audit: AuditDep,
    tiles: TilesDep,
    visitor: VisitorDep,
) -> dict[str, Any]:
    chosen = _chosen_tiles(asked, tiles)
    if others := [tile for tile in chosen if not tile["content_id"]]:
        raise InputError(f"{others[0]['path']} was not read, so there is nothing to decide on.")
    if (
        asked.action == "relabel"
        and audit.checks.summary.boxes
        and any(tile["whole"] is None for tile in chosen)
    ):
        raise InputError("Here it is boxes that have labels. Choose among the boxes' filters.")
    if any(tile["duplicate_group"] or tile["status"] != "ok" for tile in chosen):
        # Only the whole results tell which files have the same bytes.
        choice = review.Choice([tile["path"] for tile in chosen])
        made = review.decide(audit, asked.action, choice, visitor.name, asked.label)
    else:
        targets = [Target.model_validate(tile) for tile in chosen]
        made = decisions.add(asked.action, targets, visitor.name, asked.label)
    return {"number": made.number, "badge": wording.decided(made), "text": wording.decision(made)}


@router.post(RUN + "/marks", dependencies=[Depends(editable_run), Depends(editable_model)])
def mark(
    asked: MarkRequest, tiles: TilesDep, store: StoreDep, visitor: VisitorDep
) -> dict[str, Any]:
    if not isinstance(tiles.results, Inspection):
        raise not_found()
    chosen = _chosen_tiles(asked, tiles)
    if unreadable := [tile["path"] for tile in chosen if tile["status"] != "ok"]:
        raise InputError(f"{unreadable[0]} could not be read, so it cannot be marked.")
    opener = partial(open_folder, conn_id=tiles.scan.connection)
    made = mark_images(store, tiles.results, asked.action, chosen, visitor.name, opener)
    return {"badge": BADGES[asked.action], "text": str(made)}


def _chosen_tiles(asked: DecisionRequest | MarkRequest, tiles: Tiles) -> list[Tile]:
    if asked.report != tiles.report.attempt:
        raise InputError("This run's report has been written again. Reload the page.")
    return tiles.bare(asked.tiles)


@router.post(RUN + "/accept", dependencies=[Depends(editable_run), Depends(editable_data_set)])
def accept(request: Request, audit: AuditDep, visitor: VisitorDep) -> dict[str, Any]:
    """`next` is the request to Airflow that repeats the gate's task, and so updates the asset."""
    verdict = accepting.accept(audit, visitor.name)
    repeat = Links(request).clear_gate(audit.run, verdict) if verdict.accepted else None
    return {"accepted": verdict.accepted, "next": repeat}


@router.post(RUN + "/reject", dependencies=[Depends(editable_run), Depends(editable_data_set)])
def reject(audit: AuditDep, visitor: VisitorDep) -> dict[str, Any]:
    """Remove the drifted batch, which is what the gallery shows as drifted."""
    made = review.decide(audit, "remove", review.Choice(drifted=True), visitor.name)
    return {"number": made.number}


@router.post("/datasets/{name}/undo", dependencies=[Depends(editable_data_set)])
def undo(name: str, undoing: Undoing, store: StoreDep, visitor: VisitorDep) -> dict[str, Any]:
    return {"text": wording.decision(accepting.undo(store, name, visitor.name, undoing.number))}


@router.post("/models/{name}/rollback")
def roll_back(
    rollback: Rollback, models: Annotated[Models, Depends(editable_model)], visitor: VisitorDep
) -> dict[str, Any]:
    version = models.version(rollback.to).version
    if rollback.after != len(models.changes()):
        raise InputError("The live model has changed since this page was loaded. Reload it.")
    change = models.make_live(version, after=rollback.after, reason="rollback", by=visitor.name)
    return {"live_version": change.version}


@router.post("/models/{name}/threshold")
def apply_threshold(
    asked: NewThreshold,
    models: Annotated[Models, Depends(editable_model)],
    store: StoreDep,
    visitor: VisitorDep,
) -> dict[str, Any]:
    version = set_threshold(store, models, visitor.name, after=asked.after, **asked.as_argument())
    return {"live_version": version.version}
