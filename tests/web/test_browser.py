"""A reviewer in Chromium, against one `lvad-ops up`. Each test has a name of its own."""

import json
import re
import signal
import subprocess
from functools import partial

import pandas as pd
import psutil
import pytest
from PIL import ImageEnhance
from playwright.sync_api import expect

import lvad_ops
from lvad_ops.home import Home
from tests import servers
from tests.airflow.harness import BIN, as_flags, asset_events, log_in, lvad_ops_json, query, run
from tests.pictures import blue, green, many, part, put, red

pytestmark = pytest.mark.release

RELEASED_DAG_FILE = '''\
"""An Airflow DAG of the lvad-ops command. The .json file has its arguments."""

from lvad_ops.cli.jobs import load_job

dag = load_job(__file__).dag()
'''


@pytest.fixture(scope="module")
def home(tmp_path_factory, tiny, small):
    """Has a model `parts`, and jobs in the form that the first release saved them."""
    root = tmp_path_factory.mktemp("up")
    home, good = Home.at(root / "home"), put(root / "good", many("", part, 30))
    dim = many("", lambda n: ImageEnhance.Brightness(part(100 + n)).enhance(0.35), 12)
    audited = lvad_ops.AuditSettings(**tiny)
    lvad_ops.train(good, name="parts", settings=small, audit_settings=audited, home=home.root)
    limits = {"max_flagged_share": None, "max_unreadable_share": None, "max_issue_shares": {}}
    jobs = {
        "audit": {"source": good.as_uri(), "settings": limits | tiny},
        "retrain": {"validation": None, "settings": small},
        "inspect": {"source": put(root / "dim", dim).as_uri(), "settings": limits},
    }
    for pipeline, job in jobs.items():
        saved = {"format": 1, "pipeline": pipeline, "name": "parts", **job}
        (home.jobs / f"{pipeline}_parts.json").write_text(json.dumps(saved, default=str))
        (home.jobs / f"{pipeline}_parts.py").write_text(RELEASED_DAG_FILE)
    return home


