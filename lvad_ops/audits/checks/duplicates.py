"""Exact and near duplicates, and those of them that leak between splits.

The step `fit` groups the copies, by this check's settings. Which file of a group is spared depends
on the other findings and on reviewers' decisions, so `flag_copies` settles that with the decisions.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa
from pydantic import Field

from lvad_ops.audits.checks.base import Check
from lvad_ops.methods.defaults import COPY_MISMATCH, COPY_SHARE_OF_DETAIL, MOST_COPY_MISMATCH, Edit

if TYPE_CHECKING:
    from lvad_ops.audits.checks.view import AuditView
    from lvad_ops.storage.tables import Relation, Workspace

COPY_ISSUES = ("leak", "duplicate", "near_duplicate")

_EDIT_NAMES: dict[Edit, str] = {
    "mirror": "a mirror flip",
    "rotation": "a rotation",
    "crop": "a crop or shift",
    "stretch": "a stretch",
    "border": "a border",
    "brightness": "a change of brightness",
    "grey": "a conversion to grey",
    "colour": "a change of colour",
    "stamp": "a stamp or small mark",
}
# A copy with one of these has lost something, so its original is kept, even if that is smaller.
_LOSSES = ["crop", "border", "grey", "stamp"]

# Keeping the test image, and taking its copy from training, leaves past test results comparable.
_SPLIT_RANK = """
    CASE WHEN lower(split) IN ('test', 'testing') THEN 0
         WHEN lower(split) NOT IN ('train', 'training') THEN 1 ELSE 2 END
"""


class DuplicateCheck(Check):
    """Groups the files that hold the same picture."""

    issues = {
        "leak": "Leaks between splits",
        "duplicate": "Exact duplicates",
        "near_duplicate": "Near duplicates",
    }
    needs_pixels = False

    max_difference: float = Field(COPY_SHARE_OF_DETAIL, gt=0, le=1)
    """How much a re-saved copy may differ from its original, as a share of its detail."""
    max_mismatch: float = Field(COPY_MISMATCH, ge=0, le=MOST_COPY_MISMATCH)
    """How far under 1 an edited copy's correlation with its original may be. 0 seeks none."""

    def find(self, audit: AuditView) -> Iterator[pa.RecordBatch]:
        yield from audit.batches(
            "SELECT path, duplicate_group: copy_group[:16] FROM images "
            "QUALIFY count(*) OVER (PARTITION BY copy_group) > 1"
        )
        yield from audit.batches("SELECT path, edits FROM images WHERE len(edits) > 0")

    def unchecked(self, audit: AuditView) -> dict[str, str]:
        reasons = {} if audit.has_pixels else {"near_duplicate": "embeddings have no pixels"}
        (counts,) = audit.query("SELECT splits: count(DISTINCT split) FROM images")
        if counts["splits"] < 2:
            reasons["leak"] = "the data has no two splits, such as train/ and test/"
        return reasons


def flag_copies(db: Workspace, files: Relation, findings: Relation) -> Relation:
    """Findings on the copies among `files`, which are rows of the results with their decisions.

    Of several files with the same bytes, only one is free of these findings, unless a reviewer has
    kept each. So a copy that was kept takes the place of the file that its group would keep.
    """
    members = _rank_members(db, files, findings)
    return db.table(
        """
        WITH spare AS (
            SELECT m.*, duplicate_of: k.path, kept_split: k.split, kept_label: k.label,
                   keeper_is_decided: k.cleared OR k.new_label IS NOT NULL,
                   exact: m.path <> f.path, same_bytes: f.path,
                   -- Edits are known from each file to the group's original.
                   differences: [
                       edit.name FOR edit IN $names::STRUCT(key VARCHAR, name VARCHAR)[]
                       IF list_contains(coalesce(m.edits, []) || coalesce(k.edits, []), edit.key)
                   ],
                   both_are_edited: m.edits IS NOT NULL AND k.edits IS NOT NULL,
                   same_edits: m.edits IS NOT DISTINCT FROM k.edits,
                   resized: (m.width, m.height) <> (k.width, k.height),
                   may_be_copy: if(exact, m.kept AND (f.may_repeat OR f.may_leak), m.may_repeat),
                   may_be_leak: m.may_leak OR (m.kept AND f.may_leak)
            FROM members m
            JOIN members f ON f.content_id = m.content_id AND f.is_first
            JOIN members k ON k.duplicate_group = m.duplicate_group AND k.is_first AND k.is_best
            WHERE m.path <> k.path
        )
        SELECT path, issue: if(exact, 'duplicate', 'near_duplicate'), duplicate_of,
               strength: 1.0::DOUBLE,
               reason: CASE WHEN exact THEN format('Has the same bytes as {}.', same_bytes)
                            WHEN NOT same_edits THEN format(
                                'Shows the same picture as {}. They {}differ by {}.', duplicate_of,
                                if(both_are_edited, 'may ', ''),
                                concat_ws(' and ',
                                          nullif(array_to_string(differences[:-2], ', '), ''),
                                          differences[-1])
                            )
                            WHEN edits IS NOT NULL
                                THEN format('Shows the same picture as {}.', duplicate_of)
                            WHEN resized THEN format('Is {} at another size.', duplicate_of)
                            ELSE format('Is nearly identical to {}.', duplicate_of) END
        FROM spare WHERE NOT may_be_copy
        UNION ALL
        SELECT path, 'leak', duplicate_of, 1.0,
               format('Is in the split {}, and also in {}.', split, kept_split)
        FROM spare WHERE split <> kept_split AND NOT may_be_leak
        UNION ALL
        -- One image under two labels, where no other check says which is right.
        SELECT duplicate_of, 'label', NULL, 0.0,
               format('Is also filed as {}, in {}.', arg_min(label, path), min(path))
        FROM spare
        WHERE label <> kept_label AND NOT keeper_is_decided
          AND path NOT IN (SELECT path FROM findings WHERE issue IN ('label', 'outlier'))
          AND duplicate_of NOT IN (SELECT path FROM findings WHERE issue = 'label')
        GROUP BY duplicate_of
        """,
        members=members,
        names=[{"key": key, "name": name} for key, name in _EDIT_NAMES.items()],
        findings=findings,
    )


def _rank_members(db: Workspace, files: Relation, findings: Relation) -> Relation:
    """Mark each group's best content with `is_best`, and each content's best file `is_first`."""
    return db.table(
        f"""
        WITH ranked AS (
            SELECT *, place: row_number() OVER (
                PARTITION BY duplicate_group
                ORDER BY {_SPLIT_RANK}, path IN (SELECT path FROM findings), new_label IS NOT NULL,
                         list_has_any(edits, $losses) IS true,
                         width::BIGINT * height DESC, length(path), path
            )
            FROM files WHERE status = 'ok' AND duplicate_group IS NOT NULL
        )
        SELECT *, is_best: min(place) OVER (PARTITION BY content_id) = 1,
               is_first: row_number() OVER (
                   PARTITION BY content_id
                   ORDER BY may_leak DESC, {_SPLIT_RANK}, may_repeat DESC, place
               ) = 1
        FROM ranked
        """,
        files=files,
        losses=_LOSSES,
        findings=findings,
    )
