import json
import sys

import pyarrow.parquet as pq
import pytest

from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.summary import Checks
from lvad_ops.defects.inspection.records import Inspection
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.training.select import select
from lvad_ops.defects.versions import Models
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from tests.airflow.harness import ROOT, run
from tests.pictures import blue, broken_part, many, part, put
from tests.pipelines import ORIGIN, run_audit, run_inspection, run_training

pytestmark = pytest.mark.release

STEPS = {
    *(f"audits.steps.{step}" for step in ("scan", "plan", "extract", "fit", "score")),
    *(f"audits.steps.{step}" for step in ("check", "report", "gate")),
    *(f"defects.training.{step}" for step in ("select", "cutpaste", "train")),
    *(f"defects.training.{step}" for step in ("evaluate", "promote")),
    "scans.scan",
    *(f"defects.inspection.{step}" for step in ("inspect", "report", "gate")),
}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, tiny, small):
    root = tmp_path_factory.mktemp("undisturbed")
    good = put(root / "good", many("", part, 30) | {"odd.png": blue(0)})
    incoming = put(root / "incoming", many("", broken_part, 2))
    store = Store(Folder.at(root / "store"))
    audit = run_audit(store, good, AuditSettings(**tiny))
    promote(
        store, run_training(store, select(store, "set", ORIGIN, RetrainSettings(**small), None))
    )
    return good, incoming, audit, run_inspection(store, incoming, InspectSettings())


@pytest.mark.parametrize(
    ("fault", "ending"), [("kill", "exit -9"), ("full disk", "The disk that holds {} is full.")]
)
def test_a_fault_at_any_write_of_any_step_loses_nothing(
    undisturbed, tmp_path, tiny, small, fault, ending
):
    good, incoming, audit, inspection = undisturbed
    settings = (s.model_dump_json() for s in (AuditSettings(**tiny), RetrainSettings(**small)))
    arguments = (tmp_path, good, incoming, fault, *settings)

    done = run(sys.executable, "-m", "tests.faults.driver", *arguments, cwd=ROOT)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == dict.fromkeys(STEPS, [ending.format(tmp_path)])  # noqa: RUF024
    store = Store(Folder.at(tmp_path))
    for pipeline, kind, expected, copy in (
        ("audit", Checks, audit, "audit.parquet"),
        ("inspect", Inspection, inspection, "inspection.parquet"),
    ):
        (step,) = store.steps("set", pipeline, kind)
        rows = pq.read_table(tmp_path / step.results).to_pylist()
        assert {row["path"]: row for row in rows} == expected.rows
        assert store.read(f"runs/set/latest/{copy}") == store.read(step.results)
    models = Models(store, "set")
    assert (len(models.versions()), len(models.changes())) == (1, 1)
    assert (
        sum(pq.read_metadata(p).num_rows for p in tmp_path.glob("cache/features/*/*.parquet")) == 31
    )
