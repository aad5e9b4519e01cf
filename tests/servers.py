"""Real servers, started on loopback and killed afterwards."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

# Where .ci/run puts conda-forge's programs, and Debian puts PostgreSQL's.
_SEARCHED = [
    *os.get_exec_path(),
    Path(sys.prefix, "programs", "bin"),
    *Path("/usr/lib/postgresql").glob("*/bin"),
]


def program(name):
    """Its path. Without it the test skips, or in CI fails."""
    path = shutil.which(name, path=os.pathsep.join(map(str, _SEARCHED)))
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, explain=lambda: "", seconds=420):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.3)
    return result


def kill_family(process):
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait()


@contextmanager
def running(command, log, env=None, port=None, **options):
    """With `port`, waits until that listens."""
    with log.open("a") as file:
        process = subprocess.Popen(
            [str(part) for part in command],
            env=os.environ | (env or {}),
            stdout=file,
            stderr=file,
            start_new_session=True,
            **options,
        )
    try:
        if port:
            wait_until(lambda: listens(port) or process.poll() is not None, log.read_text)
            assert process.poll() is None, log.read_text()
        yield process
    finally:
        kill_family(process)


@contextmanager
def postgres(logs, user, password):
    """Yields its port."""
    # It refuses to run as root, and no other user can enter pytest's folders.
    owner = {"user": "nobody"} if os.getuid() == 0 else {}
    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text(password)
        shutil.chown(home, owner.get("user", os.getuid()))
        initdb = [program("initdb"), "data", "-U", user, "--pwfile=password", "-A", "scram-sha-256"]
        options = ["-E", "UTF8", "--no-sync"]
        subprocess.run(initdb + options, cwd=home, check=True, capture_output=True, **owner)
        (port,) = free_ports(1)
        command = [program("postgres"), "-D", "data", "-F", "-h", "127.0.0.1", "-p", port, "-k", ""]
        with running(command, logs / "postgres.log", port=port, cwd=home, **owner):
            yield port


@contextmanager
def redis(logs, password):
    (port,) = free_ports(1)
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with running([*command, "--requirepass", password], logs / "redis.log", port=port):
        yield port


@contextmanager
def seaweedfs(home, key, secret):
    """An S3 server that checks signatures. Yields its port."""
    names = [
        f"{p}.port{kind}" for p in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
    ]
    ports = free_ports(len(names))
    (home / "objects").mkdir()
    command = [
        *(program("weed"), "server", "-dir=objects", "-s3", "-s3.port.iceberg=0"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.peers=none"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=100", "-volume.minFreeSpace=10MiB"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    env = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    with running(command, home / "seaweedfs.log", env, ports[0], cwd=home):
        yield ports[0]
