"""The commands as a user types them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from lvad_ops.home import Home
from lvad_ops.storage.names import default_name
from lvad_ops.web.outcomes import outcome_of
from tests.airflow.harness import BIN, ROOT, as_flags, lvad_ops_json, query, run
from tests.pictures import blue, broken_part, green, many, noisy, part, put, red

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("homes") / "my hôme [1]"


@pytest.fixture
def audit(home, tiny):
    return lambda *arguments, **options: run(
        BIN / "lvad-ops", "audit", *as_flags(tiny), "--home", home, *arguments, **options
    )


def test_an_audit_then_a_rerun_that_fails_the_gate(audit, home, tmp_path):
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
    assert not list(home.rglob("airflow.db"))

    second = audit(tmp_path / "{{ ds }} [1]", "--max-flagged-share", "0.01", cwd=home.parent)

    assert second.returncode == 3, second.stderr
    assert f"as {facts['name']}" in second.stdout
    assert "1 class, from folder names" in second.stdout
    assert "12 (0 embedded in this run)" in second.stdout
    assert "1 of 12 readable images are flagged (8.33%), over the limit of 1%" in second.stderr
    # The paths are short, as they start from the working folder, and name no run.
    latest = Path(home.name, "store/runs", facts["name"], "latest")
    assert f"  Results     {latest / 'audit.parquet'}\n" in second.stdout
    assert second.stdout.endswith(f"  Report      {latest / 'audit.html'}\n")
    assert "over the limit of 1%" in (home.parent / latest / "audit.html").read_text()
    assert len(pd.read_parquet(home.parent / latest / "audit.parquet")) == 13


def test_check_adds_a_users_own_check_and_changes_a_built_in_one(audit, tmp_path):
    shutil.copy(Path(__file__).with_name("own_checks.py"), tmp_path / "my_checks.py")
    odd = {"small.png": noisy((200, 40, 40), 99, (24, 24)), "dim.png": noisy((120, 24, 24), 98)}
    photos = put(tmp_path / "photos", many("", red, 24) | odd)
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}

    def having(issue, done):
        findings = pd.read_parquet(json.loads(done.stdout)["findings"])
        return findings.query("issue == @issue").path.tolist()

    default = audit(photos, "--check", "my_checks.TooSmall", "--json", env=env)
    flags = ["--check", "my_checks.TooSmall.min_side=32", "--check", "quality.dark=0.5"]
    tuned = audit(photos, *flags, "--max-share", "too_small=0", "--json", env=env)
    missing = audit(photos, "--check", "my_checks.TooSmall")

    assert (default.returncode, tuned.returncode, missing.returncode) == (0, 3, 1), tuned.stderr
    assert (having("too_small", default), having("too_small", tuned)) == ([], ["small.png"])
    assert (having("dark", default), having("dark", tuned)) == (["dim.png"], [])
    assert "my_checks.TooSmall cannot be imported" in missing.stderr


def test_a_drifted_batch_is_refused_reviewed_accepted_and_exported(audit, home, tmp_path):
    def command(*arguments, status=0):
        return lvad_ops_json(*arguments, "--name", "line", "--home", home, status=status)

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


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_command_leaves_nothing_marked_as_running(tiny, tmp_path, ending):
    home, photos = Home.at(tmp_path / "home"), put(tmp_path / "photos", many("", green, 3))
    command = [BIN / "lvad-ops", "audit", photos, "--name", "cut", "--home", home.root]
    # A shell's background job would pass on that it ignores Ctrl-C.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*map(str, command + as_flags(tiny))], stderr=subprocess.PIPE, text=True, preexec_fn=heed
    ) as process:
        next(line for line in process.stderr if line.startswith("Embedding"))
        # Arrow opens a table at this moment, and would turn the signal into an error of its own.
        time.sleep(0.05)
        process.send_signal(ending)
        said = process.stderr.read()

    assert process.returncode == 128 + ending, said
    assert "Traceback" not in said
    (shown,) = (outcome_of(home.store, run) for run in home.store.runs("cut", "audit"))
    assert (shown.state, shown.reasons) == ("failed", ["It was interrupted."])
    assert not list(home.jobs.glob("*.json"))


@pytest.mark.release
def test_a_command_that_fails_changes_no_settings_that_training_obeys(audit, home, small, tmp_path):
    good = put(tmp_path / "good", many("", part, 20) | {"odd.png": blue(0)})
    train = (BIN / "lvad-ops", "train", good, "--name", "strict", "--home", home, *as_flags(small))
    assert run(*train, "--weights", tmp_path / "typo.safetensors").returncode == 1
    assert not (Home.at(home).jobs / "retrain_strict.json").exists()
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
        ("--check", "quality.dark=5"),
        ("--check", "quality.ugly=0.5"),
        ("--name", "../x"),
        ("--method", "x"),
    ],
)
def test_wrong_usage_exits_with_2(audit, tmp_path, flags):
    assert audit(tmp_path, *flags).returncode == 2


def test_without_network_or_cached_weights_the_error_offers_a_local_file(home, tmp_path):
    empty = str(tmp_path / "empty")
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": empty, "LVAD_OPS_CACHE": empty}
    photos = put(tmp_path / "photos", many("", red, 2))

    done = run(BIN / "lvad-ops", "audit", photos, "--home", home, env=offline)

    assert done.returncode == 1
    assert "--weights FILE" in done.stderr


@pytest.mark.release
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
    runs = query(tmp_path / "home/demo/airflow", "SELECT dag_id, state FROM dag_run ORDER BY id")
    assert runs == [
        ("lvad_audit_demo-photos", "success"),
        ("lvad_audit_demo-photos", "failed"),
        ("lvad_audit_demo-parts", "success"),
        ("lvad_retrain_demo-parts", "success"),
        ("lvad_inspect_demo-parts", "success"),
    ]
    # The Airflow of `lvad-ops up` does not know these runs, so there is no task to clear.
    accepted = run(
        site / "bin/lvad-ops",
        "accept",
        "--name",
        "demo-photos",
        "--home",
        tmp_path / "home",
        env=env,
    )
    assert accepted.returncode == 0, accepted.stderr
    assert "asset" not in accepted.stdout + accepted.stderr


def test_a_home_that_airflow_cannot_use_is_refused(tmp_path):
    done = run(BIN / "lvad-ops", "demo", "--home", tmp_path / "100%")

    assert done.returncode == 1
    assert "Choose another folder with --home" in done.stderr


def test_train_inspect_retrain_and_roll_back(small, tmp_path):
    # With no other test's model in the home, the commands need no name.
    home = tmp_path / "home"

    def command(*arguments, status=0):
        return lvad_ops_json(*arguments, "--home", home, status=status)

    good = put(tmp_path / "good", many("", part, 30))
    incoming = put(tmp_path / "incoming", many("", broken_part, 2) | {"empty.png": b""})
    assert "lvad-ops train" in command("inspect", incoming, status=1)["error"]
    train = ("train", good, *as_flags(small))

    first = command(*train)
    assert (first["version"], first["promoted"]) == ("v1", True)
    assert first["promised_rate"] <= 0.05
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
    single = command("inspect", incoming / "001.png")
    assert pd.read_parquet(single["results"])[["path", "flagged"]].values.tolist() == [
        ["001.png", True]
    ]