@pytest.fixture(scope="module")
def up(home):
    port = servers.free_ports(1)[0]
    command = [BIN / "lvad-ops", "up", "--home", home.root, "--port", str(port)]
    # Under nohup, it would inherit the ignoring of the signal that the test stops it with.
    heed = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        try:
            said = "".join(process.stdout.readline() for _ in range(4))
            process.url = f"http://127.0.0.1:{port}"
            process.password = re.search(r"Password +(\S+)", said)[1]
            yield process
            family = process.children(recursive=True)
        finally:
            if process.poll() is None:
                process.send_signal(signal.SIGHUP)
        assert process.wait(90) == 0
    _, alive = psutil.wait_procs(family, 10)
    assert not [member for member in alive if member.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture
def tab(up, page):
    """The frame of the lvad-ops pages, for a user who has logged in."""
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(f"{up.url}/plugin/lvad-ops")
    page.locator("[name=username]").fill("admin")
    page.locator("[name=password]").fill(up.password)
    page.keyboard.press("Enter")
    page.wait_for_url("**/plugin/lvad-ops")
    yield page.frame_locator("iframe")
    assert not errors
    assert all(url.startswith((up.url, "data:", "blob:")) for url in requested)


def trigger(up, dag_id):
    """Start the run `by-hand`, as soon as Airflow has found the DAG."""
    api, dag = log_in(up.url, "admin", up.password), f"api/v2/dags/{dag_id}"
    servers.wait_until(lambda: api.get(dag).is_success, lambda: f"There is no DAG {dag_id}.")
    body = {"dag_run_id": "by-hand", "logical_date": None}
    api.post(f"{dag}/dagRuns", json=body).raise_for_status()


def finished(home, dag_id):
    sql = "SELECT state FROM dag_run WHERE dag_id = ? AND state IN ('success', 'failed')"
    tasks = partial(query, home.airflow, "SELECT dag_id, task_id, state FROM task_instance")
    ((state,),) = servers.wait_until(lambda: query(home.airflow, sql, dag_id), tasks)
    return state


def confirm(page, button):
    """Press a button, and then the question that it turns into."""
    handle = button.element_handle()
    handle.click()
    # Two presses within half a second would count as one.
    page.wait_for_timeout(600)
    handle.click()


def test_a_commands_run_is_reviewed_and_a_batch_that_its_dag_held_back_is_accepted(
    home, tmp_path, tiny, up, page, tab
):
    odd = {"odd.png": blue(0), "other.png": green(0)}
    photos = put(tmp_path / "photos", many("", red, 40) | odd | {"again.png": red(0)})
    command = ("audit", photos, "--name", "set", "--home", home.root, *as_flags(tiny))
    assert lvad_ops_json(*command)["flagged"] == 3

    page.reload()
    row = tab.locator("tr", has=tab.get_by_role("link", name="set", exact=True))
    expect(row).to_contain_text("passed")
    row.locator("a:has(time)").click()
    tile, other = (tab.locator(".tile", has_text=name) for name in odd)
    expect(tile.locator("img")).to_have_js_property("naturalWidth", 48)
    expect(tab.locator("html")).to_have_css("color-scheme", "dark")
    other.locator("input").check()
    page.keyboard.press("r")
    expect(other).to_contain_text("removed by admin")
    page.keyboard.press("u")
    expect(other).not_to_contain_text("removed")
    tile.click()
    expect(tab.locator(".nearest img")).to_have_count(4)
    tab.get_by_role("button", name="Keep").click()
    expect(tile).to_contain_text("kept by admin")

    page.keyboard.press("Escape")
    tab.get_by_role("link", name="Exact duplicates").click()
    expect(tab.locator(".group .tile")).to_have_count(2)
    tab.get_by_role("button", name="Select all").click()
    tab.get_by_role("button", name="Remove").click()
    expect(tab.locator(".decided")).to_have_text(["", "removed by admin"])
    facts = lvad_ops_json(*command)
    assert (facts["flagged"], facts["clean"]) == (1, 41)

    put(photos, many("new", lambda n: green(n + 1), 20))
    trigger(up, "lvad_audit_set")
    assert finished(home, "lvad_audit_set") == "failed"
    assert asset_events(home.airflow, "set/audited") == []
    page.goto(f"{up.url}/dags/lvad_audit_set/runs/by-hand/tasks/gate/details")
    page.goto(page.get_by_role("link", name="Images").evaluate("link => link.href"))
    expect(tab.locator(".tile")).to_have_count(20)
    page.screenshot(path=tmp_path / "drifted.png")

    confirm(page, tab.get_by_role("button", name="Accept the batch"))

    expect(tab.locator("#toast")).to_contain_text("Airflow is running the gate again")
    expect(tab.locator(".notice")).to_contain_text("admin accepted this audit")
    page.screenshot(path=tmp_path / "accepted.png")
    (event,) = servers.wait_until(lambda: asset_events(home.airflow, "set/audited"))
    clean = pd.read_parquet(event["clean_manifest"]).path
    assert (event["clean"], len(clean), clean.str.contains("/photos/new").sum()) == (61, 61, 20)
    assert finished(home, "lvad_audit_set") == "success"
    page.reload()
    expect(tab.locator(".notice")).to_contain_text("61 images are clean")
    expect(tab.locator(".notice")).not_to_contain_text("asset")

    confirm(page, tab.get_by_role("button", name="Undo", exact=True))

    expect(tab.get_by_role("button", name="Accept the batch")).to_be_visible()
    undone = lvad_ops.last_audit("set", home=home.root)
    assert (undone.accepted, undone.summary.clean) == (False, 41)


def test_the_jobs_of_the_first_release_run_and_an_audit_wakes_its_retraining(
    home, tmp_path, up, page, tab
):
    trigger(up, "lvad_audit_parts")
    trigger(up, "lvad_inspect_parts")

    for pipeline in ("audit", "retrain", "inspect"):
        assert finished(home, f"lvad_{pipeline}_parts") == "success"
    woken = "SELECT run_type FROM dag_run WHERE dag_id = 'lvad_retrain_parts'"
    assert query(home.airflow, woken) == [("asset_triggered",)]
    assert query(home.airflow, "SELECT filename FROM import_error") == []
    page.goto(f"{up.url}/dags/lvad_inspect_parts/runs/by-hand")
    page.get_by_role("link", name="Images").click()
    (event,) = asset_events(home.airflow, "parts/inspected")
    expect(tab.locator(".state")).to_have_text("warning")
    expect(tab.locator(".notice")).to_contain_text(" ".join(event["warnings"]))
    page.screenshot(path=tmp_path / "warning.png")


def test_it_listens_on_loopback_only_and_once_for_a_home(home, up):
    family = up.children(recursive=True)
    listening = [c for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}

    second = run(BIN / "lvad-ops", "up", "--home", home.root, "--port", servers.free_ports(1)[0])

    assert (second.returncode, "already up" in second.stderr) == (1, True)
