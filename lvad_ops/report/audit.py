"""What an audit's report shows, from the tables `results` and `images`."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from lvad_ops.store.features import FeatureCache
from lvad_ops.store.tables import Workspace

MOST_CARDS = 300
# A few images from under the threshold show whether it sits in the right place.
UNFLAGGED_CARDS = 12
TYPICAL_PER_CARD = 2


@dataclass(frozen=True)
class Card:
    """A row of the results with its `thumbnail`, and the same for typical images of its class."""

    image: dict[str, Any]
    typical: list[dict[str, Any]]


def cards(db: Workspace, features: FeatureCache) -> list[Card]:
    """Worst first. Copies of one image in a class share a card."""
    db.run("""
        CREATE TABLE pictured AS
        SELECT label, image_id, score, flagged, issues, reason, part, "row",
               min(path) AS path, count(*) AS files
        FROM results JOIN images USING (image_id) WHERE status = 'ok' GROUP BY ALL
    """)
    ranked = "FROM pictured WHERE flagged = $flagged ORDER BY score DESC, path LIMIT $most"
    worst = list(db.rows(ranked, flagged=True, most=MOST_CARDS))
    if len(worst) < MOST_CARDS:
        worst += db.rows(ranked, flagged=False, most=UNFLAGGED_CARDS)

    labels = {image["label"] for image in worst}
    typical = defaultdict(list)
    for image in db.rows(
        "FROM pictured WHERE NOT flagged "
        "QUALIFY row_number() OVER (PARTITION BY label ORDER BY score, path) <= $most "
        "ORDER BY score, path",
        most=TYPICAL_PER_CARD,
    ):
        if image["label"] in labels:
            typical[image["label"]].append(image)

    shown = worst + [image for group in typical.values() for image in group]
    thumbnails = features.thumbnails((image["part"], image["row"]) for image in shown)
    for image in shown:
        image["thumbnail"] = thumbnails[image["part"], image["row"]]
    return [
        Card(image, [other for other in typical[image["label"]] if other != image])
        for image in worst
    ]


def skipped(db: Workspace) -> list[dict[str, Any]]:
    return list(
        db.rows(
            "SELECT reason, count(*) AS files, min(path, 3) AS examples FROM results "
            "WHERE status = 'skipped' GROUP BY reason ORDER BY files DESC, reason"
        )
    )
