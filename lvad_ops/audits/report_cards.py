"""Chooses the images and changes that an audit's report shows."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from more_itertools import map_reduce

from lvad_ops.audits.boxes.tiles import BoxTiles
from lvad_ops.audits.checks.duplicates import COPY_ISSUES
from lvad_ops.audits.features import FeatureCache
from lvad_ops.report.writing import UNFLAGGED_CARDS
from lvad_ops.storage.tables import Relation, Row, Workspace

CARDS_PER_ISSUE = 100
DRIFT_CARDS = 24
TYPICAL_PER_CARD = 2
FILES_PER_GROUP = 6
CHANGES_PER_KIND = 20


@dataclass(frozen=True)
class Card:
    """A row of the results with its `thumbnail`, and typical images to compare it with."""

    image: Row
    typical: list[Row]


@dataclass(frozen=True)
class Galleries:
    """The images in each section of an audit's report."""

    issues: dict[str, list[Card]]
    # Groups of duplicates. In each, the file to keep comes first.
    groups: list[list[Row]]
    drifted: list[Card]
    unflagged: list[Card]


def galleries(
    db: Workspace,
    results: Relation,
    findings: Relation,
    images: Relation,
    features: FeatureCache,
    issues: list[str],
) -> Galleries:
    """Choose the images for each section of the report, and fetch their thumbnails."""
    pictured = db.table(
        """
        SELECT r.*, part, "row", count(*) OVER (PARTITION BY image_id, label) AS files
        FROM results r JOIN images USING (image_id) WHERE status = 'ok'
        """,
        results=results,
        images=images,
    )
    typical = _typical(db, pictured)
    shown: list[Row] = []

    def cards(sql: str, **parameters: Any) -> list[Card]:
        made = []
        for image in db.rows(sql, pictured=pictured, findings=findings, **parameters):
            others = typical[image["suggested_label"] or image["label"]]
            made.append(Card(image, [o for o in others if o["image_id"] != image["image_id"]]))
            shown.extend([image, *others])
        return made

    once = "QUALIFY row_number() OVER (PARTITION BY image_id, p.label ORDER BY path) = 1"
    # An image with a wrong label is an outlier too, for that same reason.
    with_issue = f"""
        SELECT p.* FROM pictured p JOIN findings f USING (path)
        WHERE issue = $issue AND (issue <> 'outlier' OR 'label' NOT IN issues) {once}
        ORDER BY f.new DESC, strength DESC, path LIMIT {CARDS_PER_ISSUE}
    """
    result = Galleries(
        issues={
            issue: found
            for issue in issues
            if issue not in COPY_ISSUES and (found := cards(with_issue, issue=issue))
        },
        groups=_groups(db, pictured, findings),
        drifted=cards(
            f"FROM pictured p WHERE unfamiliar OR drifted {once} "
            f"ORDER BY drifted DESC, novelty DESC, path LIMIT {DRIFT_CARDS}"
        ),
        unflagged=cards(
            f"FROM pictured p WHERE NOT flagged AND decision IS NULL {once} "
            f"ORDER BY score DESC, path LIMIT {UNFLAGGED_CARDS}"
        ),
    )
    _add_thumbnails(features, shown + [image for group in result.groups for image in group])
    return result


def box_galleries(
    db: Workspace, boxes: BoxTiles, features: FeatureCache, issues: list[str]
) -> dict[str, list[Card]]:
    """Choose the boxes to show for each issue, with their images' thumbnails."""
    typical = _typical(db, db.table("FROM boxes WHERE is_crop", boxes=boxes.ranked))
    found = {}
    for issue in issues:
        rows = db.rows(
            f"""
            SELECT b.* FROM boxes b JOIN findings f USING (path)
            WHERE issue = $issue AND (issue <> 'outlier' OR 'label' NOT IN issues)
            ORDER BY f.new DESC, strength DESC, path LIMIT {CARDS_PER_ISSUE}
            """,
            boxes=boxes.ranked,
            findings=boxes.findings,
            issue=issue,
        )
        if cards := [Card(box, typical[box["suggested_label"] or box["label"]]) for box in rows]:
            found[issue] = cards
    flagged = [card.image for cards in found.values() for card in cards]
    _add_thumbnails(features, flagged + [box for group in typical.values() for box in group])
    wholes = ({"part": box["whole_part"], "row": box["whole_row"]} for box in flagged)
    for box, picture in zip(flagged, features.column("thumbnail", wholes), strict=True):
        box["whole_picture"] = picture
    return found


def _add_thumbnails(features: FeatureCache, rows: list[Row]) -> None:
    for row, thumbnail in zip(rows, features.column("thumbnail", rows), strict=True):
        row["thumbnail"] = thumbnail


def first_changes(db: Workspace, changes: Relation) -> list[Row]:
    """Return the first `CHANGES_PER_KIND` changes of each kind, in the order of their paths."""
    return list(
        db.rows(
            "FROM changes QUALIFY row_number() OVER (PARTITION BY change ORDER BY path, issue) "
            f"<= {CHANGES_PER_KIND} ORDER BY change, path, issue",
            changes=changes,
        )
    )


def _typical(db: Workspace, pictured: Relation) -> dict[str | None, list[Row]]:
    """Return each class's lowest-scoring unflagged images, preferring those that are not new."""
    typical = defaultdict(list)
    for image in db.rows(
        "FROM pictured WHERE NOT flagged "
        "QUALIFY row_number() OVER (PARTITION BY label ORDER BY arrived, score, path) <= $most "
        "ORDER BY score, path",
        pictured=pictured,
        most=TYPICAL_PER_CARD,
    ):
        typical[image["label"]].append(image)
    return typical


def _groups(db: Workspace, pictured: Relation, findings: Relation) -> list[list[Row]]:
    """Return the groups of duplicates to show: new ones first, and then leaks between splits."""
    rows = db.rows(
        f"""
        WITH chosen AS (
            SELECT duplicate_group, min(duplicate_of) AS kept, row_number() OVER (
                ORDER BY bool_or(f.new) DESC, bool_or(issue = 'leak') DESC, min(duplicate_of)
            ) AS place
            FROM findings f JOIN pictured USING (path) WHERE duplicate_of IS NOT NULL
            GROUP BY duplicate_group ORDER BY place LIMIT {CARDS_PER_ISSUE}
        )
        SELECT p.*, path = kept AS is_kept, count(*) OVER (PARTITION BY place) AS members
        FROM pictured p JOIN chosen USING (duplicate_group)
        QUALIFY row_number() OVER (PARTITION BY place ORDER BY is_kept DESC, new DESC, path)
            <= {FILES_PER_GROUP}
        ORDER BY place, is_kept DESC, new DESC, path
        """,
        pictured=pictured,
        findings=findings,
    )
    return list(map_reduce(rows, lambda row: row["duplicate_group"]).values())
