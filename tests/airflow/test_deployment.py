"""lvad-ops inside an Airflow of the user's own."""

import json
import shutil
import socket
import sys
from functools import partial
from pathlib import Path
from threading import Thread

import joblib
import pandas as pd
import pytest

import lvad_ops
from lvad_ops import AuditSettings
from tests.airflow.harness import ROOT, Airflow, as_flags, asset_events, log_in, lvad_ops_json, run
from tests.pictures import blue, broken_part, green, many, noisy, part, put, red

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent


def assert_same_table(one, other):
    """Scores differ in their last digits, as images are batched differently."""
    pd.testing.assert_frame_equal(
        pd.read_parquet(one), pd.read_parquet(other), atol=1e-3, rtol=1e-3
    )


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
manager._load_entrypoint_plugins = lambda *_: ([], {})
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


@pytest.mark.release
def test_the_example_dags_run(airflow, tmp_path):
    files = many("red/", red, 11) | many("green/", green, 3) | {"red/odd.png": blue(0)}
    photos = put(tmp_path / "photos", files)
    dags = shutil.copytree(ROOT / "dags", tmp_path / "dags")
    env = {"AIRFLOW__CORE__DAGS_FOLDER": str(dags), "AIRFLOW_VAR_LVAD_PHOTOS": str(photos)}
    places = {"folder": photos, "data_set": tmp_path / "ingested", "model": tmp_path / "model"}
    conf = json.dumps(places, default=str)

    airflow.command("dags", "test", "lvad_audit_photos", env=env)
    airflow.command("dags", "test", "lvad_custom_audit", "--conf", conf, env=env)

    assert airflow.finished_runs("lvad_audit_photos") == ["success"]
    assert airflow.finished_runs("lvad_custom_audit") == ["success"]
    assert joblib.load(places["model"]).n_samples_fit_ == len(files) - 1

    shutil.copy(HERE / "released_custom_audit.py", dags / "custom_audit.py")
    airflow.command("dags", "test", "lvad_custom_audit", "--conf", conf, env=env)

    assert airflow.returned("lvad_custom_audit", "list_outliers") == ["red/odd.png"]


def test_a_scheduler_runs_the_audit_in_shards_and_fails_a_gate_on_a_users_check(tmp_path, tiny):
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
    # Both audits share a cache, so an image in both would be embedded by whichever came first.
    others = many("", lambda n: red(20 + n), 11)
    put(tmp_path / "mixed", others | {"small.png": noisy((200, 40, 40), 99, (12, 12))})
    shutil.copy(HERE / "own_checks.py", airflow.dags / "my_checks.py")
    (airflow.dags / "audit.py").write_text(f"""
from datetime import datetime
from pathlib import Path, PosixPath
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG
from lvad_ops import AuditSettings, audit_dag, audited_asset, operators

settings = AuditSettings(**{tiny!r}, shard_size=8)
# Whether a daily schedule starts a run at once depends on the time of day.
once = dict(schedule="@once", start_date=datetime(2020, 1, 1))
audit_dag(Path({str(photos)!r}), name="set", settings=settings, **once)
with DAG("consumer", schedule=audited_asset("set")):
    EmptyOperator(task_id="wake")

# Only the first operator is given the settings.
strict = AuditSettings(
    **{tiny!r},
    checks=["my_checks.TooSmall"],
    ignore=["outlier"],
    max_issue_shares=dict(too_small=0),
    max_flagged_share=0.01,
)
with DAG("by_hand", **once):
    scan = operators.ScanImagesOperator(
        task_id="scan", source={str(tmp_path / "mixed")!r}, name="mixed", settings=strict
    )
    extract = operators.ExtractFeaturesOperator(task_id="extract", scan=scan.output)
    fit = operators.FitLVADOperator(task_id="fit", features=extract.output)
    score = operators.ScoreLVADOperator(task_id="score", models=fit.output)
    check = operators.CheckImagesOperator(task_id="check", scores=score.output)
    report = operators.AuditReportOperator(task_id="report", results=check.output)
    outlets = [audited_asset("mixed")]
    operators.AuditGateOperator(task_id="gate", report=report.output, outlets=outlets)
""")

    with airflow.serving():
        assert airflow.wait_until(lambda: airflow.finished_runs("lvad_audit_set")) == ["success"]
        assert airflow.wait_until(lambda: airflow.finished_runs("consumer")) == ["success"]
        assert airflow.wait_until(lambda: airflow.finished_runs("by_hand")) == ["failed"]

    shards = "SELECT state FROM task_instance WHERE dag_id = ? AND task_id = 'extract'"
    assert airflow.query(shards, "lvad_audit_set") == [("success",)] * 2
    (event,) = asset_events(airflow.home, "%")
    assert (event["images"], event["embedded"], event["flagged"]) == (16, 16, 1)
    assert Path(event["report"]).is_relative_to(airflow.home / "lvad-ops")
    assert pd.read_parquet(event["results"]).path[0] == "red/odd.png"
    assert b"airflow.lvad_ops.audit.set.issues.outlier:1|g" in metrics
    assert b"airflow.lvad_ops.audit.set.passed:1|g" in metrics

    typed = lvad_ops_json("audit", photos, "--home", tmp_path / "typed", *as_flags(tiny))
    called = lvad_ops.audit(photos, settings=AuditSettings(**tiny), home=tmp_path / "called")
    assert event == airflow.returned("lvad_audit_set", "gate")
    assert event.keys() == {*typed, "step"} == {*called.to_dict(), "step"}
    for table in ("results", "findings"):
        assert_same_table(event[table], typed[table])
        assert_same_table(event[table], called.to_dict()[table])

    assert airflow.query("SELECT task_id FROM task_instance WHERE state = 'failed'") == [("gate",)]
    failed = lvad_ops.last_audit("mixed", store=airflow.home / "lvad-ops")
    assert failed.findings().query("issue == 'too_small'").path.tolist() == ["small.png"]
    assert len(failed.breaches) == 2
    assert "over the limit of 1%" in " ".join(failed.breaches)
    assert b"airflow.lvad_ops.audit.mixed.issues.too_small:1|g" in metrics


