"""The commands as a user types them, each in the embedded Airflow."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from lvad_ops.storage.names import default_name
from tests.airflow.harness import BIN, ROOT, query, run
from tests.pictures import blue, broken_part, green, many, part, put, red


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("homes") / "my hôme [1]"


@pytest.fixture
def audit(home, tiny):
    return lambda *arguments, **options: run(
        BIN / "lvad-ops", "audit", *as_flags(tiny), "--home", home, *arguments, **options
    )


def as_flags(settings):
    return [word for k, v in settings.items() for word in ("--" + k.replace("_", "-"), v)]


def asset_events(home):
    return query(home / "embedded-airflow", "SELECT count(*) FROM asset_event")[0][0]


def test_an_audit_then_a_rerun_that_the_gate_refuses(audit, home, tmp_path):
    put(tmp_path / "{{ ds }} [1]", many("a/", red, 11) | {"a/odd.png": blue(0), "a/x.jpg": b""})
    theirs = tmp_path / "their-airflow"
    env = {
        "AIRFLOW_HOME": str(theirs),
        "AIRFLOW_CONFIG": str(theirs / "airflow.cfg"),
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{theirs}/airflow.db",
    }

    first = audit("{{ ds }} [1]", "--json", env=env, cwd=tmp_path)

    assert first.returncode == 0, first.stderr
    facts = json.loads(first.stdout)
    assert [facts[key] for key in ("images", "unreadable", "flagged", "embedded")] == [12, 1, 1, 12]
    assert pd.read_parquet(facts["results"]).query("flagged").path.tolist() == ["a/odd.png"]
    assert "Embedding images" in first.stderr
    assert len(first.stderr.splitlines()) < 20
    assert not theirs.exists()
    assert (home / "store").stat().st_mode & 0o077 == 0
    published = asset_events(home)
    assert published > 0

    second = audit(tmp_path / "{{ ds }} [1]", "--max-flagged-share", "0.01")

    assert second.returncode == 3, second.stderr
    assert f"as {facts['name']}" in second.stdout
    assert "1 class, from folder names" in second.stdout
    assert "12 (0 embedded in this run)" in second.stdout
    assert "1 of 12 readable images are flagged (8.33%), over the limit of 1%" in second.stderr
    assert Path(second.stdout.splitlines()[-1].split(maxsplit=1)[1]).is_file()
    assert asset_events(home) == published


def test_a_drifted_batch_is_refused_reviewed_accepted_and_exported(audit, home, tmp_path):
    def command(*arguments, status=0):
        done = run(BIN / "lvad-ops", *arguments, "--name", "line", "--home", home, "--json")
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    known = put(tmp_path / "photos", many("", red, 30) | {"odd.png": blue(0)})
    assert audit(known, "--name", "line").returncode == 0
    listed = [*many("", red, 30), "odd.png", *many("new/", green, 30)]
    put(known, many("new/", green, 30) | {"list.csv": "\n".join(["Path", *listed]).encode()})

    refused = audit(known / "list.csv", "--name", "line", "--ignore", "outlier", "--json")

    assert refused.returncode == 3
    assert "lvad-ops accept --name line" in refused.stderr
    assert json.loads(refused.stdout)["changes"]["added"] == 30
    assert command("export", tmp_path / "out")["held_back"] == 30
    assert command("review", "remove", "odd.png", "001.png")["number"] == 1
    assert command("review", "relabel", "new", "--to", "007")["label"] == "007"
    assert command("review", "remove", "--arrived")["number"] == 3
    assert command("review", "undo")["number"] == 3
    assert [d["action"] for d in command("review", "list")["decisions"]] == ["remove", "relabel"]
    assert command("accept")["accepted"]
    assert "--overwrite" in command("export", tmp_path / "out", status=1)["error"]
    assert command("export", tmp_path / "out", "--overwrite")["clean"] == 59
    assert pd.read_csv(tmp_path / "out/clean.csv", dtype=str).label.eq("007").sum() == 30


def test_an_interrupted_command_leaves_no_run_that_blocks_its_dag(audit, home, tiny, tmp_path):
    photos = put(tmp_path / "photos", many("", lambda n: green(500 + n), 3))
    command = [BIN / "lvad-ops", "audit", photos, "--name", "cut", "--home", home, *as_flags(tiny)]
    with subprocess.Popen([*map(str, command)], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Loading"))
        process.terminate()

    audit(tmp_path / "nowhere")

    state = "SELECT state, is_paused FROM dag_run JOIN dag USING (dag_id) WHERE dag_id = ?"
    assert query(home / "embedded-airflow", state, "lvad_audit_cut") == [("failed", 0)]


def test_a_command_that_fails_changes_no_settings_that_training_obeys(audit, home, small, tmp_path):
    good = put(tmp_path / "good", many("", part, 20) | {"odd.png": blue(0)})
    train = (BIN / "lvad-ops", "train", good, "--name", "strict", "--home", home, *as_flags(small))
    assert run(*train, "--weights", tmp_path / "typo.safetensors").returncode == 1
    assert run(*train).returncode == 0
    assert audit(good, "--name", "strict", "--max-flagged-share", "0").returncode == 3

    assert audit(tmp_path / "typo", "--name", "strict").returncode == 1

    assert run(*train).returncode == 3


def test_a_missing_folder_is_one_clear_error(audit, home, tmp_path):
    done = audit(tmp_path / "nowhere", "--json")

    assert done.returncode == 1
    assert f"The folder {tmp_path / 'nowhere'} does not exist." in json.loads(done.stdout)["error"]
    assert "Traceback" not in done.stderr
    (stop,) = home.glob(f"store/runs/{default_name(tmp_path / 'nowhere')}/audit/*/stop/*/*.json")
    assert "does not exist" in json.loads(stop.read_text())["reason"]


@pytest.mark.parametrize(
    "flags",
    [
        ("--max-flagged-share", "5"),
        ("--max-share", "ugly=0"),
        ("--name", "../x"),
        ("--method", "x"),
    ],
)
def test_wrong_usage_exits_with_2(audit, tmp_path, flags):
    assert audit(tmp_path, *flags).returncode == 2


def test_without_network_or_cached_weights_the_error_offers_a_local_file(home, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    photos = put(tmp_path / "photos", many("", red, 2))

    done = run(BIN / "lvad-ops", "audit", photos, "--home", home, env=offline)

    assert done.returncode == 1
    assert "--weights FILE" in done.stderr


def test_the_demo_runs_from_a_built_wheel_and_finds_what_it_planted(tmp_path):
    site = tmp_path / "site"
    built = run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT)
    assert built.returncode == 0, built.stderr
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    env = {"PYTHONPATH": str(site)}
    where = run(sys.executable, "-P", "-c", "import lvad_ops; print(lvad_ops.__file__)", env=env)
    assert Path(where.stdout).is_relative_to(site)

    done = run(site / "bin/lvad-ops", "demo", "--home", "home", env=env, cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert "Found 19 of the 19 planted faults, and flagged 0 more." in done.stdout
    assert "The gate failed. Drift is large: of the 60 images" in done.stdout
    assert done.stdout.endswith(f"lvad-ops up --home {tmp_path / 'home'}\n")
    assert "Found 9 of the 9 planted defects" in done.stdout


def test_a_home_that_airflow_cannot_use_is_refused(tmp_path):
    done = run(BIN / "lvad-ops", "audit", tmp_path, "--home", tmp_path / "100%")

    assert done.returncode == 1
    assert "Choose another folder with --home" in done.stderr


def test_train_inspect_retrain_and_roll_back(home, small, tmp_path):
    def command(*arguments, status=0):
        done = run(BIN / "lvad-ops", *arguments, "--home", home, "--json")
        assert done.returncode == status, done.stderr
        return json.loads(done.stdout)

    good = put(tmp_path / "good", many("", part, 30))
    incoming = put(tmp_path / "incoming", many("", broken_part, 2) | {"empty.png": b""})
    assert "lvad-ops train" in command("inspect", incoming, status=1)["error"]
    train = ("train", good, *as_flags(small))

    first = command(*train)
    assert (first["version"], first["promoted"]) == ("v1", True)
    assert first["promised_rate"] > 0.05
    unchanged = command(*train)
    assert (unchanged["version"], unchanged["trained"], unchanged["promoted"]) == (
        "v1",
        False,
        False,
    )
    assert command(*train, "--seed", "1", "--tolerance", "1")["live_version"] == "v2"

    assert command("rollback")["live_version"] == "v1"
    assert [v["version"] for v in command("versions")["versions"]] == ["v1", "v2"]
    found = command("inspect", incoming, "--max-flagged-share", "0.5", status=3)
    assert [found[key] for key in ("version", "images", "flagged", "unreadable")] == ["v1", 2, 2, 1]
    assert Path(found["report"]).is_file()
