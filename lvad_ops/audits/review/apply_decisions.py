"""Lays reviewers' decisions over what an audit found."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lvad_ops.audits.checks.duplicates import COPY_ISSUES, flag_copies
from lvad_ops.audits.review.decisions import Decision, Decisions
from lvad_ops.audits.review.file_decisions import decisions_by_file
from lvad_ops.audits.review.waivers import standing_of
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import AUDIT_RESULTS, FOUND
from lvad_ops.scans.records import FILES
from lvad_ops.storage.tables import Relation, Workspace


@dataclass(frozen=True)
class Undecided:
    """An audit's tables before any decision is applied."""

    # The scan's table.
    files: Relation
    # A row for each file, with the columns of the results that no decision changes.
    judged: Relation
    # The findings of all checks but those of copies.
    found: Relation
    # The `path` and `issue` of the findings that are not new.
    known_findings: Relation
    # All issues in the order that they are shown, and those that are not to be raised.
    issues: list[str]
    ignored: Collection[str]


@dataclass(frozen=True)
class Decided:
    """An audit's tables as the decisions have them."""

    files: Relation
    # With the schemas AUDIT_RESULTS and FINDINGS.
    results: Relation
    findings: Relation
    # With the schema FOUND: the findings, and those that decisions have dismissed.
    found: Relation
    # The number of files whose acceptance was undone, and that nobody has decided on since.
    withdrawn: int


def decided_now(db: Workspace, stored: StoredAudit) -> Decided:
    """A stored audit's tables, by today's decisions."""
    history = history_since(stored)
    drift = stored.checks.summary.drift
    refused = bool(drift and drift.fails_gate and not standing_of(stored, history).acceptance)
    return apply_decisions(db, load_undecided(db, stored), history, refused)


def history_since(stored: StoredAudit) -> list[Decision]:
    """The whole history of decisions, which must hold at least those that this audit has seen."""
    decisions = Decisions(stored.store, stored.run.name)
    decisions.count(at_least=stored.checks.decisions or stored.scan.decisions)
    return decisions.history()


def load_undecided(db: Workspace, stored: StoredAudit) -> Undecided:
    found = db.read(stored.store.folder, stored.checks.found, FOUND)
    ignored = stored.checks.ignored
    if ignored is None:
        # The first release did not record them, but it raised no issue that was ignored.
        raised = db.value("SELECT coalesce(list(DISTINCT issue), []) FROM found", found=found)
        ignored = tuple(issue for issue in COPY_ISSUES if issue not in raised)
    drift = stored.checks.summary.drift
    return Undecided(
        files=db.read(stored.store.folder, stored.scan.files, FILES),
        judged=db.table(
            "SELECT * REPLACE (coalesce(drifted, unfamiliar AND $large, false) AS drifted) "
            "FROM results",
            results=db.read(stored.store.folder, stored.checks.results, AUDIT_RESULTS),
            large=bool(drift and drift.large),
        ),
        found=db.table(
            "FROM found WHERE duplicate_of IS NULL "
            "AND (issue <> 'label' OR suggested_label IS NOT NULL)",
            found=found,
        ),
        known_findings=db.table("SELECT path, issue FROM found WHERE NOT new", found=found),
        issues=list(stored.checks.summary.titles),
        ignored=ignored,
    )


def apply_decisions(
    db: Workspace, audit: Undecided, history: Sequence[Decision], drift_is_refused: bool
) -> Decided:
    """While drift is refused, all new images are held back, so that none of it can train."""
    flags = ("kept", "cleared", "may_repeat", "may_leak", "may_be_outlier", "withdrawn")
    files = db.table(
        f"""
        SELECT j.* EXCLUDE (label, status, reason, drifted), d.removal, new_label,
               {", ".join(f"{flag}: d.{flag} IS true" for flag in flags)},
               label: coalesce(new_label, source_label),
               status: if(d.removal IS NULL, j.status, 'skipped'),
               reason: coalesce(d.removal, j.reason),
               drifted: j.drifted OR d.withdrawn IS true
        FROM judged j LEFT JOIN decided d USING (path)
        """,
        judged=audit.judged,
        decided=decisions_by_file(db, audit.files, history),
    )
    standing = db.table(
        """
        SELECT f.* FROM found f JOIN files USING (path)
        WHERE status = 'ok' AND NOT cleared AND NOT (may_be_outlier AND issue = 'outlier')
          AND NOT (new_label IS NOT NULL AND issue IN ('label', 'outlier'))
        """,
        found=audit.found,
        files=files,
    )
    copies = flag_copies(db, files, standing)
    found, findings = (_with_copies(db, each, copies, audit) for each in (audit.found, standing))
    findings = db.table(
        "SELECT f.*, label, split, content_id FROM findings f JOIN files USING (path)",
        findings=findings,
        files=files,
    )
    return Decided(
        files=audit.files,
        results=_results(db, files, findings, audit.issues, drift_is_refused),
        findings=findings,
        found=found,
        withdrawn=db.value(
            "SELECT count(*) FROM files WHERE withdrawn AND status = 'ok'", files=files
        ),
    )


def _with_copies(db: Workspace, found: Relation, copies: Relation, audit: Undecided) -> Relation:
    """Both sets of findings, less the ignored, with the column `new` filled."""
    return db.table(
        """
        SELECT f.* REPLACE (k.path IS NULL AS new)
        FROM (FROM found UNION ALL BY NAME FROM copies) f
        LEFT JOIN (SELECT DISTINCT path, issue FROM known) k USING (path, issue)
        WHERE issue NOT IN $ignored::VARCHAR[]
        """,
        found=found,
        copies=copies,
        known=audit.known_findings,
        ignored=list(audit.ignored),
    )


def _results(
    db: Workspace, files: Relation, findings: Relation, issues: list[str], is_refused: bool
) -> Relation:
    return db.table(
        """
        SELECT path, content_id, split, score, width, height, image_id, duplicate_group, label,
               source_label, label_score, arrived, novelty, unfamiliar, watched, status, reason,
               label_error_probability, edits,
               drifted: drifted AND status = 'ok',
               held_back: status = 'ok'
                   AND (withdrawn OR ($is_refused AND (arrived OR files.drifted) AND NOT cleared)),
               decision: CASE WHEN removal IS NOT NULL THEN 'remove'
                              WHEN new_label IS NOT NULL THEN 'relabel'
                              WHEN kept THEN 'keep' END,
               flagged: f.path IS NOT NULL,
               issues: coalesce(f.issues, []),
               new: coalesce(f.new, false),
               f.explanation, f.suggested_label
        FROM files LEFT JOIN (
            SELECT path, issues: list(issue ORDER BY place), new: bool_or(new),
                   explanation: string_agg(reason, ' ' ORDER BY place),
                   suggested_label: max(suggested_label)
            FROM (SELECT *, list_position($issues, issue) AS place FROM findings) GROUP BY path
        ) f USING (path)
        """,
        files=files,
        findings=findings,
        is_refused=is_refused,
        issues=issues,
    )