@pytest.mark.release
def test_new_files_are_audited_trained_on_approved_and_inspected(tmp_path, tiny, small):
    airflow = Airflow(tmp_path / "airflow", AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS="ada:admin")
    passwords = airflow.home / "simple_auth_manager_passwords.json.generated"
    passwords.write_text(json.dumps({"ada": "a"}))
    good, incoming = tmp_path / "good", put(tmp_path / "incoming", many("", broken_part, 2))
    (airflow.dags / "loop.py").write_text(f"""
# airflow
from pathlib import PosixPath
from lvad_ops import AuditSettings, RetrainSettings
from lvad_ops import audit_dag, files_asset, inspect_dag, retrain_dag

good = {str(good)!r}
new_files = files_asset(good, poll_seconds=1)
audit_dag(good, name="set", schedule=new_files, settings=AuditSettings(**{tiny!r}))
retrain_dag("set", settings=RetrainSettings(**{small!r}), approval=True)
inspect_dag({str(incoming)!r}, name="set", poll_seconds=1)
""")
    events = partial(asset_events, airflow.home)

    with airflow.serving("triggerer --skip-serve-logs"):
        # With no model yet, the first inspection skips.
        assert airflow.wait_until(lambda: airflow.finished_runs("lvad_inspect_set")) == ["success"]
        assert events("set/inspected") == []

        put(tmp_path / "arriving", many("", part, 30)).rename(good)
        waiting = "SELECT run_id FROM task_instance WHERE task_id = 'approve' AND state IN (?, ?)"
        ((run_id,),) = airflow.wait_until(
            lambda: airflow.query(waiting, "deferred", "awaiting_input")
        )
        assert events("set/model") == []
        api = log_in(airflow.url, "ada", "a")
        request = (
            f"api/v2/dags/lvad_retrain_set/dagRuns/{run_id}/taskInstances/approve/-1/hitlDetails"
        )
        asked = api.get(request).raise_for_status().json()
        api.patch(request, json={"chosen_options": ["Approve"]}).raise_for_status()

        (first,) = airflow.wait_until(lambda: events("set/inspected"))
        assert (first["version"], first["flagged"], first["scored"]) == ("v1", 2, 2)

        put(tmp_path, {"late.png": broken_part(5)})
        (tmp_path / "late.png").rename(incoming / "late.png")
        (second,) = airflow.wait_until(lambda: events("set/inspected")[1:])

        lvad_ops.set_threshold(value=1e6, store=airflow.home / "lvad-ops")
        (third,) = airflow.wait_until(lambda: events("set/inspected")[2:])

    assert (second["images"], second["scored"]) == (3, 1)
    assert (third["version"], third["flagged"], third["scored"]) == ("v2", 0, 0)
    model, changed = events("set/model")
    assert (changed["payload"]["version"], changed["payload"]["reason"]) == ("v2", "threshold")
    assert asked["subject"] == "Put the new model of set live?"
    figures = f"{model['pseudo_auroc']:.3f} | {model['false_alarms']} of {model['good_images']}"
    assert f"| Candidate | v1 | not measured | {figures} |" in asked["body"]
    assert airflow.finished_runs("lvad_retrain_set") == ["success"]
    assert len(events("files/good-%")) == 1

    home = tmp_path / "home"
    lvad_ops.train(
        good, name="set", settings=small, audit_settings=AuditSettings(**tiny), home=home
    )
    typed = lvad_ops_json("inspect", incoming, "--home", home)
    assert third == airflow.returned("lvad_inspect_set", "gate")
    assert second.keys() == {*typed, "step"}
    assert_same_table(second["results"], typed["results"])
