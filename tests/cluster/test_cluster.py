"""The whole loop on PostgreSQL, Redis, S3 and two Celery workers, one of which is lost."""

import base64
import io
import re
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from PIL import Image

from lvad_ops.audits.settings import AuditSettings
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from tests import servers
from tests.airflow.harness import ROOT, log_in, run
from tests.cluster.compose import cluster, resolve
from tests.pictures import blue, broken_part, many, part, put
from tests.pipelines import run_audit

SHARDS = "SELECT hostname, state, try_number FROM task_instance WHERE task_id = 'extract'"
ODD = "l'església, #1 [50%] +.png"


@pytest.fixture(scope="module")
def ran(tmp_path_factory, tiny, small):
    root = tmp_path_factory.mktemp("cluster")
    odd = {ODD: blue(0).resize((400, 400)), "again.png": part(1), "bad.jpg": b"-"}
    good = put(root / "good", many("", part, 30) | odd)
    incoming = put(root / "incoming", many("", broken_part, 2))
    quick_to_notice = {
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "25",
        "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": "2",
    }
    with cluster(root, **quick_to_notice) as airflow:
        for file in [*good.iterdir(), *incoming.iterdir()]:
            airflow.s3.pipe_file(f"lvad-ops/{file.relative_to(root)}", file.read_bytes())
        (airflow.dags / "loop.py").write_text(f"""
# airflow
from pathlib import PosixPath
from lvad_ops import *

good = "s3://lvad-ops/good"
common = dict(
    name="parts",
    source_conn_id="s3",
    heavy=Placement(queue="heavy"),
    default_args=dict(retry_delay=1),
)
settings = AuditSettings(**{tiny!r}, shard_size=7)
audit_dag(good, schedule=files_asset(good, conn_id="s3"), settings=settings, **common)
retrain_dag(settings=RetrainSettings(**{small!r}), **common)
inspect_dag("s3://lvad-ops/incoming", schedule=model_asset("parts"), **common)
""")
        airflow.start()

        def busy_with_a_second_shard():
            shards = airflow.query(SHARDS)
            done = {host for host, state, _ in shards if state == "success"}
            return [h for h, state, _ in shards if state == "running" and len(done) == 2]

        lost = airflow.wait_until(busy_with_a_second_shard)[0]
        servers.kill_family(airflow.processes[lost])
        ended = "SELECT dag_id FROM dag_run WHERE state = 'success'"
        airflow.wait_until(lambda: len(airflow.query(ended)) == 3)
        events = "SELECT name, e.extra FROM asset_event e JOIN asset a ON a.id = asset_id"
        yield SimpleNamespace(
            airflow=airflow, good=good, lost=lost, events=dict(airflow.query(events))
        )


@pytest.mark.release
def test_shards_run_on_both_workers_and_only_the_lost_one_is_repeated(ran):
    # From Airflow 3.4 on, a failed try keeps its row.
    shards = ran.airflow.query(f"{SHARDS} AND state = 'success'")

    assert {host for host, _, _ in shards} == {"worker-1", "worker-2"}
    assert sorted(tries for _, _, tries in shards) == [1, 1, 1, 1, 2]
    assert all(host != ran.lost for host, _, tries in shards if tries == 2)


@pytest.mark.release
def test_the_verdicts_equal_a_single_process_runs(ran, tiny, tmp_path):
    results = ran.airflow.s3.cat_file(ran.events["lvad-ops/parts/audited"]["results"])
    rows = {row["path"]: row for row in pq.read_table(io.BytesIO(results)).to_pylist()}

    alone = run_audit(Store(Folder.at(tmp_path)), ran.good, AuditSettings(**tiny))

    assert rows == alone.rows
    assert {ODD, "again.png"} <= alone.flagged


@pytest.mark.release
def test_a_model_is_trained_and_inspects_with_heavy_tasks_on_their_own_queue(ran):
    inspected = ran.events["lvad-ops/parts/inspected"]
    heavy = ran.airflow.query("SELECT DISTINCT task_id FROM task_instance WHERE queue = 'heavy'")

    assert (inspected["version"], inspected["flagged"]) == ("v1", 2)
    assert sorted(heavy) == [("evaluate",), ("extract",), ("inspect",), ("train",)]


@pytest.mark.release
def test_the_pages_read_the_store_and_the_originals_from_the_bucket(ran):
    client = log_in(ran.airflow.url, "admin", ran.airflow.secrets["ADMIN_PASSWORD"])
    audit = ran.events["lvad-ops/parts/audited"]["step"].rsplit("/", 2)[0]

    def get(path):
        return client.get(f"lvad-ops/{path}").raise_for_status().text

    assert "v1 is live" in get("models/parts")
    assert "again.png" in get(audit)
    assert "000.png" in get(f"{audit}/exports/clean.csv")
    opened = re.search(r"base64,([^\"]*)", get(f"{audit}/images/0"))[1]
    assert Image.open(io.BytesIO(base64.b64decode(opened))).size == (400, 400)


@pytest.mark.release
def test_no_secret_reaches_a_log_the_database_or_the_bucket(ran):
    airflow = ran.airflow
    objects = {key: airflow.s3.cat_file(key) for key in airflow.s3.find("lvad-ops")}
    logs = {str(path): path.read_bytes() for path in airflow.root.rglob("*.log")}
    tables = airflow.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    rows = {t: repr(airflow.query(f'SELECT t::text FROM "{t}" t')).encode() for (t,) in tables}

    assert any(key.startswith("lvad-ops/logs/") for key in objects)
    assert any(b"results.parquet" in rows[table] for table in rows if table.startswith("xcom"))
    for place, content in (objects | logs | rows).items():
        assert not [name for name, s in airflow.secrets.items() if s.encode() in content], place


def test_the_compose_file_has_no_default_secret_and_binds_to_loopback(tmp_path):
    services, secrets = resolve(tmp_path / "docker")
    ports = [port for service in services.values() for port in service.get("ports", [])]
    mounts = [mount for n in ("worker-1", "worker-2") for mount in services[n]["volumes"]]

    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 2
    assert all(mount["read_only"] for mount in mounts)
    assert run(tmp_path / "docker" / "make-secrets.sh").returncode != 0
    for name in secrets:
        done = run(
            servers.program("docker-compose"), "config", cwd=tmp_path / "docker", env={name: ""}
        )
        assert f"{name} is missing a value" in done.stderr


def test_the_image_builds_on_the_airflow_that_is_tested():
    pinned = re.search(
        r"^apache-airflow==(.*)", (ROOT / "constraints.txt").read_text(), re.MULTILINE
    )

    assert f"apache/airflow:slim-{pinned[1]}-" in (ROOT / "docker" / "Dockerfile").read_text()
