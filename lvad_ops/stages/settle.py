"""Lays reviewers' decisions over what an audit found."""

from __future__ import annotations

from lvad_ops.settings import COPY_ISSUES, ISSUES
from lvad_ops.store.audit import FILES, Scan
from lvad_ops.store.checks import AUDIT_RESULTS, FOUND, Checks
from lvad_ops.store.decisions import Decisions
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace


def load_settled(db: Workspace, store: Store, checks: Checks) -> None:
    """Make `files`, `found`, `findings` and `results` of a past audit, by today's decisions."""
    db.load_file("files", FILES, store.folder, store.step(checks.scan, Scan).files)
    db.load_file("found", FOUND, store.folder, checks.found)
    db.load_file("judged", AUDIT_RESULTS, store.folder, checks.results)
    # Spare copies that were removed then have their scores, and return if that has been undone.
    db.run(
        "UPDATE judged SET status = 'ok', reason = NULL WHERE status <> 'ok' AND score IS NOT NULL"
    )
    Decisions(store, store.run_of(checks).name).load(db)
    apply_decisions(db)


def apply_decisions(db: Workspace) -> None:
    """Make the tables `findings` and `results`, from `judged`, `found` and `decided`."""
    db.run("""
        CREATE VIEW ruled AS
        SELECT j.*, d.* EXCLUDE (content_id), coalesce(
            image = 'remove'
            OR (copies = 'remove' AND path IN (SELECT path FROM found WHERE issue = 'duplicate')),
            false
        ) AS is_removed
        FROM judged j LEFT JOIN decided d USING (content_id)
    """)
    db.run(
        """
        CREATE TABLE findings AS
        SELECT f.*, coalesce(new_label, source_label) AS label, split, content_id
        FROM found f JOIN ruled USING (path)
        WHERE NOT is_removed AND NOT coalesce(
            if(issue IN $copy_issues, copies = 'keep',
               image = 'keep' OR (new_label IS NOT NULL AND issue IN ('label', 'outlier'))),
            false
        )
        """,
        copy_issues=list(COPY_ISSUES),
    )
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
