"""Finds the earlier audits that a run is compared with."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.store.audit import Report, Verdict
from lvad_ops.store.checks import AUDIT_RESULTS, FOUND, Checks
from lvad_ops.store.records import Run
from lvad_ops.store.scan import Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Relation, Workspace


@dataclass(frozen=True)
class EarlierAudit:
    """An earlier audit's record, with its tables, which are loaded when they are first used."""

    db: Workspace
    store: Store
    checks: Checks

    @cached_property
    def scan(self) -> Scan:
        return self.store.step(self.checks.scan, Scan)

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
    audits = {c.location: EarlierAudit(db, store, c) for c in (previous, baseline) if c}
    return (
        audits[previous.location] if previous else None,
        audits[baseline.location] if baseline else None,
    )


def find_previous(store: Store, name: str, before: Run | None = None) -> Checks | None:
    """The last audit that finished its checks, whether or not it passed its gate."""
    return next(store.steps(name, "audit", Checks, before=before), None)


def find_baseline(store: Store, name: str, before: Run | None) -> Checks | None:
    """The last accepted audit, but not one that caught the folder nearly empty unnoticed."""
    for verdict in store.steps(name, "audit", Verdict, before=before):
        if verdict.accepted or verdict.drift_acceptance:
            checks = store.step(store.step(verdict.report, Report).results, Checks)
            if checks.summary.clean >= MIN_TO_JUDGE or verdict.drift_acceptance:
                return checks
    return None
