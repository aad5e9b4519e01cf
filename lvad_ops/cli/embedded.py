"""An Airflow on SQLite that is the product's own, driven through Airflow's command line."""

from __future__ import annotations

import importlib.metadata
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lvad_ops.errors import InputError, LvadOpsError
from lvad_ops.storage.folder import OUTPUT_MARKER, Folder, explaining_read_only
from lvad_ops.storage.store import Store

# The same for every home, so that no user's text ever becomes code.
_DAG_FILE = b'''"""The Airflow DAGs of lvad-ops. Each .json file here has the arguments of one."""

from lvad_ops.cli.job_dags import dags_beside

globals().update(dags_beside(__file__))
'''
# The first release kept a DAG file with this line beside each job.
_FORMER_DAG_FILE = b"from lvad_ops.cli.jobs import load_job"


@dataclass(frozen=True)
class EmbeddedAirflow:
    # Its AIRFLOW_HOME.
    folder: Path
    store: Store

    @classmethod
    def prepare(cls, folder: Path, store: Store) -> Self:
        """Create its folders and its DAG file."""
        if special := set(str(folder)) & set("%?${}"):
            raise InputError(
                f"Airflow cannot live in {folder}, as its configuration gives a meaning to "
                f"{' '.join(sorted(special))}. Choose another folder with --home."
            )
        airflow = cls(folder, store)
        with explaining_read_only(str(folder)):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / OUTPUT_MARKER).touch()
            airflow.logs.mkdir(parents=True, exist_ok=True)
            Folder.at(airflow.dags).write("lvad_ops_jobs.py", _DAG_FILE)
            for file in airflow.dags.glob("*.py"):
                if _FORMER_DAG_FILE in file.read_bytes():
                    file.unlink()
        return airflow

    @property
    def dags(self) -> Path:
        return self.folder / "dags"

    @property
    def logs(self) -> Path:
        return self.folder / "logs" / "commands"

    def environment(self) -> dict[str, str]:
        """This process's environment, with any Airflow of the user's own swapped for this one."""
        inherited = {k: v for k, v in os.environ.items() if not k.lstrip("_").startswith("AIRFLOW")}
        return {
            **inherited,
            "AIRFLOW_HOME": str(self.folder),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
            "AIRFLOW__LVAD_OPS__STORE": self.store.folder.url,
        }

    def migrate(self, environment: dict[str, str]) -> None:
        """Create the database, or upgrade it once for each version of Airflow."""
        marker = self.folder / f"migrated-to-{importlib.metadata.version('apache-airflow-core')}"
        if marker.exists() and (self.folder / "airflow.db").exists():
            return
        log = self.logs / "database.log"
        if self.run(["db", "migrate"], log, environment):
            raise LvadOpsError(f"Airflow could not set up its database. Log: {log}")
        marker.touch()

    def run(self, arguments: list[str], log: Path, environment: dict[str, str]) -> int:
        """Run one of Airflow's commands, and return its exit status. An interrupt kills it."""
        with log.open("wb") as file:
            command = airflow_command(arguments)
            return subprocess.call(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )


def airflow_command(arguments: list[str]) -> list[str]:
    # -P keeps the working folder, which may hold anything, out of the import path.
    return [sys.executable, "-P", "-m", "airflow", *arguments]
