"""Real Airflow processes, each in a home of its own and on loopback only."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx

from tests import servers

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


def run(*command, env=None, cwd=None):
    return subprocess.run(
        [str(part) for part in command],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
    )


def as_flags(settings):
    return [word for k, v in settings.items() for word in ("--" + k.replace("_", "-"), v)]


def lvad_ops_json(*arguments, status=0, **options):
    """What a command prints with `--json`."""
    done = run(BIN / "lvad-ops", *arguments, "--json", **options)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def asset_events(airflow_home, asset):
    """The `extra` of each event of the assets whose names are like this, oldest first."""
    sql = """SELECT e.extra FROM asset_event e JOIN asset a ON a.id = asset_id
             WHERE name LIKE ? ORDER BY e.id"""
    return [json.loads(extra) for (extra,) in query(airflow_home, sql, f"lvad-ops/{asset}")]


def query(airflow_home, sql, *parameters):
    with closing(sqlite3.connect(airflow_home / "airflow.db", timeout=30)) as db:
        return db.execute(sql, parameters).fetchall()


def log_in(url, user, password):
    """A client that carries the user's token."""
    client = httpx.Client(base_url=f"{url}/", trust_env=False, timeout=120)
    answer = client.post("auth/token", json={"username": user, "password": password})
    client.cookies.clear()
    client.headers["Authorization"] = f"Bearer {answer.raise_for_status().json()['access_token']}"
    return client


class Airflow:
    def __init__(self, home, prefix="", **env):
        (port,) = servers.free_ports(1)
        self.url = f"http://127.0.0.1:{port}{prefix}"
        self.home, self.dags = home, home / "dags"
        self.dags.mkdir(parents=True)
        self.env = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__BASE_URL": f"{self.url}/",
            "AIRFLOW__API__PORT": str(port),
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__PARALLELISM": "2",
            "AIRFLOW__CORE__PLUGINS_FOLDER": str(ROOT / "plugins"),
            **env,
        }
        self.port = port
        self.command("db", "migrate")

    def command(self, *arguments, env=None):
        done = run(BIN / "airflow", *arguments, env=self.env | (env or {}))
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout

    def query(self, sql, *parameters):
        return query(self.home, sql, *parameters)

    def wait_until(self, condition):
        tasks = "SELECT dag_id, task_id, state FROM task_instance"
        return servers.wait_until(condition, lambda: (self.query(tasks), f"logs in {self.home}"))

    def finished_runs(self, dag_id):
        sql = "SELECT state FROM dag_run WHERE dag_id = ? AND end_date IS NOT NULL ORDER BY id"
        return [state for (state,) in self.query(sql, dag_id)]

    def returned(self, dag_id, task_id):
        """What the task last returned to XCom."""
        table = "xcom"
        if self.query("SELECT 1 FROM sqlite_master WHERE name = 'xcom_v2'"):
            table = "xcom_v2 JOIN task_instance ON task_instance.id = task_instance_id"
        sql = f"""SELECT value FROM {table} WHERE dag_id = ? AND task_id = ?
                  AND key = 'return_value' ORDER BY timestamp DESC"""
        return json.loads(self.query(sql, dag_id, task_id)[0][0])

    @contextmanager
    def serving(self, *others):
        with ExitStack() as stack:
            for component in ("dag-processor", *others):
                stack.enter_context(self._component(*component.split()))
            stack.enter_context(self.serving_pages())
            stack.enter_context(self._component("scheduler", "--skip-serve-logs"))
            yield

    def serving_pages(self):
        """The API server alone. Yields its process."""
        return self._component("api-server", port=self.port)

    def _component(self, *arguments, port=None):
        log = self.home / f"{arguments[0]}.log"
        return servers.running([BIN / "airflow", *arguments], log, self.env, port)
