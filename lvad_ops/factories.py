"""Ready-made DAGs."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG

from lvad_ops import operators
from lvad_ops.errors import InputError
from lvad_ops.operators.assets import (
    DEFAULT_POLL_SECONDS,
    audited_asset,
    files_asset,
    inspected_asset,
    model_asset,
)
from lvad_ops.operators.base import as_text, is_fixed
from lvad_ops.operators.connections import Location
from lvad_ops.settings import (
    AuditSettings,
    InspectSettings,
    Placement,
    RetrainSettings,
    check_name,
    default_name,
)

# Stands for a pipeline's own schedule, because None means "only when triggered by hand".
ON_EVENTS: Any = object()
_ANYWHERE = Placement()

_APPROVAL_TEXT = """
{% set facts = ti.xcom_pull(task_ids="evaluate") %}
| | Version | AUROC | On pseudo-defects | False alarms |
| --- | --- | --- | --- | --- |
{% for role, version, m in [("Candidate", facts.version, facts.candidate),
                            ("Live", facts.live_version, facts.live)] if m -%}
| {{ role }} | {{ version }} | {{ "%.3f" % m.auroc if m.auroc is not none }} \
| {{ "%.3f" % m.pseudo_auroc if m.pseudo_auroc is not none }} \
| {{ m.false_alarms }} of {{ m.good_images }} |
{% endfor %}
"""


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
    heavy: Placement = _ANYWHERE,
    **dag_arguments: Any,
) -> DAG:
    """A DAG that audits `source`, and updates `audited_asset(name)` when the gate allows.

    :param name: identifies the data set. Defaults to one derived from `source`.
    :param max_parallel_shards: extraction tasks at once.
    :param heavy: where they run.
    :param dag_arguments: passed on to `DAG`.
    """
    name = _name_for(source, name)
    settings = settings or AuditSettings()
    where = _where(store, store_conn_id)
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
            **heavy.task_arguments(),
            **where,
        ).expand(shard=plan.output)
        fit = operators.FitLVADOperator(
            task_id="fit", features=extract.output, settings=settings, **where
        )
        score = operators.ScoreLVADOperator(
            task_id="score", models=fit.output, settings=settings, **where
        )
        check = operators.CheckImagesOperator(
            task_id="check", scores=score.output, settings=settings, **where
        )
        report = operators.AuditReportOperator(
            task_id="report", results=check.output, settings=settings, **where
        )
        operators.AuditGateOperator(
            task_id="gate",
            report=report.output,
            settings=settings,
            outlets=[audited_asset(name)],
            **where,
        )
        report >> operators.PruneStoreOperator(task_id="prune", **where)
    return dag


def retrain_dag(
    name: str,
    *,
    validation: Location | None = None,
    schedule: Any = ON_EVENTS,
    settings: RetrainSettings | None = None,
    approval: bool = False,
    heavy: Placement = _ANYWHERE,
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
    where = _where(store, store_conn_id)
    reading = {**where, "source_conn_id": source_conn_id}
    placed = {**reading, **heavy.task_arguments()}
    with _dag("retrain", check_name(name), schedule, dag_arguments) as dag:
        select = operators.SelectImagesOperator(
            task_id="select",
            name=name,
            validation=validation,
            validation_conn_id=validation_conn_id,
            settings=settings,
            needs_approval=approval,
            **where,
        )
        paste = operators.CutPasteOperator(task_id="cutpaste", selection=select.output, **reading)
        train = operators.TrainClassifierOperator(task_id="train", samples=paste.output, **placed)
        evaluate = operators.EvaluateModelOperator(
            task_id="evaluate", model=train.output, validation_conn_id=validation_conn_id, **placed
        )
        promote = operators.PromoteModelOperator(
            task_id="promote", evaluation=evaluate.output, outlets=[model_asset(name)], **where
        )
        if approval:
            subject = f"Put the new model of {name} live?"
            approve = ApprovalOperator(task_id="approve", subject=subject, body=_APPROVAL_TEXT)
            evaluate >> approve >> promote
    return dag


def inspect_dag(
    source: Location,
    *,
    name: str,
    schedule: Any = ON_EVENTS,
    poll_seconds: float = DEFAULT_POLL_SECONDS,
    settings: InspectSettings | None = None,
    heavy: Placement = _ANYWHERE,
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
    where = _where(store, store_conn_id)
    reading = {**where, "source_conn_id": source_conn_id}
    with _dag("inspect", check_name(name), schedule, dag_arguments) as dag:
        scan = operators.ScanImagesOperator(
            task_id="scan",
            source=source,
            name=name,
            pipeline="inspect",
            settings=settings,
            **reading,
        )
        inspect = operators.InspectImagesOperator(
            task_id="inspect", scan=scan.output, **reading, **heavy.task_arguments()
        )
        report = operators.InspectionReportOperator(
            task_id="report", results=inspect.output, settings=settings, **where
        )
        operators.InspectionGateOperator(
            task_id="gate",
            report=report.output,
            settings=settings,
            outlets=[inspected_asset(name)],
            **where,
        )
        report >> operators.PruneStoreOperator(task_id="prune", **where)
    return dag


def _where(store: Location | None, conn_id: str | None) -> dict[str, Any]:
    return {"store": as_text(store), "store_conn_id": conn_id}


def _name_for(source: Location, name: str | None) -> str:
    if name is not None:
        return check_name(name)
    if not is_fixed(source):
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
