"""Works out what acceptances, and the undoing of them, mean for an audit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lvad_ops.audits.review.decisions import Decision, standing_in
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import Checks
from lvad_ops.gates.records import Acceptance, Verdict


class Standing(NamedTuple):
    acceptance: Acceptance | None
    undone_waiver: int | None


def standing_of(stored: StoredAudit, history: Sequence[Decision]) -> Standing:
    """Of an acceptance of this audit and an undo that makes it void, the later one holds."""
    run, acceptance = stored.checks.run_location, None
    for decision in standing_in(history):
        if decision.audit == run:
            acceptance = Acceptance(by=decision.by, at=decision.at, decision=decision.number)
    if (undone := undone_waiver(stored.checks, history)) is None:
        return Standing(acceptance or _first_release_acceptance(stored), None)
    undone_at = max(decision.number for decision in history if decision.undoes == undone)
    if acceptance and (acceptance.decision or 0) > undone_at:
        return Standing(acceptance, None)
    return Standing(None, undone)


def undone_waiver(checks: Checks, history: Sequence[Decision]) -> int | None:
    """The number of a waiver that stood when these checks were written, and has been undone since.

    They were held against a baseline that is none any more, so that their pass is void.
    """
    seen = checks.decisions or 0
    waivers = {decision.number for decision in history[:seen] if decision.is_waiver}
    undone = (
        decision.undoes for decision in reversed(history[seen:]) if decision.undoes in waivers
    )
    return next(undone, checks.summary.undone_waiver)


def _first_release_acceptance(stored: StoredAudit) -> Acceptance | None:
    """The first release kept an acceptance in the verdict alone."""
    verdict = stored.store.latest(stored.checks.run_location, Verdict)
    recorded = verdict.drift_acceptance if verdict else None
    return recorded if recorded and recorded.decision is None else None
