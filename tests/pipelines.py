"""The three pipelines' steps in their DAGs' order, without Airflow."""

from dataclasses import dataclass

import pyarrow.parquet as pq

from lvad_ops.audits.result import AuditResult
from lvad_ops.audits.review.accept import accept
from lvad_ops.audits.steps.check import check
from lvad_ops.audits.steps.extract import extract
from lvad_ops.audits.steps.fit import fit
from lvad_ops.audits.steps.gate import gate
from lvad_ops.audits.steps.plan import plan
from lvad_ops.audits.steps.report import report
from lvad_ops.audits.steps.scan import scan_for_audit
from lvad_ops.audits.steps.score import score
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import Checks, Summary
from lvad_ops.defects.inspection.gate import gate as inspection_gate
from lvad_ops.defects.inspection.inspect import inspect
from lvad_ops.defects.inspection.report import report as inspection_report
from lvad_ops.defects.training.cutpaste import cutpaste
from lvad_ops.defects.training.evaluate import evaluate
from lvad_ops.defects.training.train import train
from lvad_ops.gates.records import Verdict
from lvad_ops.scans.records import Scan
from lvad_ops.scans.scan import scan
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store

ORIGIN = Origin(dag_id="dag", run_id="run")


@dataclass
class Judged:
    store: Store
    scan: Scan
    step: Checks
    summary: Summary
    verdict: Verdict
    rows: dict
    page: str

    @property
    def stored(self):
        return StoredAudit(self.store, self.step)

    def column(self, name):
        return {path: row[name] for path, row in self.rows.items()}

    @property
    def flagged(self):
        return {path for path, row in self.rows.items() if row["flagged"]}

    def having(self, issue):
        return {path for path, row in self.rows.items() if issue in row["issues"]}


def judged(store, scanned, scores, page, verdict):
    with store.folder.open(scores.results) as file:
        rows = pq.ParquetFile(file).read().to_pylist()
    by_path = {row["path"]: row for row in rows}
    assert len(by_path) == len(rows)
    html = store.folder.read(page.page).decode()
    return Judged(store, scanned, scores, scores.summary, verdict, by_path, html)


def run_audit(store, source, settings, name="set", origin=ORIGIN, meanwhile=lambda *_: None):
    """`meanwhile` is called between planning and extraction."""
    source = source if isinstance(source, Folder) else Folder.at(source)
    scanned = scan_for_audit(store, store.start_run(name, "audit", origin), source, settings)
    planned = plan(store, scanned, settings)
    meanwhile(store, planned)
    source = source.sibling(scanned.source)
    shards = [extract(store, planned, shard, source) for shard in range(planned.shards)]
    checks = check(store, score(store, fit(store, shards, settings), settings), settings)
    page = report(store, checks, settings)
    return judged(store, store.step(checks.scan, Scan), checks, page, gate(store, page, settings))


def accepted(audit, by="ana"):
    """Accept a stored audit, and return its revised result."""
    return AuditResult(StoredAudit.judged_by(audit.store, accept(audit, by)))


def run_training(store, selection, validation=None):
    """Up to the evaluation."""
    source = Folder.at(selection.source)
    training = train(store, cutpaste(store, selection, source), source)
    return evaluate(store, training, source, validation and Folder.at(validation))


def run_inspection(store, source, settings, name="set", origin=ORIGIN):
    source = Folder.at(source)
    scanned = scan(store, store.start_run(name, "inspect", origin), source, settings)
    step = inspect(store, scanned, source)
    page = inspection_report(store, step, settings)
    return judged(
        store, store.step(step.scan, Scan), step, page, inspection_gate(store, page, settings)
    )
