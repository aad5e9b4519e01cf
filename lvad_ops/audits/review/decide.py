"""Turns a reviewer's choice of files into a decision."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from lvad_ops.audits.boxes.results import DecidedBoxes, boxes_now
from lvad_ops.audits.checks.duplicates import COPY_ISSUES
from lvad_ops.audits.review.apply_decisions import Decided, decided_now
from lvad_ops.audits.review.decisions import Action, Decision, Decisions, Target
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import OBJECTS
from lvad_ops.errors import InputError
from lvad_ops.storage.folder import printable, shown
from lvad_ops.storage.tables import Relation, Workspace

_NAMED = pa.schema({"given": "string", "name": "string", "nth": "int8"})


@dataclass(frozen=True)
class Choice:
    """The files at or under `paths`, or all if there are none, that meet every condition."""

    paths: Sequence[str] = ()
    issue: str | None = None
    # Those that arrived after the last accepted audit.
    arrived: bool = False
    # Those of the batch that the gate refused for drift.
    drifted: bool = False
    # Only the boxes on those files. Otherwise a box is chosen by its own name, or by an issue.
    boxes: bool = False

    @property
    def is_empty(self) -> bool:
        return not (self.paths or self.issue or self.arrived or self.drifted)


def decide(
    stored: StoredAudit, action: Action, choice: Choice, by: str, label: str | None = None
) -> Decision:
    """One record, so that one undo takes it all back. A path that matches nothing stops it."""
    if choice.is_empty:
        raise InputError("No images were chosen.")
    if choice.issue not in (None, *stored.checks.summary.titles):
        known = ", ".join(stored.checks.summary.titles)
        raise InputError(f"The audit has no issue {choice.issue!r}. Its issues are: {known}.")
    with Workspace() as db:
        audit = decided_now(db, stored)
        boxes, source = boxes_now(db, stored, audit.results), shown(stored.scan.source)
        if choice.boxes and boxes is None:
            raise InputError("This data set has no boxes.")
        matched = _match_paths(db, audit.results, boxes, choice.paths, source)
        chosen = _choose(db, audit, choice, action, matched)
        if action != "remove":
            chosen = _without_unreadable(db, chosen, choice, source)
        targets = _targets(db, audit, chosen, action)
        if boxes and action == "relabel" and targets:
            if choice.issue is None:
                raise InputError(
                    f"Here it is boxes that have labels. Name one, as in '{targets[0].path}#1', or "
                    "pass --boxes for all those of an image."
                )
            targets = []
        if boxes:
            targets += _box_targets(db, audit, boxes, choice, matched)
        if not targets:
            raise InputError("No image of this audit meets those conditions.")
        is_refused = db.value(
            "SELECT bool_or(drifted AND held_back) IS true FROM chosen", chosen=chosen
        )
    decisions = Decisions(stored.store, stored.run.name)
    return decisions.add(action, targets, by, label, keeps_drifted=action == "keep" and is_refused)


def spellings(path: str, source: str) -> list[str]:
    """As the results have it, as a manifest from Windows does, and as a shell completes it."""
    forms = (path, path.replace("\\", "/"), os.path.realpath(path))
    return [printable(f).removeprefix(f"{source}/").removeprefix("./").rstrip("/") for f in forms]


def _match_paths(
    db: Workspace, results: Relation, boxes: DecidedBoxes | None, paths: Sequence[str], source: str
) -> Relation:
    """The column `path` of the files at or under `paths`, and of the boxes that they name."""
    forms = (
        {"given": printable(path), "name": name, "nth": nth}
        for path in paths
        for nth, name in enumerate(spellings(path, source))
    )
    named = db.from_rows(_NAMED, forms)
    matched = db.table(
        """
        WITH places AS (
            SELECT path, string_split(path, '/') AS parts, unnest(range(1, len(parts) + 1)) AS depth
            FROM results WHERE content_id IS NOT NULL
        )
        SELECT path, given FROM (
            SELECT path, name: array_to_string(parts[:depth], '/') FROM places
            UNION ALL SELECT box, box FROM objects
        )
        JOIN named USING (name)
        QUALIFY nth = min(nth) OVER (PARTITION BY given)
        """,
        results=results,
        objects=boxes.objects if boxes else OBJECTS.empty_table(),
        named=named,
    )
    unmatched = "SELECT min(given) FROM named ANTI JOIN matched USING (given)"
    if unknown := db.value(unmatched, named=named, matched=matched):
        raise InputError(
            f"The last audit has no image at {unknown}. Give paths as its results do, "
            f"relative to {source}."
        )
    return matched


def _choose(
    db: Workspace, audit: Decided, choice: Choice, action: Action, matched: Relation
) -> Relation:
    """The rows of the results that `choice` means."""
    sweeps_copies = choice.issue in COPY_ISSUES
    return db.table(
        """
        WITH meant AS (
            SELECT path FROM results
            WHERE content_id IS NOT NULL AND ($everywhere OR path IN (SELECT path FROM matched))
              AND NOT $only_boxes AND ($issue IS NULL OR $issue IN issues)
              AND (arrived OR NOT $arrived) AND (drifted OR NOT $drifted)
              -- Which copy has the right label is not for a sweep of duplicates to decide.
              AND NOT ($sweeps_copies AND path IN (
                  SELECT path FROM findings
                  WHERE duplicate_of IN (SELECT path FROM findings WHERE issue = 'label')
              ))
        ),
        -- Keeping copies as such means keeping them beside the file that they repeat.
        repeated AS (
            SELECT path FROM results
            WHERE $keeps_copies AND status = 'ok' AND NOT list_has_any(issues, ['duplicate'])
              AND content_id IN (SELECT content_id FROM results SEMI JOIN meant USING (path))
              AND (NOT flagged OR list_has_all($copy_issues, issues))
        )
        FROM results SEMI JOIN (FROM meant UNION FROM repeated) USING (path)
        """,
        results=audit.results,
        findings=audit.findings,
        matched=matched,
        only_boxes=choice.boxes,
        everywhere=not choice.paths,
        issue=choice.issue,
        arrived=choice.arrived,
        drifted=choice.drifted,
        sweeps_copies=sweeps_copies,
        keeps_copies=sweeps_copies and action == "keep",
        copy_issues=list(COPY_ISSUES),
    )


def _without_unreadable(db: Workspace, chosen: Relation, choice: Choice, source: str) -> Relation:
    """No unreadable file can be clean. Naming one is an error, and a folder's are passed by."""
    named = db.value(
        "SELECT min(path) FROM chosen WHERE status = 'unreadable' AND path IN $names::VARCHAR[]",
        chosen=chosen,
        names=[name for path in choice.paths for name in spellings(path, source)],
    )
    if named:
        raise InputError(
            f"{named} cannot be read, so it cannot be kept or relabelled. Mend or remove it."
        )
    return db.table("FROM chosen WHERE status <> 'unreadable'", chosen=chosen)


