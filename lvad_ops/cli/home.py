"""The folder that holds the embedded Airflow and the store."""

from __future__ import annotations

import importlib.metadata
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lvad_ops.errors import InputError
from lvad_ops.folder import OUTPUT_MARKER, Folder, explaining_read_only
from lvad_ops.store.store import Store


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def prepare(cls, root: Path) -> Home:
        home = cls(root.expanduser().resolve())
        if special := set(str(home.root)) & set("%?${}"):
            raise InputError(
                f"Airflow cannot live in {home.root}, as its configuration gives a meaning to "
                f"{' '.join(sorted(special))}. Choose another folder with --home."
            )
        try:
            with explaining_read_only(str(home.root)):
                # These hold Airflow's keys, and thumbnails of images that may be private.
                for folder in (home.airflow, home.root / "store"):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (home.airflow / OUTPUT_MARKER).touch()
                home.dags.mkdir(exist_ok=True)
                home.logs.mkdir(parents=True, exist_ok=True)
            home._require_writable()
        except OSError as error:
            raise InputError(f"Cannot use {home.root} as the home: {error.strerror}.") from error
        return home

    @property
    def airflow(self) -> Path:
        # Not plain "airflow": with a home of ~, that is where users keep their own.
        return self.root / "embedded-airflow"

    @property
    def dags(self) -> Path:
        return self.airflow / "dags"

    @property
    def logs(self) -> Path:
        return self.airflow / "logs" / "commands"

    @property
    def command_lock(self) -> Path:
        return self.airflow / "command.lock"

    @property
    def migration_marker(self) -> Path:
        return self.airflow / f"migrated-to-{importlib.metadata.version('apache-airflow-core')}"

    @property
    def is_migrated(self) -> bool:
        return self.migration_marker.exists() and (self.airflow / "airflow.db").exists()

    @property
    def store(self) -> Store:
        return Store(Folder.at(self.root / "store"))

    def environment(self) -> dict[str, str]:
        """This process's environment, with any Airflow of the user's own swapped for ours."""
        inherited = {k: v for k, v in os.environ.items() if not k.lstrip("_").startswith("AIRFLOW")}
        return {
            **inherited,
            "AIRFLOW_HOME": str(self.airflow),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
            "AIRFLOW__LVAD_OPS__STORE": self.store.folder.url,
        }

    def _require_writable(self) -> None:
        """The embedded Airflow would fail later, and explain it only in its log."""
        for folder in (self.airflow, self.dags, self.logs, self.root / "store"):
            Folder.at(folder).require_writable()
        for file in (self.command_lock, self.airflow / "airflow.db"):
            with suppress(FileNotFoundError), explaining_read_only(str(file)):
                file.open("r+b").close()
