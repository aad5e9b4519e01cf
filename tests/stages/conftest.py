from dataclasses import dataclass

import pyarrow.parquet as pq
import pytest

from lvad_ops.folder import Folder
from lvad_ops.settings import AuditSettings
from lvad_ops.stages.extract import extract
from lvad_ops.stages.fit import fit
from lvad_ops.stages.gate import gate
from lvad_ops.stages.plan import plan
from lvad_ops.stages.report import report
from lvad_ops.stages.scan import scan
from lvad_ops.stages.score import score
from lvad_ops.store.audit import Scan, Summary, Verdict
from lvad_ops.store.records import Origin
from lvad_ops.store.store import Store


@dataclass
class Audited:
    scan: Scan
    summary: Summary
    verdict: Verdict
    rows: dict
    page: str

    def column(self, name):
        return {path: row[name] for path, row in self.rows.items()}

    @property
    def flagged(self):
        return {path for path, row in self.rows.items() if row["flagged"]}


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
        started = store.start_run("set", "audit", Origin(dag_id="dag", run_id="run"))
        scanned = scan(store, started, source, settings)
        planned = plan(store, scanned, settings)
        meanwhile(store, planned)
        shards = [extract(store, planned, shard, source) for shard in range(planned.shards)]
        scores = score(store, fit(store, shards, settings), settings)
        page = report(store, scores, settings)
        with store.folder.open(scores.results) as file:
            rows = pq.ParquetFile(file).read().to_pylist()
        by_path = {row["path"]: row for row in rows}
        assert len(by_path) == len(rows)
        html = store.folder.read(page.page).decode()
        return Audited(scanned, scores.summary, gate(store, page, settings), by_path, html)

    return run
