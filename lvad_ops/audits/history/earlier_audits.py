"""Finds the earlier audits that a run is compared with."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.review.waivers import undone_waiver
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import AUDIT_RESULTS, FOUND, Checks
from lvad_ops.gates.records import Verdict
from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.storage.records import Run
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Workspace


@dataclass(frozen=True)
class EarlierAudit(StoredAudit):
    """An earlier audit with its tables, which are loaded when they are first used."""

    db: Workspace

    @cached_property
    def results(self) -> Relation:
        return self.db.read(self.store.folder, self.checks.results, AUDIT_RESULTS)

    @cached_property
    def found(self) -> Relation:
        return self.db.read(self.store.folder, self.checks.found, FOUND)


def previous_and_baseline(
    db: Workspace, store: Store, run: Run
) -> tuple[EarlierAudit | None, EarlierAudit | None]:
    """The audit just before `run`, and its baseline. If they are one audit, they are one object."""
    previous, baseline = find_previous(store, run.name, run), find_baseline(store, run.name, run)
    audits = {c.location: EarlierAudit(store, c, db) for c in (previous, baseline) if c}
    return (
        audits[previous.location] if previous else None,
        audits[baseline.location] if baseline else None,
    )


def find_previous(store: Store, name: str, before: Run | None = None) -> Checks | None:
    """The last audit that finished its checks, whether or not it passed its gate."""
    return next(store.steps(name, "audit", Checks, before=before), None)


def find_baseline(store: Store, name: str, before: Run | None) -> Checks | None:
    """The last accepted audit that can serve as a standard.

    One that caught the folder nearly empty cannot, nor one whose drift was creeping.
    """
    for verdict, checks in _standing_verdicts(store, name, before):
        drift = checks.summary.drift
        is_sound = checks.summary.clean >= MIN_TO_JUDGE and not (drift and drift.creeping)
        if verdict.drift_acceptance or (verdict.accepted and is_sound):
            # After an undo, the search can reach an audit so old that its tables are deleted.
            return checks if store.folder.exists(checks.results) else None
    return None


def last_accepted(store: Store, name: str, before: Run | None = None) -> Verdict | None:
    """The verdict on the last audit that passed its gate, which retraining reads."""
    verdicts = _standing_verdicts(store, name, before)
    return next((verdict for verdict, _ in verdicts if verdict.accepted), None)


def _standing_verdicts(
    store: Store, name: str, before: Run | None
) -> Iterator[tuple[Verdict, Checks]]:
    """The passes and acceptances that no undo has made void, newest first."""
    history = Decisions(store, name).history()
    for verdict in store.steps(name, "audit", Verdict, before=before):
        if verdict.accepted or verdict.drift_acceptance:
            checks = StoredAudit.judged_by(store, verdict).checks
            if undone_waiver(checks, history) is None:
                yield verdict, checks
