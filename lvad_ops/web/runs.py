"""Pages of one run."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from starlette.background import BackgroundTask

from lvad_ops.audits.checks.duplicates import COPY_ISSUES
from lvad_ops.audits.exports.export import export
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import Checks
from lvad_ops.defects.records import PseudoDefects, Selection, Training
from lvad_ops.defects.versions import Models
from lvad_ops.report import charts
from lvad_ops.report.gallery import ANY_CLASS
from lvad_ops.storage.folder import Folder, shown
from lvad_ops.storage.records import Origin, Pipeline
from lvad_ops.storage.scratch_folders import ScratchFolder
from lvad_ops.storage.store import Store
from lvad_ops.web.access import StoreDep, VisitorDep, not_found
from lvad_ops.web.outcomes import RunOutcome, outcome_of
from lvad_ops.web.overviews import known_name, run_of_version
from lvad_ops.web.rendering import Links, page
from lvad_ops.web.tiles import Tiles

RUN = "/runs/{name}/{pipeline}/{key}"
TILES_PER_PAGE = 48
LOSS_POINTS = 70

router = APIRouter()


def visible_outcome(
    name: str, pipeline: Pipeline, key: str, store: StoreDep, visitor: VisitorDep
) -> RunOutcome:
    """The request's words only ever pick among the runs that the store lists."""
    runs = f"runs/{known_name(store, name)}/{pipeline}"
    if key in store.folder.names(runs):
        with suppress(FileNotFoundError):
            if visitor.sees(run := store.run(f"{runs}/{key}")):
                return outcome_of(store, run)
    raise not_found()


OutcomeDep = Annotated[RunOutcome, Depends(visible_outcome)]


def tiles_of(outcome: OutcomeDep, store: StoreDep) -> Tiles:
    if outcome.report is None or outcome.results is None:
        raise not_found()
    return Tiles(store, outcome.run, outcome.report, outcome.results)


TilesDep = Annotated[Tiles, Depends(tiles_of)]


def audit_of(outcome: OutcomeDep, store: StoreDep) -> StoredAudit:
    if not isinstance(outcome.results, Checks):
        raise not_found()
    return StoredAudit(store, outcome.results)


AuditDep = Annotated[StoredAudit, Depends(audit_of)]


@router.get("/dag-run")
def dag_run(
    dag_id: str, run_id: str, request: Request, store: StoreDep, visitor: VisitorDep
) -> Response:
    """The tab, which Airflow shows on the runs of every DAG."""
    if not visitor.may("GET", dag_id):
        raise HTTPException(403, "You may not see this DAG.")
    runs = list(store.runs_of(Origin(dag_id=dag_id, run_id=run_id)))
    if len(runs) == 1:
        return RedirectResponse(Links(request).run(runs[0]))
    return page(request, "dag_run.html", outcomes=[outcome_of(store, run) for run in runs])


@router.get(RUN)
def run_page(
    request: Request,
    outcome: OutcomeDep,
    store: StoreDep,
    visitor: VisitorDep,
    view: str = "",
    label: str = ANY_CLASS,
    new: bool = False,
    number: Annotated[int, Query(alias="page", ge=1)] = 1,
) -> Response:
    common: dict[str, Any] = {"outcome": outcome, "run": outcome.run}
    if outcome.run.pipeline == "retrain":
        return page(request, "retraining.html", **common, **_retraining(store, outcome))
    if outcome.report is None:
        return page(request, "run.html", **common)

    tiles = tiles_of(outcome, store)
    is_audit = isinstance(tiles.results, Checks)
    template = "audit_run.html" if is_audit else "inspection_run.html"
    common |= {
        "results": tiles.results,
        "summary": tiles.results.summary,
        "source": shown(tiles.scan.given),
        "notes": tiles.scan.notes,
        "histogram": outcome.report.histogram,
        "may_edit": False,
    }
    if not tiles.gallery.exists():
        deleted = not store.folder.exists(outcome.report.page)
        return page(request, template, **common, pruned=True, deleted=deleted)

    counts = tiles.gallery.counts(label, new)
    drifted = outcome.verdict and outcome.verdict.drift and outcome.verdict.waivable
    first_views = ("drift" if drifted else "", "flagged", "boxes:flagged")
    view = view or next((v for v in first_views if v in counts), "all")
    span = tiles.gallery.span(view, label, new)
    last = max(1, math.ceil(len(span) / TILES_PER_PAGE))
    number = min(number, last)
    # Decisions change the next audit of the name, and marks its next model.
    affected = (
        [next(store.runs(outcome.run.name, "audit"))]
        if is_audit
        else [run_of_version(store, v) for v in Models(store, outcome.run.name).versions()]
    )
    common["may_edit"] = visitor.edits(outcome.run, *affected)
    return page(
        request,
        template,
        **common,
        pruned=False,
        deleted=False,
        labels=tiles.gallery.labels(),
        new_labels=tiles.new_labels(),
        chosen={"view": view, "label": label, "new": new},
        in_groups=view in COPY_ISSUES,
        counts=counts,
        tiles=tiles.reviewed(span[(number - 1) * TILES_PER_PAGE :][:TILES_PER_PAGE]),
        paging={"page": number, "last": last},
    )


@router.get(RUN + "/images/{number}")
def image(number: int, request: Request, tiles: TilesDep) -> Response:
    """What opens over the gallery."""
    (tile,) = tiles.shown([number])
    # A box is shown on its image.
    (whole,) = [None] if tile["whole"] is None else tiles.shown([tile["whole"]])
    picture = tiles.preview(whole or tile) or (whole or tile)["thumbnail"]
    nearest = tiles.shown(tile["nearest"])
    return page(request, "image.html", image=tile, whole=whole, picture=picture, nearest=nearest)


@router.get(RUN + "/report")
def report(tiles: TilesDep, store: StoreDep) -> Response:
    return HTMLResponse(store.read(tiles.report.page))


@router.get(RUN + "/exports/{file}")
def download(
    file: Literal["clean.csv", "clean.parquet", "findings.csv", "findings.parquet", "objects.csv"],
    audit: AuditDep,
) -> Response:
    """Written afresh, so that it has the decisions that were made a moment ago."""
    if file == "objects.csv" and audit.checks.summary.boxes is None:
        raise not_found()
    scratch = ScratchFolder()
    folder = Path(scratch.name, "export")
    export(audit, Folder.at(folder))
    return FileResponse(
        folder / file,
        filename=f"{audit.run.name}-{file}",
        background=BackgroundTask(scratch.cleanup),
    )


def _retraining(store: Store, outcome: RunOutcome) -> dict[str, Any]:
    location = outcome.run.location
    samples, training = store.latest(location, PseudoDefects), store.latest(location, Training)
    has_sheet = samples and store.folder.exists(samples.contact_sheet)
    return {
        "selection": store.latest(location, Selection),
        "samples": samples,
        "contact_sheet": store.read(samples.contact_sheet) if samples and has_sheet else None,
        "training": training,
        "losses": training and _loss_chart(training.losses),
    }


def _loss_chart(losses: list[float]) -> charts.Chart:
    """Means over a few steps, as single batches are noisy."""
    width = math.ceil(len(losses) / LOSS_POINTS)
    starts = range(0, len(losses), width)
    means = [sum(part := losses[start : start + width]) / len(part) for start in starts]
    steps = [f"step {min(start + width, len(losses)):,}" for start in starts]
    return charts.line_chart(steps, {"Loss": means}, "{:.3g}".format, least_top=0.01)
