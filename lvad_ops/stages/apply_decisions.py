"""Lays reviewers' decisions over what an audit found."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lvad_ops.settings import COPY_ISSUES, ISSUES
from lvad_ops.stages.copy_findings import copy_findings
from lvad_ops.stages.file_decisions import decisions_by_file
from lvad_ops.store.audit import Acceptance, Verdict
from lvad_ops.store.checks import AUDIT_RESULTS, FOUND, Checks
from lvad_ops.store.decisions import Decision, Decisions, standing_in
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Relation, Workspace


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


def decided_now(db: Workspace, store: Store, checks: Checks) -> Decided:
    """A stored audit's tables, by today's decisions."""
    history = history_since(store, checks)
    drift = checks.summary.drift
    refused = bool(drift and drift.fails_gate and not acceptance_of(store, checks, history))
    return apply_decisions(db, load_undecided(db, store, checks), history, refused)


def history_since(store: Store, checks: Checks) -> list[Decision]:
    """The whole history of decisions, which must hold at least those that this audit has seen."""
    decisions = Decisions(store, store.run_of(checks).name)
    decisions.count(at_least=checks.decisions or store.step(checks.scan, Scan).decisions)
    return decisions.history()


def acceptance_of(store: Store, checks: Checks, history: Sequence[Decision]) -> Acceptance | None:
    """The acceptance of this audit's run that stands, if there is one."""
    for decision in standing_in(history):
        if decision.audit == checks.run_location:
            return Acceptance(by=decision.by, at=decision.at, decision=decision.number)
    # The first release kept an acceptance in the verdict alone.
    verdict = store.latest(checks.run_location, Verdict)
    stored = verdict and verdict.drift_acceptance
    return stored if stored and stored.decision is None else None


def load_undecided(db: Workspace, store: Store, checks: Checks) -> Undecided:
    found = db.read(store.folder, checks.found, FOUND)
    ignored = checks.ignored
    if ignored is None:
        # The first release did not record them, but it raised no issue that was ignored.
        raised = db.value("SELECT coalesce(list(DISTINCT issue), []) FROM found", found=found)
        ignored = tuple(issue for issue in COPY_ISSUES if issue not in raised)
    drift = checks.summary.drift
    return Undecided(
        files=db.read(store.folder, store.step(checks.scan, Scan).files, FILES),
        judged=db.table(
            "SELECT * REPLACE (coalesce(drifted, unfamiliar AND $large, false) AS drifted) "
            "FROM results",
            results=db.read(store.folder, checks.results, AUDIT_RESULTS),
            large=bool(drift and drift.large),
        ),
        found=db.table(
            "FROM found WHERE duplicate_of IS NULL "
            "AND (issue <> 'label' OR suggested_label IS NOT NULL)",
            found=found,
        ),
        known_findings=db.table("SELECT path, issue FROM found WHERE NOT new", found=found),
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
    copies = copy_findings(db, files, standing)
    found, findings = (_with_copies(db, each, copies, audit) for each in (audit.found, standing))
    findings = db.table(
        "SELECT f.*, label, split, content_id FROM findings f JOIN files USING (path)",
        findings=findings,
        files=files,
    )
    return Decided(
        files=audit.files,
        results=_results(db, files, findings, drift_is_refused),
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


def _results(db: Workspace, files: Relation, findings: Relation, is_refused: bool) -> Relation:
    return db.table(
        """
        SELECT path, content_id, split, score, width, height, image_id, duplicate_group, label,
               source_label, label_score, arrived, novelty, unfamiliar, watched, status, reason,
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
        issues=list(ISSUES),
    )
