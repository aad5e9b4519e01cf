"""What all operators share: the store, and what a failure means to Airflow."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, BaseOperator, XComArg
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from lvad_ops.cores import sharing_cores
from lvad_ops.errors import InputError, NothingToDo
from lvad_ops.operators.connections import configured, open_folder, open_store
from lvad_ops.operators.monitoring import ImagesLink
from lvad_ops.settings import WorkerSettings
from lvad_ops.storage.folder import Folder, Location, to_url
from lvad_ops.storage.records import Origin, Run, Step, run_location_of
from lvad_ops.storage.stops import record_stop
from lvad_ops.storage.store import Store

if TYPE_CHECKING:
    from airflow.sdk import Context

# What an operator returns: "step", its location in the store, and a few counts.
Output = dict[str, Any]
# Another operator's `.output`, which Airflow turns into its Output before the task runs.
Upstream = XComArg | Mapping[str, Any]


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
    # No server shows the demo's Airflow, so the pages must not send anyone to its tasks.
    ti, is_demo = context["ti"], "_LVAD_OPS_DEMO" in os.environ
    return Origin(dag_id=ti.dag_id, run_id=ti.run_id, in_airflow=not is_demo)


class StageOperator(BaseOperator):
    """The base of the operators, each of which runs one step against the store.

    Subclasses import their step inside `run_stage`. Every Airflow process imports the operators,
    and torch or scikit-learn there would cost each a gigabyte and can hang forked tasks.

    :param store: A folder or URL. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: Its connection. Defaults to `[lvad_ops] store_conn_id`. (templated)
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
            for step in self._input_steps():
                store.hold(run_location_of(step))
            most_cores = configured(WorkerSettings).max_cores
            with self._stops_recorded(store, context), sharing_cores(most_cores):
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
        return open_store(self.store, self.store_conn_id)

    @contextmanager
    def _stops_recorded(self, store: Store, context: Context) -> Iterator[None]:
        """Record an error, for the pages to show. A failed gate has a record of its own."""
        try:
            yield
        except AirflowFailException:
            raise
        except Exception as error:
            origin = origin_of(context)
            record_stop(store, filter(self._is_own, store.runs_of(origin)), self.task_id, error)
            raise

    def _is_own(self, run: Run) -> bool:
        """Whether this task works on `run`. One DAG run may hold several names and pipelines."""
        is_named = all(
            getattr(self, field, None) in (None, getattr(run, field))
            for field in ("name", "pipeline")
        )
        return is_named and all(step.startswith(run.location) for step in self._input_steps())

    def _input_steps(self) -> list[str]:
        inputs = [getattr(self, field) for field in self.template_fields]
        # A mapped task's outputs come as a lazy sequence, and all belong to one run.
        inputs = [i[0] if isinstance(i, Sequence) and len(i) else i for i in inputs]
        return [str(i["step"]) for i in inputs if isinstance(i, Mapping) and "step" in i]


class SourceOperator(StageOperator):
    """The base of the operators that also read images.

    :param source_conn_id: The connection of the folder that holds them. (templated)
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "source_conn_id")

    def __init__(self, *, source_conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.source_conn_id = source_conn_id

    def open_source(self, location: Location) -> Folder:
        return open_folder(location, self.source_conn_id)
