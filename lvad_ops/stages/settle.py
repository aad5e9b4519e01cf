"""Lays reviewers' decisions over what an audit found."""

from __future__ import annotations

from lvad_ops.settings import ISSUES
from lvad_ops.stages.file_decisions import decisions_by_file
from lvad_ops.store.checks import AUDIT_RESULTS, FOUND, Checks
from lvad_ops.store.decisions import Decision, Decisions
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace


def load_settled(db: Workspace, store: Store, checks: Checks) -> None:
    """Make `files`, `found`, `findings` and `results` of a past audit, by today's decisions."""
    db.load_file("files", FILES, store.folder, store.step(checks.scan, Scan).files)
    db.load_file("found", FOUND, store.folder, checks.found)
    db.load_file("judged", AUDIT_RESULTS, store.folder, checks.results)
    load_decided(db, Decisions(store, store.run_of(checks).name).history())
    apply_decisions(db)


def load_decided(db: Workspace, history: list[Decision]) -> None:
    decided = decisions_by_file(db, db.named("files"), history)
    db.run(
        "CREATE TABLE decided AS SELECT d.*, content_id, image: CASE WHEN d.removal IS NOT NULL "
        "THEN 'remove' WHEN cleared THEN 'keep' END FROM d JOIN files USING (path)",
        d=decided,
    )
    db.run("CREATE TABLE removed AS SELECT path, removal FROM decided WHERE removal IS NOT NULL")


def apply_decisions(db: Workspace) -> None:
    """Make the tables `findings` and `results`, from `judged`, `found` and `decided`."""
    db.run("""
        CREATE VIEW ruled AS
        SELECT j.*, image, new_label, may_repeat, may_leak, r.removal,
               is_removed: r.path IS NOT NULL
        FROM judged j LEFT JOIN decided USING (path, content_id) LEFT JOIN removed r USING (path)
    """)
    db.run("""
        CREATE TABLE findings AS
        WITH present AS (
            SELECT f.*, coalesce(new_label, source_label) AS label, split, content_id,
                   dismissed: CASE
                       WHEN issue = 'leak' THEN may_leak
                       WHEN issue IN ('duplicate', 'near_duplicate') THEN may_repeat
                       ELSE image = 'keep'
                            OR (new_label IS NOT NULL AND issue IN ('label', 'outlier'))
                   END
            FROM found f JOIN ruled USING (path) WHERE NOT is_removed
        ),
        -- If the file that a group was to keep has been removed, one of its copies takes its place.
        heirs AS (
            SELECT min(path) AS path, duplicate_of FROM present
            WHERE duplicate_of IN (SELECT path FROM removed) GROUP BY duplicate_of
        )
        SELECT * EXCLUDE (dismissed) FROM present ANTI JOIN heirs USING (path, duplicate_of)
        WHERE dismissed IS NOT true
    """)
    db.run(
        """
        CREATE TABLE results AS
        SELECT path, content_id, split, score, width, height, image_id, duplicate_group,
               source_label, label_score, arrived, novelty, unfamiliar,
               label: coalesce(new_label, source_label),
               status: if(is_removed, 'skipped', status),
               reason: if(is_removed, removal, reason),
               decision: CASE WHEN is_removed THEN 'remove'
                              WHEN new_label IS NOT NULL THEN 'relabel'
                              WHEN image = 'keep' THEN 'keep' END,
               flagged: f.path IS NOT NULL,
               issues: coalesce(f.issues, []),
               new: coalesce(f.new, false),
               f.explanation, f.suggested_label
        FROM ruled LEFT JOIN (
            SELECT path, issues: list(issue ORDER BY place), new: bool_or(new),
                   explanation: string_agg(reason, ' ' ORDER BY place),
                   suggested_label: max(suggested_label)
            FROM (SELECT *, list_position($issues, issue) AS place FROM findings) GROUP BY path
        ) f USING (path)
        """,
        issues=list(ISSUES),
    )
