"""Ready-made DAGs. Each holds one task group, whose id is left out of its tasks' ids."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG

from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.operators.assets import (
    DEFAULT_POLL_SECONDS,
    audited_asset,
    files_asset,
    model_asset,
)
from lvad_ops.settings import Placement
from lvad_ops.storage.folder import Location
from lvad_ops.storage.names import check_name, dag_id_for
from lvad_ops.task_groups import (
    ANYWHERE,
    audit_task_group,
    inspect_task_group,
    name_for,
    retrain_task_group,
)

# Stands for a pipeline's own schedule, because None means "only when triggered by hand".
ON_EVENTS: Any = object()


def audit_dag(
    source: Location,
    *,
    name: str | None = None,
    schedule: Any = "@daily",
    settings: AuditSettings | None = None,
    source_conn_id: str | None = None,
    store: Location | None = None,
    store_conn_id: str | None = None,
    max_parallel_shards: int = 4,
    heavy: Placement = ANYWHERE,
    **dag_arguments: Any,
) -> DAG:
    """A DAG that audits `source`, and updates `audited_asset(name)` when the gate allows.

    :param name: identifies the data set. Defaults to one derived from `source`.
    :param max_parallel_shards: extraction tasks at once.
    :param heavy: where they run.
    :param dag_arguments: passed on to `DAG`.
    """
    name = name_for(source, name)
    with _dag("audit", name, schedule, dag_arguments) as dag:
        audit_task_group(
            source,
            name=name,
            settings=settings,
            source_conn_id=source_conn_id,
            store=store,
            store_conn_id=store_conn_id,
            max_parallel_shards=max_parallel_shards,
            heavy=heavy,
            prefix_group_id=False,
        )
    return dag


def retrain_dag(
    name: str,
    *,
    validation: Location | None = None,
    schedule: Any = ON_EVENTS,
    settings: RetrainSettings | None = None,
    approval: bool = False,
    heavy: Placement = ANYWHERE,
    source_conn_id: str | None = None,
    validation_conn_id: str | None = None,
    store: Location | None = None,
    store_conn_id: str | None = None,
    **dag_arguments: Any,
) -> DAG:
    """A DAG that trains on the audited data set `name`, and updates `model_asset(name)`.

    :param validation: a folder of `good/` and defects, for the gate to compare on.
    :param schedule: by default, after each accepted audit.
    :param approval: whether a candidate that passes the gate also waits for a person.
    :param heavy: where training and evaluation run.
    :param dag_arguments: passed on to `DAG`.
    """
    schedule = audited_asset(name) if schedule is ON_EVENTS else schedule
    with _dag("retrain", check_name(name), schedule, dag_arguments) as dag:
        retrain_task_group(
            name,
            validation=validation,
            settings=settings,
            approval=approval,
            heavy=heavy,
            source_conn_id=source_conn_id,
            validation_conn_id=validation_conn_id,
            store=store,
            store_conn_id=store_conn_id,
            prefix_group_id=False,
        )
    return dag


def inspect_dag(
    source: Location,
    *,
    name: str,
    schedule: Any = ON_EVENTS,
    poll_seconds: float = DEFAULT_POLL_SECONDS,
    settings: InspectSettings | None = None,
    heavy: Placement = ANYWHERE,
    source_conn_id: str | None = None,
    store: Location | None = None,
    store_conn_id: str | None = None,
    **dag_arguments: Any,
) -> DAG:
    """A DAG that judges `source` with the live model of `name`.

    :param schedule: by default, when the files in `source` change or a model is promoted.
    :param poll_seconds: how often the default schedule lists `source`.
    :param heavy: where the model runs.
    :param dag_arguments: passed on to `DAG`.
    """
    if schedule is ON_EVENTS:
        new_files = files_asset(source, conn_id=source_conn_id, poll_seconds=poll_seconds)
        schedule = new_files | model_asset(name)
    with _dag("inspect", check_name(name), schedule, dag_arguments) as dag:
        inspect_task_group(
            source,
            name=name,
            settings=settings,
            heavy=heavy,
            source_conn_id=source_conn_id,
            store=store,
            store_conn_id=store_conn_id,
            prefix_group_id=False,
        )
    return dag


def _dag(pipeline: str, name: str, schedule: Any, overrides: dict[str, Any]) -> DAG:
    retries = {"retries": 2, "retry_delay": timedelta(minutes=1)}
    arguments = {
        "dag_id": dag_id_for(pipeline, name),
        "tags": ["lvad-ops", pipeline],
        # A run sees the data as it is now, so a missed one has nothing to catch up on.
        "catchup": False,
        "max_active_runs": 1,
        **overrides,
        "default_args": {**retries, **overrides.get("default_args", {})},
    }
    return DAG(schedule=schedule, **arguments)
