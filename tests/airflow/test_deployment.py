"""lvad-ops inside an Airflow of the user's own."""

import json
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from lvad_ops.errors import InputError
from tests.airflow.harness import ROOT, Airflow, run
from tests.pictures import blue, many, put, red


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    return Airflow(tmp_path_factory.mktemp("airflow"))


def test_plugin_operators_and_examples_import_no_torch_or_scikit_learn():
    script = f"""
import pathlib, runpy, sys
import lvad_ops
assert "airflow" not in sys.modules
import lvad_ops.operators, lvad_ops.plugin, lvad_ops.provider, lvad_ops.cli.main
for folder in ("dags", "plugins"):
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
    airflow = Airflow(tmp_path / "airflow")
    photos = put(tmp_path / "photos", many("red/", red, 15) | {"red/odd.png": blue(0)})
    (airflow.dags / "audit.py").write_text(f"""
from pathlib import Path, PosixPath
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG
from lvad_ops import AuditSettings, audit_dag, audited_asset

audit_dag(Path({str(photos)!r}), name="set", settings=AuditSettings(**{tiny!r}, shard_size=8))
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


@pytest.mark.parametrize(
    ("source", "name"),
    [("{{ var.value.photos }}", None), ("photos", None), ("s3://a:b@c/d", "set")],
)
def test_a_source_with_no_fixed_place_or_with_a_secret_is_refused_at_parse_time(source, name):
    from lvad_ops import audit_dag

    with pytest.raises(InputError):
        audit_dag(source, name=name)
