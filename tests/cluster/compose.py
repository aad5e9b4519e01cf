"""The cluster of docker/compose.yaml, as plain processes on loopback."""

import json
import shutil
from contextlib import ExitStack, contextmanager

import psycopg2
import s3fs

from tests import servers
from tests.airflow.harness import BIN, ROOT, run


def resolve(folder):
    """The Compose file as Compose reads it, and the secrets that were made for it."""
    docker = shutil.copytree(ROOT / "docker", folder, ignore=shutil.ignore_patterns(".env"))
    assert run(docker / "make-secrets.sh").returncode == 0
    done = run(servers.program("docker-compose"), "config", "--format", "json", cwd=docker)
    assert done.returncode == 0, done.stderr
    secrets = dict(line.split("=", 1) for line in (docker / ".env").read_text().split())
    return json.loads(done.stdout)["services"], secrets


class Cluster:
    """Each service has a home of its own, which is also its scratch and working folder."""

    def __init__(self, root, stack, **env):
        self.root, self._stack, self._env = root, stack, env
        self.services, self.secrets = resolve(root / "docker")
        self.dags = root / "dags"
        self.dags.mkdir()
        secrets, start = self.secrets, stack.enter_context
        self._ports = {
            "postgres:5432": start(servers.postgres(root, "airflow", secrets["POSTGRES_PASSWORD"])),
            "redis:6379": start(servers.redis(root, secrets["REDIS_PASSWORD"])),
            "s3:8333": start(servers.seaweedfs(root, "lvad-ops", secrets["S3_SECRET"])),
            "api-server:8080": servers.free_ports(1)[0],
        }
        self.url = f"http://127.0.0.1:{self._ports['api-server:8080']}"
        endpoint = f"http://127.0.0.1:{self._ports['s3:8333']}"
        self.s3 = s3fs.S3FileSystem(
            key="lvad-ops",
            secret=secrets["S3_SECRET"],
            endpoint_url=endpoint,
            use_listings_cache=False,
        )
        done = run(root / "docker" / "init.sh", env=self._environment("init"))
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]

    def start(self):
        self.processes = {}
        others = ["dag-processor", "worker-1", "worker-2", "triggerer", "scheduler"]
        assert {"api-server", *others} == self.services.keys() - {"init", "postgres", "redis", "s3"}
        self._start("api-server", self._ports["api-server:8080"])
        for name in others:
            self._start(name)

    def query(self, sql, *parameters):
        url = self._environment("init")["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"]
        with ExitStack() as stack:
            db = psycopg2.connect(url.replace("+psycopg2", ""))
            stack.callback(db.close)
            cursor = stack.enter_context(db.cursor())
            cursor.execute(sql, parameters or None)
            return cursor.fetchall()

    def wait_until(self, condition):
        def unless_failed():
            assert not self.query("SELECT 1 FROM dag_run WHERE state = 'failed'"), explain()
            return condition()

        def explain():
            return self.query("SELECT dag_id, task_id, state FROM task_instance"), self.root

        return servers.wait_until(unless_failed, explain)

    def _start(self, name, port=None):
        command = [BIN / "airflow", *self.services[name]["command"]]
        if name not in ("api-server", "dag-processor"):
            # Log servers listen on every interface.
            command.append("--skip-serve-logs")
        if name.startswith("worker"):
            command += ["--celery-hostname", name, "--without-mingle", "--without-gossip"]
        env, home = self._environment(name), self.root / name
        service = servers.running(command, self.root / f"{name}.log", env, port, cwd=home)
        self.processes[name] = self._stack.enter_context(service)

    def _environment(self, name):
        text = json.dumps(self.services[name]["environment"])
        for address, port in self._ports.items():
            text = text.replace(address, f"127.0.0.1:{port}")
        (self.root / name).mkdir(exist_ok=True)
        return {
            **json.loads(text),
            "PATH": f"{BIN}:/usr/bin:/bin",
            "AIRFLOW_HOME": str(self.root / name),
            "TMPDIR": str(self.root / name),
            "AIRFLOW__API__HOST": "127.0.0.1",
            "AIRFLOW__API__PORT": str(self._ports["api-server:8080"]),
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.dags),
            # Gives each service a host name of its own.
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "getpass.getuser",
            "LOGNAME": name,
            **self._env,
        }


@contextmanager
def cluster(root, **env):
    for name in ("docker-compose", "postgres", "redis-server", "weed"):
        servers.program(name)
    with ExitStack() as stack:
        yield Cluster(root, stack, **env)
