"""Ready-made DAGs."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from airflow.sdk import DAG

from lvad_ops import operators
from lvad_ops.errors import InputError
from lvad_ops.operators.assets import audited_asset
from lvad_ops.operators.base import Location
from lvad_ops.settings import AuditSettings, check_name, default_name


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
    **dag_arguments: Any,
) -> DAG:
    """A DAG that audits `source`, and updates `audited_asset(name)` when the gate allows.

    :param name: identifies the data set. Defaults to one derived from `source`.
    :param max_parallel_shards: extraction tasks at once. Each uses all its worker's cores.
    :param dag_arguments: passed on to `DAG`.
    """
    name = _name_for(source, name)
    settings = settings or AuditSettings()
    where: dict[str, Any] = {"store": store and str(store), "store_conn_id": store_conn_id}
    with _dag("audit", name, schedule, dag_arguments) as dag:
        scan = operators.ScanImagesOperator(
            task_id="scan",
            source=source,
            source_conn_id=source_conn_id,
            name=name,
            settings=settings,
            **where,
        )
        plan = operators.PlanShardsOperator(
            task_id="plan", scan=scan.output, settings=settings, **where
        )
        extract = operators.ExtractFeaturesOperator.partial(
            task_id="extract",
            source_conn_id=source_conn_id,
            max_active_tis_per_dag=max_parallel_shards,
            **where,
        ).expand(shard=plan.output)
        fit = operators.FitLVADOperator(
            task_id="fit", features=extract.output, settings=settings, **where
        )
        score = operators.ScoreLVADOperator(
            task_id="score", models=fit.output, settings=settings, **where
        )
        report = operators.AuditReportOperator(
            task_id="report", scores=score.output, settings=settings, **where
        )
        operators.AuditGateOperator(
            task_id="gate",
            report=report.output,
            settings=settings,
            outlets=[audited_asset(name)],
            **where,
        )
    return dag


def _name_for(source: Location, name: str | None) -> str:
    if name is not None:
        return check_name(name)
    text = str(source)
    if "{" in text or not (text.startswith("/") or "://" in text):
        raise InputError("A templated or relative source is not one fixed place: give a `name`.")
    return default_name(source)


def _dag(pipeline: str, name: str, schedule: Any, overrides: dict[str, Any]) -> DAG:
    retries = {"retries": 2, "retry_delay": timedelta(minutes=1)}
    arguments = {
        "dag_id": f"lvad_{pipeline}_{name}",
        "tags": ["lvad-ops", pipeline],
        # A run sees the data as it is now, so a missed one has nothing to catch up on.
        "catchup": False,
        "max_active_runs": 1,
        **overrides,
        "default_args": {**retries, **overrides.get("default_args", {})},
    }
    return DAG(schedule=schedule, **arguments)
