"""Accepts an audit that failed its gate for drift or lost images, and undoes decisions."""

from __future__ import annotations

from contextlib import suppress

from lvad_ops.audits.review.apply_decisions import decided_now, history_since
from lvad_ops.audits.review.decisions import Decision, Decisions, Target
from lvad_ops.audits.review.waivers import standing_of
from lvad_ops.audits.steps.gate import judge, publish, record_verdict
from lvad_ops.audits.steps.report import report
from lvad_ops.audits.steps.results import revise_results
from lvad_ops.audits.stored import StoredAudit, last_audit
from lvad_ops.audits.summary import Checks
from lvad_ops.errors import InputError, Pruned
from lvad_ops.gates.records import Verdict
from lvad_ops.methods.defaults import CORE_SHARE
from lvad_ops.settings import GateSettings
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Workspace


def accept(audit: StoredAudit, by: str) -> Verdict:
    """Make this audit the baseline, and write its results, report and verdict again.

    It then passes its gate, unless one of the user's own limits is exceeded. Repeating this
    finishes an acceptance that was interrupted.
    """
    store, run = audit.store, audit.run
    verdict = store.latest(run.location, Verdict)
    if verdict is None or not (verdict.drift or verdict.losses):
        raise InputError(
            "This audit has not failed for drift or lost images, so there is nothing to accept."
        )
    if last_audit(store, run.name).run != run:
        raise InputError(f"{run.name} has been audited again since. Accept that audit instead.")
    standing = standing_of(audit, history_since(audit)).acceptance
    if standing is None or standing.decision is None:
        Decisions(store, run.name).accept(run.location, _batch(audit), by)
    elif verdict.drift_acceptance == standing:
        publish(store, run.name)
        return verdict
    return _revise(audit, verdict)


def undo(store: Store, name: str, by: str, number: int | None = None) -> Decision:
    """Take back the decision of that number, or else the last that stands. Returns it.

    Undoing a waiver makes the audits since void, so that the latest fails its gate.
    """
    undone = Decisions(store, name).undo(by, number)
    if undone.is_waiver:
        latest = last_audit(store, name).run.location
        for run in dict.fromkeys([undone.audit or latest, latest]):
            checks, verdict = store.latest(run, Checks), store.latest(run, Verdict)
            # An audit whose files are pruned is too old to be anyone's baseline.
            with suppress(Pruned):
                if checks and verdict:
                    _revise(StoredAudit(store, checks), verdict)
    return undone


def _batch(audit: StoredAudit) -> list[Target]:
    """The drifted images. Their outlier findings go, unless they are their class's own norm."""
    with Workspace() as db:
        rows = db.rows(
            """
            SELECT path, content_id, source_label,
                   issues: if(avg(drifted::INT) OVER class < $core, ['outlier'], [])
            FROM results WHERE status = 'ok' WINDOW class AS (PARTITION BY label)
            QUALIFY drifted ORDER BY path
            """,
            results=decided_now(db, audit).results,
            core=CORE_SHARE,
        )
        targets = [Target(**row) for row in rows]
    drift = audit.checks.summary.drift
    if not targets and drift and drift.fails_gate:
        raise InputError(
            "The drifted batch has been removed, so there is nothing to accept. Audit again, or "
            "first undo the removal."
        )
    return targets


def _revise(audit: StoredAudit, earlier: Verdict) -> Verdict:
    store, limits = audit.store, earlier.limits or GateSettings()
    store.hold(audit.run.location)
    checks = revise_results(audit)
    judgement = judge(checks.summary, limits, audit.run.name)
    if earlier.limits is None:
        # The first release did not record its limits, so those that were exceeded stay so.
        judgement = judgement.model_copy(
            update={"limits": None, "over_limits": earlier.over_limits}
        )
    return record_verdict(
        store, report(store, checks, limits), judgement, earlier.task, by_task=False
    )
