"""What differs from the audit before: files, and findings."""

from __future__ import annotations

from lvad_ops.store.checks import CHANGES, FINDINGS, Changes, Checks
from lvad_ops.store.records import Run
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace


def mark_new_findings(db: Workspace, store: Store, run: Run) -> Checks | None:
    """Fill the column `new` of `found`. Returns the audit that it was compared with."""
    previous = next(store.steps(run.name, "audit", Checks, before=run), None)
    if previous is None:
        db.run("UPDATE found SET new = true")
        return None
    db.load_file("old_files", FILES, store.folder, store.step(previous.scan, Scan).files)
    db.load_file("old_findings", FINDINGS, store.folder, previous.findings)
    _pair_files(db)
    db.run("""
        CREATE VIEW carried AS
        SELECT p.path, issue, o.path AS previous_path FROM old_findings o
        LEFT JOIN (FROM paired WHERE change IS DISTINCT FROM 'changed') p ON previous_path = o.path
    """)
    db.run("""
        UPDATE found SET new = NOT EXISTS
            (FROM carried c WHERE c.path = found.path AND c.issue = found.issue)
    """)
    return previous


def list_changes(db: Workspace, previous: Checks | None) -> Changes | None:
    """Make the table `changes`, once decisions have settled `findings`."""
    db.load("changes", CHANGES, [])
    if previous is None:
        return None
    db.run("""
        INSERT INTO changes
        SELECT change, coalesce(path, previous_path), if(change = 'renamed', previous_path, NULL),
               NULL
        FROM paired WHERE change IS NOT NULL
        UNION ALL SELECT 'new_finding', path, NULL, issue FROM findings WHERE new
        UNION ALL SELECT 'resolved_finding', coalesce(path, previous_path), NULL, issue
        FROM carried ANTI JOIN findings USING (path, issue)
    """)
    counts = db.rows(
        "SELECT replace(change, 'finding', 'findings') AS kind, count(*) AS rows "
        "FROM changes GROUP BY kind"
    )
    return Changes(since=previous.location, **{row["kind"]: row["rows"] for row in counts})


def _pair_files(db: Workspace) -> None:
    """Make the table `paired`: each image's path, its `previous_path`, and its `change` if any.

    A path that is gone and a new one with the same content are a rename.
    """
    db.run("""
        CREATE TABLE paired AS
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
    """)
