"""The folder that holds the store and the jobs of Python and the command line."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from lvad_ops.errors import InputError
from lvad_ops.storage.folder import OUTPUT_MARKER, Folder, Location, explaining_read_only
from lvad_ops.storage.store import Store

HOME_VARIABLE = "LVAD_OPS_HOME"
DEFAULT_HOME = Path("~/.lvad-ops")


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def at(cls, root: Location | None) -> Self:
        """The home at `root`, or else at `$LVAD_OPS_HOME` or `~/.lvad-ops`. Nothing is created."""
        if root is not None and "://" in str(root):
            raise InputError(f"A home must be a local folder, and not {root}.")
        chosen = root or os.environ.get(HOME_VARIABLE) or DEFAULT_HOME
        return cls(Path(chosen).expanduser().resolve())

    @classmethod
    def prepare(cls, root: Location | None) -> Self:
        """As `at`, but create the home's folders, and make sure that they can be written to."""
        home = cls.at(root)
        try:
            with explaining_read_only(str(home.root)):
                # These hold Airflow's keys, and thumbnails of images that may be private.
                for folder in (home.airflow, home.root / "store"):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                (home.airflow / OUTPUT_MARKER).touch()
                home.jobs.mkdir(exist_ok=True)
            for folder in (home.jobs, home.root / "store"):
                Folder.at(folder).require_writable()
        except OSError as error:
            raise InputError(f"Cannot use {home.root} as the home: {error.strerror}.") from error
        return home

    @property
    def store(self) -> Store:
        return Store(Folder.at(self.root / "store"))

    @property
    def airflow(self) -> Path:
        """The Airflow home of `lvad-ops up`."""
        # Not plain "airflow": with a home of ~, that is where users keep their own.
        return self.root / "embedded-airflow"

    @property
    def jobs(self) -> Path:
        """The saved jobs lie in that Airflow's DAG folder."""
        return self.airflow / "dags"


def open_store(store: Location | None, home: Location | None) -> Store:
    """The store that is named, or else the home's."""
    return Store(Folder.at(store)) if store else Home.at(home).store
