"""Pages that show an audit as a whole, each part of which leads to its images in the gallery."""

from collections import Counter
from typing import Literal

from fastapi import APIRouter, Request, Response

from lvad_ops.phrases import class_name
from lvad_ops.web.access import not_found
from lvad_ops.web.embedding_map import map_of
from lvad_ops.web.rendering import page
from lvad_ops.web.runs import RUN, AuditDep, OutcomeDep, TilesDep

# With more, colours cannot be told apart.
MOST_COLOURS = 12

router = APIRouter()


@router.get(RUN + "/classes")
def classes(request: Request, outcome: OutcomeDep, audit: AuditDep, tiles: TilesDep) -> Response:
    values = {"summary": audit.checks.summary, "has_map": tiles.gallery.has_table("keys")}
    return page(request, "classes.html", 200, outcome=outcome, run=outcome.run, **values)


@router.get(RUN + "/map")
def embedding_map(
    request: Request,
    outcome: OutcomeDep,
    audit: AuditDep,
    tiles: TilesDep,
    colour: Literal["label", "issue"] = "label",
) -> Response:
    if tiles.catalogue is None:
        raise not_found()
    ranks, places = map_of(tiles.catalogue)
    rows, summary = tiles.catalogue.rows(ranks, "path", colour), audit.checks.summary
    commonest = Counter(row[colour] for row in rows if row[colour]).most_common(MOST_COLOURS)
    series = {name: number for number, (name, _) in enumerate(commonest)}
    points = [
        {"x": x, "y": y, "rank": rank, "path": row["path"], "series": series.get(row[colour])}
        for rank, (x, y), row in zip(ranks.tolist(), places.tolist(), rows, strict=True)
    ]
    return page(
        request,
        "map.html",
        outcome=outcome,
        run=outcome.run,
        summary=summary,
        colour=colour,
        points=points,
        legend={n: class_name(n) if colour == "label" else summary.titles[n] for n in series},
    )
