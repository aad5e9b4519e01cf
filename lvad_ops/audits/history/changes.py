"""What differs from the audit before: files, and findings."""

from __future__ import annotations

from dataclasses import dataclass

from lvad_ops.audits.history.earlier_audits import EarlierAudit
from lvad_ops.audits.summary import CHANGES, FINDINGS, Changes
from lvad_ops.scans.records import FILES
from lvad_ops.storage.tables import Relation, Workspace


@dataclass(frozen=True)
class Comparison:
    """An audit's files, set beside those of the audit before it."""

    # The location of that audit's checks; None for a first audit.
    since: str | None
    # Each file's `path`, its `previous_path`, and its `change` if it has one.
    files: Relation
    # The `issue` and `previous_path` of that audit's findings, and the `path` that each has now.
    findings: Relation


def compare(db: Workspace, files: Relation, previous: EarlierAudit | None) -> Comparison:
    if previous is None:
        nothing = db.from_rows(CHANGES, [])
        return Comparison(None, nothing, nothing)
    folder = previous.store.folder
    paired = _pair_files(db, files, db.read(folder, previous.scan.files, FILES))
    findings = db.table(
        """
        SELECT p.path, issue, o.path AS previous_path FROM old_findings o
        LEFT JOIN (FROM paired WHERE change IS DISTINCT FROM 'changed') p ON previous_path = o.path
        """,
        old_findings=db.read(folder, previous.checks.findings, FINDINGS),
        paired=paired,
    )
    return Comparison(previous.checks.location, paired, findings)


def list_changes(
    db: Workspace, comparison: Comparison, findings: Relation
) -> tuple[Relation, Changes | None]:
    """The changes, with the schema CHANGES, and their counts."""
    if comparison.since is None:
        return db.from_rows(CHANGES, []), None
    changes = db.table(
        """
        SELECT change, path: coalesce(path, previous_path),
               previous_path: if(change = 'renamed', previous_path, NULL), issue: NULL::VARCHAR
        FROM paired WHERE change IS NOT NULL
        UNION ALL SELECT 'new_finding', path, NULL, issue FROM findings WHERE new
        UNION ALL SELECT 'resolved_finding', coalesce(path, previous_path), NULL, issue
        FROM old_findings ANTI JOIN findings USING (path, issue)
        """,
        paired=comparison.files,
        old_findings=comparison.findings,
        findings=findings,
    )
    counts = db.rows(
        "SELECT replace(change, 'finding', 'findings') AS kind, count(*) AS rows "
        "FROM changes GROUP BY kind",
        changes=changes,
    )
    return changes, Changes(since=comparison.since, **{row["kind"]: row["rows"] for row in counts})


def _pair_files(db: Workspace, files: Relation, old_files: Relation) -> Relation:
    """A path that is gone and a new one with the same content are a rename."""
    return db.table(
        """
        WITH now AS (SELECT path, content_id FROM files WHERE status <> 'skipped'),
             was AS (SELECT path, content_id FROM old_files WHERE status <> 'skipped'),
             came AS (SELECT *, row_number() OVER (PARTITION BY content_id ORDER BY path) AS nth
                      FROM now ANTI JOIN was USING (path)),
             went AS (SELECT *, row_number() OVER (PARTITION BY content_id ORDER BY path) AS nth
                      FROM was ANTI JOIN now USING (path))
        SELECT path, path AS previous_path,
               if(now.content_id IS DISTINCT FROM was.content_id, 'changed', NULL) AS change
        FROM now JOIN was USING (path)
        UNION ALL
        SELECT came.path, went.path, CASE WHEN went.path IS NULL THEN 'added'
                                          WHEN came.path IS NULL THEN 'removed' ELSE 'renamed' END
        FROM came FULL JOIN went USING (content_id, nth)
        """,
        files=files,
        old_files=old_files,
    )