def _targets(db: Workspace, audit: Decided, chosen: Relation, action: Action) -> list[Target]:
    rows = db.rows(
        """
        WITH others AS (
            SELECT content_id, path, is_removed: status = 'skipped' AND $is_removal
            FROM results ANTI JOIN chosen USING (path) SEMI JOIN chosen USING (content_id)
        ),
        twins AS (
            SELECT content_id, staying: list(path ORDER BY path) FILTER (NOT is_removed),
                   removed_before: list(path ORDER BY path) FILTER (is_removed)
            FROM others GROUP BY content_id
        ),
        firsts AS (SELECT content_id, path: min(path) FROM chosen GROUP BY content_id)
        SELECT path, content_id, source_label, issues: coalesce(f.issues, []),
               staying: coalesce(staying, []), removed_before: coalesce(removed_before, [])
        FROM chosen
        LEFT JOIN (SELECT path, list(issue ORDER BY issue) AS issues FROM found GROUP BY path) f
            USING (path)
        LEFT JOIN (FROM firsts JOIN twins USING (content_id)) USING (content_id, path)
        ORDER BY path
        """,
        chosen=chosen,
        found=audit.found,
        results=audit.results,
        is_removal=action == "remove",
    )
    return [Target(**row) for row in rows]


def _box_targets(
    db: Workspace, audit: Decided, boxes: DecidedBoxes, choice: Choice, matched: Relation
) -> list[Target]:
    """What is true of a box is true of the same box on a copy of its image, so none has twins."""
    rows = db.rows(
        """
        SELECT path: box, o.content_id, o.source_label, issues: coalesce(f.issues, [])
        FROM objects o JOIN results i USING (path)
        LEFT JOIN (SELECT box: path, issues: list(issue ORDER BY issue) FROM found GROUP BY path) f
            USING (box)
        WHERE ($issue IS NULL OR $issue IN o.issues)
          AND (arrived OR NOT $arrived) AND (drifted OR NOT $drifted)
          AND (box IN (SELECT path FROM matched) OR (
              ($only_boxes OR $issue IS NOT NULL)
              AND ($everywhere OR o.path IN (SELECT path FROM matched))
          ))
        ORDER BY o.path, number
        """,
        objects=boxes.objects,
        found=boxes.found,
        results=audit.results,
        matched=matched,
        everywhere=not choice.paths,
        only_boxes=choice.boxes,
        issue=choice.issue,
        arrived=choice.arrived,
        drifted=choice.drifted,
    )
    return [Target(**row) for row in rows]
