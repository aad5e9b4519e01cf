"""What an audit's report shows, from the tables `results` and `images`."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from lvad_ops.report.results import worst_first
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.tables import Workspace

TYPICAL_PER_CARD = 2


@dataclass(frozen=True)
class Card:
    """A row of the results with its `thumbnail`, and the same for typical images of its class."""

    image: dict[str, Any]
    typical: list[dict[str, Any]]


def cards(db: Workspace, features: FeatureCache) -> list[Card]:
    worst = worst_first(db)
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
    for image, thumbnail in zip(shown, features.column("thumbnail", shown), strict=True):
        image["thumbnail"] = thumbnail
    return [
        Card(image, [other for other in typical[image["label"]] if other != image])
        for image in worst
    ]
