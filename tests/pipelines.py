"""The three pipelines' stages in their DAGs' order, without Airflow."""

from dataclasses import dataclass

import pyarrow.parquet as pq

from lvad_ops.folder import Folder
from lvad_ops.stages.check import check
from lvad_ops.stages.cutpaste import cutpaste
from lvad_ops.stages.evaluate import evaluate
from lvad_ops.stages.extract import extract
from lvad_ops.stages.fit import fit
from lvad_ops.stages.gate import gate
from lvad_ops.stages.inspect import inspect
from lvad_ops.stages.plan import plan
from lvad_ops.stages.report import inspection_report, report
from lvad_ops.stages.scan import scan
from lvad_ops.stages.score import score
from lvad_ops.stages.train import train
from lvad_ops.store.audit import Verdict
from lvad_ops.store.checks import Checks, Summary
from lvad_ops.store.records import Origin
from lvad_ops.store.scan import Scan

ORIGIN = Origin(dag_id="dag", run_id="run")


@dataclass
class Judged:
    scan: Scan
    step: Checks
    summary: Summary
    verdict: Verdict
    rows: dict
    page: str

    def column(self, name):
        return {path: row[name] for path, row in self.rows.items()}

    @property
    def flagged(self):
        return {path for path, row in self.rows.items() if row["flagged"]}

    def having(self, issue):
        return {path for path, row in self.rows.items() if issue in row["issues"]}


def judged(store, scanned, scores, page, settings):
    with store.folder.open(scores.results) as file:
        rows = pq.ParquetFile(file).read().to_pylist()
    by_path = {row["path"]: row for row in rows}
    assert len(by_path) == len(rows)
    html = store.folder.read(page.page).decode()
    return Judged(scanned, scores, scores.summary, gate(store, page, settings), by_path, html)


def run_audit(store, source, settings, name="set", origin=ORIGIN, meanwhile=lambda *_: None):
    """`meanwhile` is called between planning and extraction."""
    source = source if isinstance(source, Folder) else Folder.at(source)
    scanned = scan(store, store.start_run(name, "audit", origin), source, settings)
    planned = plan(store, scanned, settings)
    meanwhile(store, planned)
    source = source.sibling(scanned.source)
    shards = [extract(store, planned, shard, source) for shard in range(planned.shards)]
    checks = check(store, score(store, fit(store, shards, settings), settings), settings)
    return judged(store, scanned, checks, report(store, checks, settings), settings)


def run_training(store, selection, validation=None):
    """Up to the evaluation."""
    source = Folder.at(selection.source)
    training = train(store, cutpaste(store, selection, source), source)
    return evaluate(store, training, source, validation and Folder.at(validation))


def run_inspection(store, source, settings, name="set", origin=ORIGIN):
    source = Folder.at(source)
    scanned = scan(store, store.start_run(name, "inspect", origin), source, settings)
    step = inspect(store, scanned, source)
    return judged(store, scanned, step, inspection_report(store, step, settings), settings)
