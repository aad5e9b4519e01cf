import json
import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.training.select import select
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store
from tests import servers
from tests.airflow.harness import Airflow, log_in
from tests.pictures import blue, broken_part, encoded, green, many, part, put, red
from tests.pipelines import run_audit, run_inspection, run_training

HOSTILE = "<img src=x onerror=alert(1)>\"'"


@pytest.fixture(scope="session")
def filled(tmp_path_factory, tiny, small):
    """A store with runs of every kind, by the DAGs `photos`, `train` and `inspect`."""
    root = tmp_path_factory.mktemp("filled")
    store, settings = Store(Folder.at(root / "store")), AuditSettings(**tiny)

    def origin(dag, run="first"):
        return Origin(dag_id=dag, run_id=run)

    odd = {
        f"red/{HOSTILE}.tif": encoded(green(0), "TIFF"),
        "red/again.png": red(1),
        "red/x.jpg": b"-",
    }
    photos = put(root / "photos", many("red/", red, 60) | many(f"{HOSTILE}/", blue, 20) | odd)
    first = run_audit(store, photos, settings, "photos", origin("photos"))
    put(photos, many("red/new", lambda n: green(n + 1), 15))
    drifted = run_audit(store, photos, settings, "photos", origin("photos", "second"))

    run_audit(
        store, put(root / "good", many("", part, 30)), settings, "parts", origin("train", "audit")
    )
    for seed in range(2):
        chosen = RetrainSettings(**small, seed=seed, tolerance=1)
        selection = select(store, "parts", origin("train", str(seed)), chosen, None)
        promote(store, run_training(store, selection))
    incoming = put(root / "incoming", many("", broken_part, 3))
    inspected = run_inspection(store, incoming, InspectSettings(), "parts", origin("inspect"))
    return SimpleNamespace(
        root=root / "store",
        first=first.step.run_location,
        drifted=drifted.step.run_location,
        training=selection.run_location,
        inspection=inspected.step.run_location,
    )


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Where a module's one server looks for its store."""
    return tmp_path_factory.mktemp("served") / "store"


@pytest.fixture
def store_folder(filled, served):
    """A fresh copy of the store in that place, which the test may change."""
    yield shutil.copytree(filled.root, served)
    shutil.rmtree(served)


@pytest.fixture(scope="module")
def chromium():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=servers.program("chromium"), args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    opened = chromium.new_page(viewport={"width": 1400, "height": 900}, color_scheme="dark")
    opened.set_default_timeout(90_000)
    yield opened
    opened.close()


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, served):
    airflow = Airflow(
        tmp_path_factory.mktemp("airflow"),
        prefix="/team/airflow",
        AIRFLOW__LVAD_OPS__STORE=str(served),
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS="vera:viewer,eddy:user,ola:user",
    )
    passwords = airflow.home / "simple_auth_manager_passwords.json.generated"
    passwords.write_text(json.dumps({"vera": "v", "eddy": "e", "ola": "o"}))
    with airflow.serving_pages() as airflow.process:
        yield airflow


@pytest.fixture(scope="module")
def viewer(airflow):
    return log_in(airflow.url, "vera", "v")


@pytest.fixture(scope="module")
def editor(airflow):
    return log_in(airflow.url, "eddy", "e")
