from dataclasses import dataclass

import pyarrow.parquet as pq
import pytest

from lvad_ops.folder import Folder
from lvad_ops.settings import AuditSettings, InspectSettings, RetrainSettings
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
from lvad_ops.stages.select import select
from lvad_ops.stages.train import train
from lvad_ops.store.audit import Scan, Verdict
from lvad_ops.store.checks import Checks, Summary
from lvad_ops.store.records import Origin
from lvad_ops.store.store import Store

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


@pytest.fixture
def store(tmp_path):
    return Store(Folder.at(tmp_path / "store"))


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def audit(tmp_path, tiny):
    """Runs the stages in the DAG's order. `meanwhile` is called between planning and extraction."""

    def run(source, *, store=tmp_path / "store", meanwhile=lambda *_: None, **overrides):
        settings, store = AuditSettings(**tiny | overrides), Store(Folder.at(store))
        source = source if isinstance(source, Folder) else Folder.at(source)
        started = store.start_run("set", "audit", ORIGIN)
        scanned = scan(store, started, source, settings)
        planned = plan(store, scanned, settings)
        meanwhile(store, planned)
        source = Folder.at(scanned.source, source.fs)
        shards = [extract(store, planned, shard, source) for shard in range(planned.shards)]
        checks = check(store, score(store, fit(store, shards, settings), settings), settings)
        return judged(store, scanned, checks, report(store, checks, settings), settings)

    return run


@pytest.fixture
def choose(store, small):
    def run(validation=None, **overrides):
        settings = RetrainSettings(**small | overrides)
        return select(store, "set", ORIGIN, settings, validation and Folder.at(validation))

    return run


@pytest.fixture
def candidate(store, choose):
    """Trains on the last audit, up to the evaluation."""

    def run(validation=None, **overrides):
        selection = choose(validation, **overrides)
        source = Folder.at(selection.source)
        training = train(store, cutpaste(store, selection, source), source)
        return evaluate(store, training, source, validation and Folder.at(validation))

    return run


@pytest.fixture
def inspection(store):
    def run(source, **overrides):
        settings, source = InspectSettings(**overrides), Folder.at(source)
        scanned = scan(store, store.start_run("set", "inspect", ORIGIN), source, settings)
        step = inspect(store, scanned, source)
        return judged(store, scanned, step, inspection_report(store, step, settings), settings)

    return run
