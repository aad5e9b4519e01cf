"""What a reviewer does between audits: decide on images, accept drift, and export."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa

from lvad_ops.errors import InputError
from lvad_ops.folder import Folder, printable, shown
from lvad_ops.settings import COPY_ISSUES
from lvad_ops.stages.exports import write_exports
from lvad_ops.stages.settle import load_settled
from lvad_ops.store.audit import Acceptance, Verdict
from lvad_ops.store.checks import Checks
from lvad_ops.store.decisions import Action, Decision, Decisions, Target
from lvad_ops.store.scan import Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace

_NAMED = pa.schema({"given": "string", "name": "string", "nth": "int8"})


@dataclass(frozen=True)
class Choice:
    """The files at or under `paths`, or all if there are none, that meet every condition."""

    paths: Sequence[str] = ()
    issue: str | None = None
    # Those that arrived after the last accepted audit.
    arrived: bool = False


def last_checks(store: Store, name: str) -> Checks:
    checks = next(store.steps(name, "audit", Checks), None)
    if checks is None:
        raise InputError(f"{name} has no finished audit.")
    return checks


def decide(
    store: Store, checks: Checks, action: Action, choice: Choice, by: str, label: str | None = None
) -> Decision:
    """One record, so that one undo takes it all back. A path that matches nothing stops it."""
    if choice == Choice():
        raise InputError("No images were chosen.")
    with Workspace() as db:
        load_settled(db, store, checks)
        targets = _targets(db, choice, shown(store.step(checks.scan, Scan).source))
    return Decisions(store, store.run_of(checks).name).add(action, targets, by, label)


def accept_drift(store: Store, checks: Checks, by: str) -> Verdict:
    """Make this audit the baseline. It also passes its gate, if drift was all that stopped it."""
    verdict = store.latest(checks.run_location, Verdict)
    if verdict is None or verdict.drift is None:
        raise InputError("The gate of this audit has not refused any drift.")
    if verdict.drift_acceptance:
        return verdict
    accepted = {
        "location": store.new_step(checks.run_location, Verdict),
        "drift_acceptance": Acceptance(by=by, at=datetime.now(UTC)),
    }
    return store.commit(verdict.model_copy(update=accepted))


def export(store: Store, checks: Checks, folder: Folder) -> dict[str, int]:
    """Write an audit's exports as today's decisions have them. Returns their counts."""
    verdict, drift = store.latest(checks.run_location, Verdict), checks.summary.drift
    hold_back = bool(drift and drift.large and not (verdict and verdict.drift_acceptance))
    with Workspace() as db:
        load_settled(db, store, checks)
        clean = write_exports(db, store.step(checks.scan, Scan), folder, "", hold_back)
        sound = db.value("SELECT count(*) FROM results WHERE status = 'ok' AND NOT flagged")
        findings = db.value("SELECT count(*) FROM findings")
    return {"clean": clean, "held_back": sound - clean, "findings": findings}


def _spellings(path: str, source: str) -> list[str]:
    """As the results have it, as a manifest from Windows does, and as a shell completes it."""
    forms = (path, path.replace("\\", "/"), os.path.realpath(path))
    return [printable(f).removeprefix(f"{source}/").removeprefix("./").rstrip("/") for f in forms]


def _targets(db: Workspace, choice: Choice, source: str) -> list[Target]:
    spellings = (
        {"given": printable(path), "name": name, "nth": nth}
        for path in choice.paths
        for nth, name in enumerate(_spellings(path, source))
    )
    db.load_rows("named", _NAMED, spellings)
    db.run("""
        CREATE TABLE matched AS
        WITH places AS (
            SELECT path, string_split(path, '/') AS parts, unnest(range(1, len(parts) + 1)) AS depth
            FROM results WHERE content_id IS NOT NULL
        )
        SELECT path, given FROM places JOIN named ON name = array_to_string(parts[:depth], '/')
        QUALIFY nth = min(nth) OVER (PARTITION BY given)
    """)
    if unknown := db.value("SELECT min(given) FROM named ANTI JOIN matched USING (given)"):
        raise InputError(
            f"The last audit has no image at {unknown}. Give paths as its results do, "
            f"relative to {source}."
        )
    db.run(
        """
        CREATE TABLE chosen AS
        SELECT path, content_id FROM results
        WHERE content_id IS NOT NULL AND ($everywhere OR path IN (SELECT path FROM matched))
          AND ($issue IS NULL OR $issue IN issues) AND (arrived OR NOT $arrived)
          -- Which copy has the right label is not for a sweep of duplicates to decide.
          AND NOT ($sweeps_copies AND path IN (
              SELECT path FROM findings
              WHERE duplicate_of IN (SELECT path FROM findings WHERE issue = 'label')
          ))
        """,
        everywhere=not choice.paths,
        issue=choice.issue,
        arrived=choice.arrived,
        sweeps_copies=choice.issue in COPY_ISSUES,
    )
    rows = db.rows("""
        SELECT path, content_id, coalesce(issues, []) AS issues, coalesce(staying, []) AS staying
        FROM chosen
        LEFT JOIN (SELECT path, list(issue ORDER BY issue) AS issues FROM found GROUP BY path)
            USING (path)
        LEFT JOIN (
            SELECT content_id, list(path ORDER BY path) AS staying
            FROM results ANTI JOIN chosen USING (path) SEMI JOIN chosen USING (content_id)
            WHERE status <> 'skipped' GROUP BY content_id
        ) USING (content_id)
        ORDER BY path
    """)
    targets = [Target(**row) for row in rows]
    if not targets:
        raise InputError("No image of the last audit meets those conditions.")
    return targets
