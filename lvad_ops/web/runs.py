"""Pages of one run."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse, HTMLResponse, RedirectResponse
from starlette.background import BackgroundTask

from lvad_ops.audits.checks.duplicates import COPY_ISSUES
from lvad_ops.audits.exports.export import export
from lvad_ops.audits.stored import StoredAudit, last_audit
from lvad_ops.audits.summary import Checks
from lvad_ops.defects.drawing import heat_scale
from lvad_ops.defects.inspection.download import write_marked_results
from lvad_ops.defects.inspection.records import Inspection
from lvad_ops.defects.records import PseudoDefects, Selection, Training
from lvad_ops.defects.versions import Models
from lvad_ops.report import charts
from lvad_ops.storage.folder import Folder, shown
from lvad_ops.storage.records import Origin, Pipeline
from lvad_ops.storage.scratch_folders import ScratchFolder
from lvad_ops.storage.store import Store
from lvad_ops.web.access import StoreDep, Visitor, VisitorDep, known_name, not_found, run_of_version
from lvad_ops.web.browsing import Browser, Filters
from lvad_ops.web.good_part import good_part
from lvad_ops.web.outcomes import RunOutcome, outcome_of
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
    filters: Annotated[Filters, Query()],
) -> Response:
    run = outcome.run
    common: dict[str, Any] = {"outcome": outcome, "run": run}
    if run.pipeline == "retrain":
        return page(request, "retraining.html", **common, **_retraining(store, outcome, visitor))
    if outcome.report is None:
        return page(request, "run.html", **common)

    tiles = tiles_of(outcome, store)
    template = "audit_run.html" if tiles.is_audit else "inspection_run.html"
    common |= {
        "results": tiles.results,
        "summary": tiles.results.summary,
        "source": shown(tiles.scan.given),
        "notes": tiles.scan.notes,
        "histogram": outcome.report.histogram,
        "may_edit": False,
        "batch_removed": False,
    }
    # Decisions change the next audit of the name, and marks its next model.
    if tiles.is_audit:
        affected, last = [next(store.runs(run.name, "audit"))], last_audit(store, run.name).run
        common["later"] = last if last != run and visitor.sees(last) else None
    else:
        models = Models(store, run.name)
        affected = [run_of_version(store, version) for version in models.versions()]
        common |= {"live": models.live_change(), "heat_scale": heat_scale()}
    if not tiles.gallery.exists():
        deleted = not store.folder.exists(outcome.report.page)
        return page(request, template, **common, pruned=True, deleted=deleted)

    is_refused = bool(outcome.verdict and outcome.verdict.drift and outcome.verdict.waivable)
    if is_refused and (batch := tiles.gallery.span("drift")):
        removed = Browser(tiles, Filters(decision="remove")).numbers("drift")
        common["batch_removed"] = tiles.catalogue is not None and len(removed) == len(batch)
    common["may_edit"] = visitor.edits(run, *affected)
    first_views = ("drift" if is_refused else "", "flagged", "boxes:flagged")
    gallery = _gallery(tiles, filters, first_views)
    return page(request, template, **common, **gallery, pruned=False, deleted=False)


def _gallery(tiles: Tiles, filters: Filters, first_views: Sequence[str]) -> dict[str, Any]:
    """The values of `gallery.html`. With no view chosen, it shows the first that has any tile."""
    browser = Browser(tiles, filters)
    counts = browser.counts()
    view = filters.view or next((v for v in first_views if v in counts and filters.is_plain), "all")
    numbers = browser.numbers(view)
    start = browser.count_up_to(view, numbers)
    if start is None or start >= len(numbers):
        start = min(filters.page - 1, max(0, len(numbers) - 1) // TILES_PER_PAGE) * TILES_PER_PAGE
    before = math.ceil(start / TILES_PER_PAGE)
    last = max(1, before + math.ceil((len(numbers) - start) / TILES_PER_PAGE))
    chosen = filters.model_copy(update={"view": view, "page": before + 1})
    return {
        "labels": tiles.gallery.labels(),
        "new_labels": tiles.new_labels(),
        "chosen": chosen,
        "is_searchable": tiles.gallery.has_table("catalogue"),
        "has_copies": view in COPY_ISSUES,
        "counts": counts,
        "tiles": tiles.reviewed(map(int, numbers[start : start + TILES_PER_PAGE])),
        "last_page": last,
    }


@router.get(RUN + "/images/{number}")
def image(
    number: int, request: Request, tiles: TilesDep, store: StoreDep, visitor: VisitorDep
) -> Response:
    """What opens over the gallery."""
    (tile,) = tiles.reviewed([number])
    # A box is shown on its image.
    (whole,) = [None] if tile["whole"] is None else tiles.shown([tile["whole"]])
    return page(
        request,
        "image.html",
        run=tiles.run,
        image=tile,
        whole=whole,
        picture=tiles.preview(whole or tile) or (whole or tile)["thumbnail"],
        # Beside its copies, an image needs no others.
        nearest=tiles.shown([] if tile["copies"] and not tile["examples"] else tile["nearest"]),
        copies=tiles.reviewed(tile["copies"] or []),
        examples=tiles.shown(tile["examples"] or []),
        good_part=good_part(store, visitor, tiles),
    )


@router.get(RUN + "/report")
def report(tiles: TilesDep, store: StoreDep) -> Response:
    return HTMLResponse(store.read(tiles.report.page))


@router.get(RUN + "/results.{kind}")
def inspection_results(
    kind: Literal["csv", "parquet"], tiles: TilesDep, store: StoreDep
) -> Response:
    """An inspection's results, with the marks that stand."""
    if not isinstance(tiles.results, Inspection):
        raise not_found()
    scratch = ScratchFolder()
    write_marked_results(store, tiles.results, Folder.at(scratch.name), "results")
    return _sent(scratch, f"results.{kind}", tiles.run.name)


@router.get(RUN + "/exports/{file}")
def download(
    file: Literal["clean.csv", "clean.parquet", "findings.csv", "findings.parquet", "objects.csv"],
    audit: AuditDep,
) -> Response:
    """Written afresh, so that it has the decisions that were made a moment ago."""
    if file == "objects.csv" and audit.checks.summary.boxes is None:
        raise not_found()
    scratch = ScratchFolder()
    export(audit, Folder.at(Path(scratch.name, "export")))
    return _sent(scratch, f"export/{file}", audit.run.name)


def _sent(scratch: ScratchFolder, path: str, name: str) -> Response:
    file = Path(scratch.name, path)
    return FileResponse(
        file, filename=f"{name}-{file.name}", background=BackgroundTask(scratch.cleanup)
    )


def _retraining(store: Store, outcome: RunOutcome, visitor: Visitor) -> dict[str, Any]:
    location = outcome.run.location
    audit = next(filter(visitor.sees, store.runs(outcome.run.name, "audit")), None)
    samples, training = store.latest(location, PseudoDefects), store.latest(location, Training)
    has_sheet = samples and store.folder.exists(samples.contact_sheet)
    return {
        "last_audit": audit,
        "may_audit": audit and visitor.edits(audit),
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
