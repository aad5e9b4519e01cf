"""An audit in the store, with the records of all its steps."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import Fit, Scores
from lvad_ops.audits.summary import Checks
from lvad_ops.errors import InputError
from lvad_ops.gates.records import Verdict
from lvad_ops.report.records import Report
from lvad_ops.scans.records import Scan
from lvad_ops.storage.names import check_name, choose_name
from lvad_ops.storage.records import Run
from lvad_ops.storage.store import Store


@dataclass(frozen=True)
class StoredAudit:
    """Each record is read when it is first used."""

    store: Store
    checks: Checks

    @classmethod
    def judged_by(cls, store: Store, verdict: Verdict) -> Self:
        return cls(store, store.step(store.step(verdict.report, Report).results, Checks))

    @cached_property
    def run(self) -> Run:
        return self.store.run_of(self.checks)

    @cached_property
    def scan(self) -> Scan:
        return self.store.step(self.checks.scan, Scan)

    @cached_property
    def fit(self) -> Fit:
        return self.store.step(self.checks.fit, Fit)

    @cached_property
    def scores(self) -> Scores:
        return self.store.step(self.checks.scores, Scores)

    @property
    def features(self) -> FeatureCache:
        return FeatureCache(self.store, self.fit.cache_key)


def last_audit(store: Store, name: str | None = None) -> StoredAudit:
    """The last audit that finished its checks, of `name` or else of the only data set."""
    if name is None or not _is_audited(store, check_name(name)):
        # A mistyped source leaves a failed run, which is no data set to choose from.
        names = [each for each in store.folder.names("runs") if _is_audited(store, each)]
        if not names:
            raise InputError(
                f"There is no audit in {store.folder}. Make one with `lvad-ops audit`."
            )
        name = choose_name(name, names, "data sets", "has not been audited")
    return StoredAudit(store, next(store.steps(name, "audit", Checks)))


def _is_audited(store: Store, name: str) -> bool:
    return next(store.steps(name, "audit", Checks), None) is not None
