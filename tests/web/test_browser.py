"""A reviewer in Chromium, against `lvad-ops up`."""

import json
import re
import signal
import subprocess
import time
from functools import partial

import psutil
import pytest
from playwright.sync_api import expect

from tests import servers
from tests.airflow.harness import BIN, log_in, query, run
from tests.airflow.test_command_line import as_flags
from tests.pictures import blue, green, many, put, red


@pytest.fixture
def up(tmp_path):
    port = servers.free_ports(1)[0]
    command = [BIN / "lvad-ops", "up", "--home", tmp_path / "home", "--port", str(port)]
    # Under nohup, it would inherit the ignoring of the signal that the test stops it with.
    heed = partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        try:
            said = "".join(process.stdout.readline() for _ in range(4))
            process.url = f"http://127.0.0.1:{port}"
            process.password = re.search(r"Password +(\S+)", said)[1]
            yield process
        finally:
            if process.poll() is None:
                process.terminate()


def test_a_kept_image_is_no_longer_flagged_by_the_next_audit(tmp_path, tiny, up, page):
    home, odd = tmp_path / "home", {"odd.png": blue(0), "other.png": green(0)}
    photos = put(tmp_path / "photos", many("", red, 20) | odd | {"again.png": red(0)})

    def audit():
        command = ("audit", photos, "--name", "set", "--home", home, "--json", *as_flags(tiny))
        done = run(BIN / "lvad-ops", *command)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert audit()["flagged"] == 3
    ((run_id,),) = query(home / "embedded-airflow", "SELECT run_id FROM dag_run")
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))

    page.goto(f"{up.url}/dags/lvad_audit_set/runs/{run_id}/tasks/gate/details")
    page.locator("[name=username]").fill("admin")
    page.locator("[name=password]").fill(up.password)
    page.keyboard.press("Enter")
    page.wait_for_url("**/tasks/gate/details")
    page.goto(page.get_by_role("link", name="Images").evaluate("link => link.href"))
    tab = page.frame_locator("iframe")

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

    facts = audit()
    assert (facts["flagged"], facts["clean"]) == (1, 21)
    api = log_in(up.url, "admin", up.password)
    runs = "api/v2/dags/lvad_audit_set/dagRuns"
    api.post(runs, json={"dag_run_id": "from-the-ui", "logical_date": None}).raise_for_status()
    deadline = time.monotonic() + 300
    while (state := api.get(f"{runs}/from-the-ui").json()["state"]) in ("queued", "running"):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    assert state == "success"
    page.goto(f"{up.url}/dags/lvad_audit_set/runs/from-the-ui")
    page.get_by_role("link", name="Images").click()
    expect(tab.locator(".tile")).to_have_text([re.compile("other.png")])
    page.get_by_role("link", name="lvad-ops").first.click()
    expect(tab.locator("tbody")).to_contain_text("passed")
    assert not errors
    assert all(url.startswith((up.url, "data:", "blob:")) for url in requested)

    family = up.children(recursive=True)
    listening = [c for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
    second = run(BIN / "lvad-ops", "up", "--home", home, "--port", servers.free_ports(1)[0])
    assert (second.returncode, "already up" in second.stderr) == (1, True)
    up.send_signal(signal.SIGHUP)
    assert up.wait(90) == 0
    _, alive = psutil.wait_procs(family, 10)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
