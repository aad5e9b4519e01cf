"""lvad-ops inside an Airflow of the user's own."""

import json
import shutil
import socket
import sys
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from lvad_ops.errors import InputError
from tests.airflow.harness import ROOT, Airflow, run
from tests.pictures import blue, broken_part, many, part, put, red


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    return Airflow(tmp_path_factory.mktemp("airflow"))


def test_plugin_operators_and_examples_import_no_torch_or_scikit_learn():
    script = f"""
import pathlib, runpy, sys
import lvad_ops
assert "airflow" not in sys.modules
import lvad_ops.operators, lvad_ops.plugin, lvad_ops.provider, lvad_ops.cli.main
for folder in ("dags", "docker/dags", "plugins"):
    for file in pathlib.Path({str(ROOT)!r}, folder).glob("*.py"):
        runpy.run_path(str(file))
heavy = {{"torch", "timm", "sklearn", "skimage", "scipy"}} & sys.modules.keys()
assert not heavy, heavy
"""
    done = run(sys.executable, "-c", script)

    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("installed", [True, False])
def test_airflow_finds_the_plugin_once_whether_installed_or_mounted(airflow, installed):
    hide_entry_point = """
import importlib.metadata, airflow.plugins_manager as manager
real = importlib.metadata.entry_points
importlib.metadata.entry_points = lambda **k: [] if k.get("name") == "lvad_ops" else real(**k)
manager._load_entrypoint_plugins = lambda: ([], {})
"""
    script = """
from airflow.plugins_manager import get_import_errors, get_plugin_info
print([plugin["name"] for plugin in get_plugin_info()].count("lvad_ops"), get_import_errors())
"""
    done = run(
        sys.executable, "-c", ("" if installed else hide_entry_point) + script, env=airflow.env
    )

    assert done.stdout.splitlines()[-1] == "1 {}", done.stderr


def test_airflow_knows_the_provider(airflow):
    assert "lvad-ops" in airflow.command("providers", "list", "--output", "plain")


def test_the_example_dags_run(airflow, tmp_path):
    photos = put(tmp_path / "photos", many("", red, 11) | {"odd.png": blue(0)})
    dags = shutil.copytree(ROOT / "dags", tmp_path / "dags")
    env = {"AIRFLOW__CORE__DAGS_FOLDER": str(dags), "AIRFLOW_VAR_LVAD_PHOTOS": str(photos)}

    airflow.command("dags", "test", "lvad_audit_photos", env=env)
    conf = json.dumps({"folder": str(photos)})
    airflow.command("dags", "test", "lvad_custom_audit", "--conf", conf, env=env)

    assert airflow.finished_runs("lvad_audit_photos") == ["success"]
    assert airflow.finished_runs("lvad_custom_audit") == ["success"]


def test_a_scheduler_runs_the_audit_in_shards_and_wakes_a_consumer(tmp_path, tiny):
    statsd = socket.socket(type=socket.SOCK_DGRAM)
    statsd.bind(("127.0.0.1", 0))
    metrics = []
    Thread(
        target=lambda: metrics.extend(iter(lambda: statsd.recv(4096), None)), daemon=True
    ).start()
    airflow = Airflow(
        tmp_path / "airflow",
        AIRFLOW__METRICS__STATSD_ON="True",
        AIRFLOW__METRICS__STATSD_HOST="127.0.0.1",
        AIRFLOW__METRICS__STATSD_PORT=str(statsd.getsockname()[1]),
    )
    photos = put(tmp_path / "photos", many("red/", red, 15) | {"red/odd.png": blue(0)})
    (airflow.dags / "audit.py").write_text(f"""
from datetime import datetime
from pathlib import Path, PosixPath
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG
from lvad_ops import AuditSettings, audit_dag, audited_asset

settings = AuditSettings(**{tiny!r}, shard_size=8)
# Whether a daily schedule starts a run at once depends on the time of day.
once = dict(schedule="@once", start_date=datetime(2020, 1, 1))
audit_dag(Path({str(photos)!r}), name="set", settings=settings, **once)
with DAG("consumer", schedule=audited_asset("set")):
    EmptyOperator(task_id="wake")
""")

    with airflow.serving():
        assert airflow.wait_until(lambda: airflow.finished_runs("lvad_audit_set")) == ["success"]
        assert airflow.wait_until(lambda: airflow.finished_runs("consumer")) == ["success"]

    shards = airflow.query("SELECT map_index FROM task_instance WHERE task_id = 'extract'")
    assert sorted(shards) == [(0,), (1,)]
    ((extra,),) = airflow.query("SELECT extra FROM asset_event")
    event = json.loads(extra)
    assert (event["images"], event["embedded"], event["flagged"]) == (16, 16, 1)
    assert Path(event["report"]).is_relative_to(airflow.home / "lvad-ops")
    assert pq.read_table(event["results"])["path"][0].as_py() == "red/odd.png"
    assert b"airflow.lvad_ops.audit.set.issues.outlier:1|g" in metrics
    assert b"airflow.lvad_ops.audit.set.passed:1|g" in metrics


