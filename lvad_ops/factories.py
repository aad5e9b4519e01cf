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
    """Build a DAG that audits a data set, and updates `audited_asset(name)` if the gate passes.

    .. seealso:: `docs/airflow.md#audit_dag`

    :param source: A folder, manifest, archive or label file, as a path or URL. (templated)
    :param name: The data set's name. Defaults to one derived from `source`, which must then be
        absolute and no template.
    :param schedule: Anything that `DAG` takes. Defaults to "@daily".
    :param settings: The backbone, the checks and the gate's limits. Defaults to `AuditSettings()`.
    :param source_conn_id: The connection with which the images are read. Without one, the file
        system finds its own credentials. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param max_parallel_shards: How many `extract` tasks may run at once. Defaults to 4.
    :param heavy: The queue, pool or executor of the `extract` tasks. By default, that of the other
        tasks.
    :param dag_arguments: Passed on to `DAG`. Unless they say otherwise, one run is active at a
        time, none is caught up, and a task has two retries, a minute apart.
    :return: The DAG `lvad_audit_<name>`.

    >>> from lvad_ops import AuditSettings, audit_dag
    >>> settings = AuditSettings(max_flagged_share=0.1)
    >>> dag = audit_dag("/data/photos", name="photos", settings=settings)
    >>> dag.dag_id
    'lvad_audit_photos'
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
    defects: Location | None = None,
    schedule: Any = ON_EVENTS,
    settings: RetrainSettings | None = None,
    approval: bool = False,
    heavy: Placement = ANYWHERE,
    source_conn_id: str | None = None,
    validation_conn_id: str | None = None,
    defects_conn_id: str | None = None,
    store: Location | None = None,
    store_conn_id: str | None = None,
    **dag_arguments: Any,
) -> DAG:
    """Build a DAG that trains a defect detector, and puts it live if the gate passes.

    It trains on the last accepted audit of `name`, and skips if nothing has changed. A promotion
    updates `model_asset(name)`.

    .. seealso:: `docs/airflow.md#retrain_dag-and-inspect_dag`

    :param name: The name of the audited data set, which is also the model's.
    :param validation: A folder with `good/` and other sub-folders of defects, on which the gate
        compares models. Without it, the gate uses held-out images. (templated)
    :param schedule: Anything that `DAG` takes. Defaults to `audited_asset(name)`.
    :param settings: The detector, its training and the gate's limits. Defaults to
        `RetrainSettings()`.
    :param approval: Whether a candidate that passes the gate also waits for a person, in the task
        `approve`. Defaults to False.
    :param heavy: The queue, pool or executor of `train` and `evaluate`. By default, that of the
        other tasks.
    :param source_conn_id: The connection with which the images are read. Without one, the file
        system finds its own credentials. (templated)
    :param validation_conn_id: The connection with which `validation` is read. (templated)
    :param defects: A folder of known defective images, to learn from and to judge on. (templated)
    :param defects_conn_id: The connection with which `defects` is read. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param dag_arguments: Passed on to `DAG`. Unless they say otherwise, one run is active at a
        time, none is caught up, and a task has two retries, a minute apart.
    :return: The DAG `lvad_retrain_<name>`.

    >>> from lvad_ops import retrain_dag
    >>> dag = retrain_dag("parts", approval=True)
    >>> sorted(dag.task_ids)
    ['approve', 'cutpaste', 'evaluate', 'promote', 'select', 'train']
    """
    schedule = audited_asset(name) if schedule is ON_EVENTS else schedule
    with _dag("retrain", check_name(name), schedule, dag_arguments) as dag:
        retrain_task_group(
            name,
            validation=validation,
            defects=defects,
            defects_conn_id=defects_conn_id,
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
    """Build a DAG that looks for defects with the live model.

    It skips while there is no live model, and updates `inspected_asset(name)` if the gate passes.

    .. seealso:: `docs/airflow.md#retrain_dag-and-inspect_dag`

    :param source: An image, or a data set in any layout, as a path or URL. It may be a template
        or a relative path only if `schedule` is given. (templated)
    :param name: The name of the model.
    :param schedule: Anything that `DAG` takes. By default, the DAG runs when the files in `source`
        change or another version goes live, which needs Airflow's triggerer.
    :param poll_seconds: How often the default schedule lists `source`. Defaults to 60.
    :param settings: The bit depth and the gate's limits. Defaults to `InspectSettings()`.
    :param heavy: The queue, pool or executor of `inspect`. By default, that of the other tasks.
    :param source_conn_id: The connection with which the images are read. Without one, the file
        system finds its own credentials. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param dag_arguments: Passed on to `DAG`. Unless they say otherwise, one run is active at a
        time, none is caught up, and a task has two retries, a minute apart.
    :return: The DAG `lvad_inspect_<name>`.

    >>> from lvad_ops import inspect_dag
    >>> inspect_dag("/data/incoming", name="parts", poll_seconds=10).dag_id
    'lvad_inspect_parts'
    """
    if schedule is ON_EVENTS:
        new_files = files_asset(
            source, conn_id=source_conn_id, poll_seconds=poll_seconds, settings=settings
        )
        schedule = new_files | model_asset(name, store=store, store_conn_id=store_conn_id)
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
