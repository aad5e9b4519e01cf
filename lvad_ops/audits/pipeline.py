"""Runs an audit's steps one after the other, in this process."""

from __future__ import annotations

from collections.abc import Sequence

from lvad_ops.audits.records import Extraction
from lvad_ops.audits.result import AuditResult
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.steps.check import check
from lvad_ops.audits.steps.extract import extract
from lvad_ops.audits.steps.fit import fit
from lvad_ops.audits.steps.gate import gate
from lvad_ops.audits.steps.given_embeddings import GivenEmbeddings, store_embeddings
from lvad_ops.audits.steps.plan import plan
from lvad_ops.audits.steps.report import report
from lvad_ops.audits.steps.scan import scan_for_audit
from lvad_ops.audits.steps.score import score
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.gates.records import Verdict
from lvad_ops.storage.folder import Folder, Location
from lvad_ops.storage.stops import run_in_process
from lvad_ops.storage.store import Store


def run_audit(store: Store, source: Location, name: str, settings: AuditSettings) -> AuditResult:
    """Audit the data set at `source`."""
    # A check that cannot be loaded is reported before any image is embedded.
    settings.load_checks()
    with run_in_process(store, name, "audit") as origin:
        run = store.start_run(name, "audit", origin)
        scanned = scan_for_audit(store, run, Folder.at(source), settings)
        planned = plan(store, scanned, settings, max_shards=1)
        extraction = extract(store, planned, 0, Folder.at(scanned.source))
        verdict = _judge(store, [extraction], settings)
    return AuditResult(StoredAudit.judged_by(store, verdict))


def run_audit_of_embeddings(
    store: Store, given: GivenEmbeddings, name: str, settings: AuditSettings
) -> StoredAudit:
    """Run the steps that follow extraction on embeddings that the user has made."""
    settings.load_checks()
    with run_in_process(store, name, "audit") as origin:
        extraction = store_embeddings(store, store.start_run(name, "audit", origin), given)
        return StoredAudit.judged_by(store, _judge(store, [extraction], settings))


def _judge(store: Store, extractions: Sequence[Extraction], settings: AuditSettings) -> Verdict:
    scores = score(store, fit(store, extractions, settings), settings)
    return gate(store, report(store, check(store, scores, settings), settings), settings)
