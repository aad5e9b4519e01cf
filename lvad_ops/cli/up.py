"""`lvad-ops up`."""

import json
import os
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated

import psutil
import typer
from filelock import FileLock, Timeout

from lvad_ops.cli import options, terminal
from lvad_ops.cli.embedded import EmbeddedAirflow, airflow_command
from lvad_ops.errors import InputError, LvadOpsError
from lvad_ops.home import DEFAULT_HOME, Home

HOST, USER = "127.0.0.1", "admin"
# Airflow's log server would listen on every interface.
_COMPONENTS = (["api-server"], ["dag-processor"], ["scheduler", "--skip-serve-logs"])
_SECONDS_TO_START, _SECONDS_TO_STOP = 300, 15


def up(
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")] = 8080,
    home: options.HomeOption = DEFAULT_HOME,
) -> None:
    """Start an Airflow on loopback, with this home's results and a DAG for each saved job."""
    with terminal.failures_explained(), ExitStack() as stack:
        prepared = Home.prepare(home)
        place = EmbeddedAirflow.prepare(prepared.airflow, prepared.store)
        _claim(place, port, stack)
        password, environment = _password(place), _environment(place, port)
        terminal.say("Starting Airflow", error=True)
        try:
            place.migrate(environment)
            running = {
                name: stack.enter_context(_component(place, [name, *flags], environment))
                for name, *flags in _COMPONENTS
            }
            _wait_for_port(place, running, port)
            terminal.say(f"Open http://{HOST}:{port}/plugin/lvad-ops")
            terminal.say_table({"User": USER, "Password": password, "To stop": "Ctrl-C"})
            while True:
                _require_running(place, running)
                time.sleep(0.5)
        except (KeyboardInterrupt, SystemExit):
            # The one way that this command is meant to end.
            terminal.say("Stopping Airflow", error=True)


def _claim(airflow: EmbeddedAirflow, port: int, stack: ExitStack) -> None:
    try:
        stack.enter_context(FileLock(airflow.folder / "up.lock", blocking=False))
        socket.create_server((HOST, port)).close()
    except Timeout:
        raise InputError(f"Airflow is already up for {airflow.folder.parent}.") from None
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Give --port.") from error


def _password(airflow: EmbeddedAirflow) -> str:
    """Made once for a home, in the file that Airflow's simple auth manager reads."""
    file = airflow.folder / "simple_auth_manager_passwords.json.generated"
    if not file.exists():
        file.touch(mode=0o600)
        file.write_text(json.dumps({USER: secrets.token_urlsafe(15)}))
    return str(json.loads(file.read_text())[USER])


def _environment(airflow: EmbeddedAirflow, port: int) -> dict[str, str]:
    # Without the file, each component would write one with secrets of its own.
    (airflow.folder / "airflow.cfg").touch()
    return {
        **airflow.environment(),
        "AIRFLOW__API__HOST": HOST,
        "AIRFLOW__API__PORT": str(port),
        "AIRFLOW__API__SECRET_KEY": secrets.token_hex(32),
        "AIRFLOW__API_AUTH__JWT_SECRET": secrets.token_hex(64),
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://{HOST}:{port}/execution/",
        "AIRFLOW__CORE__EXECUTOR": "LocalExecutor",
        # Each heavy task uses every core.
        "AIRFLOW__CORE__PARALLELISM": "2",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin",
    }


@contextmanager
def _component(
    airflow: EmbeddedAirflow, arguments: list[str], environment: dict[str, str]
) -> Iterator[psutil.Popen]:
    with (airflow.logs / f"{arguments[0]}.log").open("wb") as log:
        # In a session of its own, so that Ctrl-C reaches only this process, which stops it in turn.
        process = psutil.Popen(
            airflow_command(arguments),
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        _stop(process)


def _stop(process: psutil.Popen) -> None:
    family: list[psutil.Process] = []
    try:
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            family = [process, *process.children(recursive=True)]
            process.terminate()
            process.wait(_SECONDS_TO_STOP)
    finally:
        # A running task ignores SIGTERM. The store and SQLite are both safe from a kill.
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        # The workers of a component that has crashed are no longer its children.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


def _wait_for_port(airflow: EmbeddedAirflow, running: dict[str, psutil.Popen], port: int) -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    while time.monotonic() < deadline:
        _require_running(airflow, running)
        with socket.socket() as client:
            if client.connect_ex((HOST, port)) == 0:
                return
        time.sleep(0.25)
    raise LvadOpsError(f"Airflow did not start. Log: {airflow.logs / 'api-server.log'}")


def _require_running(airflow: EmbeddedAirflow, running: dict[str, psutil.Popen]) -> None:
    for name, process in running.items():
        if process.poll() is not None:
            raise LvadOpsError(f"Airflow's {name} stopped. Log: {airflow.logs / f'{name}.log'}")