@pytest.mark.parametrize(
    ("source", "name"),
    [("{{ var.value.photos }}", None), ("photos", None), ("s3://a:b@c/d", "set")],
)
def test_a_source_with_no_fixed_place_or_with_a_secret_is_refused_at_parse_time(source, name):
    from lvad_ops import audit_dag

    with pytest.raises(InputError):
        audit_dag(source, name=name)


def test_new_files_are_audited_trained_on_promoted_and_inspected(tmp_path, tiny, small):
    airflow, good = Airflow(tmp_path / "airflow"), tmp_path / "good"
    incoming = put(tmp_path / "incoming", many("", broken_part, 2))
    (airflow.dags / "loop.py").write_text(f"""
# airflow
from pathlib import PosixPath
from lvad_ops import AuditSettings, RetrainSettings
from lvad_ops import audit_dag, files_asset, inspect_dag, retrain_dag

good = {str(good)!r}
new_files = files_asset(good, poll_seconds=1)
audit_dag(good, name="set", schedule=new_files, settings=AuditSettings(**{tiny!r}))
retrain_dag("set", settings=RetrainSettings(**{small!r}))
inspect_dag({str(incoming)!r}, name="set", poll_seconds=1)
""")

    def events(asset):
        sql = """SELECT e.extra FROM asset_event e JOIN asset a ON a.id = asset_id
                 WHERE name LIKE ? ORDER BY e.id"""
        return [json.loads(extra) for (extra,) in airflow.query(sql, f"lvad-ops/{asset}")]

    with airflow.serving("triggerer --skip-serve-logs"):
        # With no model yet, the first inspection skips.
        assert airflow.wait_until(lambda: airflow.finished_runs("lvad_inspect_set")) == ["success"]
        assert events("set/inspected") == []

        put(tmp_path / "arriving", many("", part, 30)).rename(good)
        (first,) = airflow.wait_until(lambda: events("set/inspected"))
        assert (first["version"], first["flagged"], first["scored"]) == ("v1", 2, 2)

        put(tmp_path, {"late.png": broken_part(5)})
        (tmp_path / "late.png").rename(incoming / "late.png")
        (second,) = airflow.wait_until(lambda: events("set/inspected")[1:])

    assert (second["images"], second["scored"]) == (3, 1)
    assert [event["version"] for event in events("set/model")] == ["v1"]
    assert airflow.finished_runs("lvad_retrain_set") == ["success"]
    assert len(events("files/good-%")) == 1


def test_approval_stands_between_the_gate_and_promotion_and_shows_the_figures():
    from lvad_ops import retrain_dag

    dag = retrain_dag("set", approval=True)
    metrics = {"auroc": 0.98765, "pseudo_auroc": None, "false_alarms": 1, "good_images": 20}
    facts = {"version": "v1", "candidate": metrics, "live_version": None, "live": None}
    body = dag.get_template_env().from_string(dag.get_task("approve").body)

    assert dag.get_task("approve").upstream_task_ids == {"evaluate"}
    assert "approve" in dag.get_task("promote").upstream_task_ids
    rendered = body.render(ti=SimpleNamespace(xcom_pull=lambda task_ids: facts))
    assert rendered.split("--- |\n")[1].strip() == "| Candidate | v1 | 0.988 |  | 1 of 20 |"
