"""Accepts an audit that failed its gate for drift or lost images, and undoes decisions."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from lvad_ops.errors import InputError, Pruned
from lvad_ops.methods.defaults import CORE_SHARE
from lvad_ops.settings import GateSettings
from lvad_ops.stages.apply_decisions import acceptance_of, decided_now, history_since
from lvad_ops.stages.gate import judge
from lvad_ops.stages.report import report
from lvad_ops.stages.results import revise_results
from lvad_ops.stages.review import last_checks
from lvad_ops.store.audit import Verdict
from lvad_ops.store.checks import Checks
from lvad_ops.store.decisions import Decision, Decisions, Target
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace


@dataclass(frozen=True)
class Accepted:
    checks: Checks
    verdict: Verdict


def accept(store: Store, checks: Checks, by: str) -> Accepted:
    """Make this audit the baseline, and write its results, report and verdict again.

    It then passes its gate, unless one of the user's own limits is exceeded. Repeating this
    finishes an acceptance that was interrupted.
    """
    run, verdict = store.run_of(checks), store.latest(checks.run_location, Verdict)
    if verdict is None or not (verdict.drift or verdict.losses):
        raise InputError(
            "The gate of this audit has not refused any drift or lost images, so there is "
            "nothing to accept."
        )
    if last_checks(store, run.name).run_location != run.location:
        raise InputError(f"{run.name} has been audited again since. Accept that audit instead.")
    standing = acceptance_of(store, checks, history_since(store, checks))
    if standing is None or standing.decision is None:
        Decisions(store, run.name).accept(run.location, _batch(store, checks), by)
    if standing is None or standing.decision is None or verdict.drift_acceptance != standing:
        checks, verdict = _revise(store, checks, verdict)
    return Accepted(checks, verdict)


def undo(store: Store, name: str, by: str, number: int | None = None) -> Decision:
    """Take back the decision of that number, or else the last that stands. Returns it.

    After an acceptance, the audit fails its gate again, and so does the latest that has its batch.
    """
    undone = Decisions(store, name).undo(by, number)
    if undone.audit:
        for run in dict.fromkeys([undone.audit, last_checks(store, name).run_location]):
            checks, verdict = store.latest(run, Checks), store.latest(run, Verdict)
            # An audit whose files are pruned is too old to be anyone's baseline.
            with suppress(Pruned):
                if checks and verdict:
                    _revise(store, checks, verdict)
    return undone


def _batch(store: Store, checks: Checks) -> list[Target]:
    """The drifted images. Their outlier findings go, unless they are their class's own norm."""
    with Workspace() as db:
        rows = db.rows(
            """
            SELECT path, content_id, source_label,
                   issues: if(avg(drifted::INT) OVER class < $core, ['outlier'], [])
            FROM results WHERE status = 'ok' WINDOW class AS (PARTITION BY label)
            QUALIFY drifted ORDER BY path
            """,
            results=decided_now(db, store, checks).results,
            core=CORE_SHARE,
        )
        targets = [Target(**row) for row in rows]
    if not targets and checks.summary.drift and checks.summary.drift.fails_gate:
        raise InputError(
            "The drifted batch has been removed, so there is nothing to accept. Audit again, or "
            "first undo the removal."
        )
    return targets


def _revise(store: Store, checks: Checks, earlier: Verdict) -> tuple[Checks, Verdict]:
    store.hold(checks.run_location)
    limits = earlier.limits or GateSettings()
    checks = revise_results(store, checks)
    verdict = judge(store, report(store, checks, limits), checks.summary, limits)
    changed: dict[str, object] = {"task": earlier.task, "by_task": False}
    if earlier.limits is None:
        # The first release did not record its limits, so those that were exceeded stay so.
        changed |= {"limits": None, "over_limits": earlier.over_limits}
    return checks, store.commit(verdict.model_copy(update=changed))
