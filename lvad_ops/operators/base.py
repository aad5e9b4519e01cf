"""What all operators share: the store, and what a failure means to Airflow."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, BaseOperator, XComArg, conf
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException
from airflow.sdk.io import get_fs

from lvad_ops.errors import InputError, LvadOpsError, NothingToDo
from lvad_ops.folder import Folder, printable, to_url
from lvad_ops.operators.monitoring import ImagesLink
from lvad_ops.store.records import Origin, Run, Step, Stop
from lvad_ops.store.store import Store

if TYPE_CHECKING:
    from airflow.sdk import Context

# What an operator returns: "step", its location in the store, and a few counts.
Output = dict[str, Any]
# Another operator's `.output`, which Airflow turns into its Output before the task runs.
Upstream = XComArg | Mapping[str, Any]
Location = str | os.PathLike[str]


def open_folder(location: Location, conn_id: str | None) -> Folder:
    """Without a connection, the file system finds its credentials in its own usual way."""
    url = to_url(location)
    if conn_id is None or url.startswith("file://"):
        return Folder.at(url)
    try:
        return Folder.at(url, get_fs(url.partition("://")[0], conn_id))
    except ValueError as error:
        raise InputError(
            f"Cannot open {url}: {error}. Install Airflow's provider for it."
        ) from error


def configured_store(conn_id: str | None = None) -> Store:
    """The one that `[lvad_ops]` names."""
    conn_id = conn_id or conf.get("lvad_ops", "store_conn_id", fallback=None)
    home = os.environ.get("AIRFLOW_HOME", "~/airflow")
    location = conf.get("lvad_ops", "store", fallback=None) or f"{home}/lvad-ops"
    return Store(open_folder(location, conn_id or None))


def as_text(location: Any) -> Any:
    """For a template field: Airflow cannot serialise a `Path`, and would store a URL's secret."""
    if isinstance(location, str) and "://" in location and "{" not in location:
        to_url(location)
    return os.fspath(location) if isinstance(location, os.PathLike) else location


def is_fixed(source: Location) -> bool:
    """Whether it names the same place for every process and every run."""
    text = str(source)
    return "{" not in text and (text.startswith("/") or "://" in text)


def output(step: Step, **facts: Any) -> Output:
    return {"step": step.location, **facts}


def location_of(upstream: Any) -> str:
    if not isinstance(upstream, Mapping) or "step" not in upstream:
        raise InputError(f"Expected the `.output` of an lvad-ops operator, but got {upstream!r}.")
    return str(upstream["step"])


def origin_of(context: Context) -> Origin:
    return Origin(dag_id=context["ti"].dag_id, run_id=context["ti"].run_id)


class StageOperator(BaseOperator):
    """Runs one stage against the store.

    Subclasses import their stage inside `run_stage`. Every Airflow process imports the operators,
    and torch or scikit-learn there would cost each a gigabyte and can hang forked tasks.

    :param store: a folder or URL. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: its connection. Defaults to `[lvad_ops] store_conn_id`. (templated)
    """

    template_fields: Sequence[str] = ("store", "store_conn_id")
    operator_extra_links = (ImagesLink(),)
    ui_color = "#d6e4f7"

    def __init__(
        self, *, store: Location | None = None, store_conn_id: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.store = as_text(store)
        self.store_conn_id = store_conn_id

    def execute(self, context: Context) -> Any:
        try:
            store = self._open_store()
            with self._stops_recorded(store, context):
                return self.run_stage(store, context)
        except InputError as error:
            raise AirflowFailException(str(error)) from error
        except NothingToDo as reason:
            raise AirflowSkipException(str(reason)) from reason

    def run_stage(self, store: Store, context: Context) -> Any:
        raise NotImplementedError

    def announce(self, context: Context, summary: Output) -> Output:
        """Put `summary` on the events of this task's assets."""
        for outlet in self.outlets:
            if isinstance(outlet, Asset):
                context["outlet_events"][outlet].extra = summary
        return summary

    def _open_store(self) -> Store:
        if self.store is not None:
            return Store(open_folder(self.store, self.store_conn_id))
        return configured_store(self.store_conn_id)

    @contextmanager
    def _stops_recorded(self, store: Store, context: Context) -> Iterator[None]:
        """So that the pages can say why a run has no results. A refusal has its own record."""
        try:
            yield
        except AirflowFailException:
            raise
        except Exception as error:
            # Other libraries' messages may hold secrets, which only Airflow's log masks.
            reason = str(error) if isinstance(error, LvadOpsError) else type(error).__name__
            with suppress(LvadOpsError, OSError):
                for run in filter(self._is_own, store.runs_of(origin_of(context))):
                    stop = Stop(
                        location=store.new_step(run.location, Stop),
                        task=context["ti"].task_id,
                        reason=printable(reason),
                        skipped=isinstance(error, NothingToDo),
                    )
                    store.commit(stop)
            raise

    def _is_own(self, run: Run) -> bool:
        """One DAG run may work on several data sets."""
        inputs = [getattr(self, field) for field in self.template_fields]
        steps = [given.get("step", "") for given in inputs if isinstance(given, Mapping)]
        is_named = getattr(self, "name", None) in (None, run.name)
        return is_named and all(str(step).startswith(run.location) for step in steps)


class SourceOperator(StageOperator):
    """A stage that also reads images.

    :param source_conn_id: the connection of the folder that holds them. (templated)
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "source_conn_id")

    def __init__(self, *, source_conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source_conn_id = source_conn_id

    def open_source(self, location: Location) -> Folder:
        return open_folder(location, self.source_conn_id)
