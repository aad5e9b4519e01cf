"""The three pipelines as task groups, to put into a DAG of your own."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import BaseOperator, TaskGroup, XComArg

from lvad_ops import operators
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.errors import InputError
from lvad_ops.operators.assets import audited_asset, inspected_asset, model_asset
from lvad_ops.operators.base import as_text, is_fixed
from lvad_ops.settings import Placement
from lvad_ops.storage.folder import Location
from lvad_ops.storage.names import check_name, default_name

ANYWHERE = Placement()

# The two tasks share whatever prefix their groups give them.
_APPROVAL_TEXT = """
{% set facts = ti.xcom_pull(task_ids=task.task_id.removesuffix("approve") ~ "evaluate") %}
| | Version | AUROC on real defects | Self-test on pseudo-defects | False alarms |
| --- | --- | --- | --- | --- |
{% for role, version, m in [("Candidate", facts.version, facts.candidate),
                            ("Live", facts.live_version, facts.live)] if m -%}
| {{ role }} | {{ version }} | {{ "%.3f" % m.auroc if m.auroc is not none else "not measured" }} \
| {{ "%.3f" % m.pseudo_auroc if m.pseudo_auroc is not none }} \
| {{ m.false_alarms }} of {{ m.good_images }} |
{% endfor %}
"""


class PipelineGroup(TaskGroup):
    """A task group with the `output` of its last step, for later tasks to take."""

    output: XComArg

    def get_leaves(self) -> Generator[BaseOperator, None, None]:
        """The tasks after this group neither wait for its pruning nor fail with it."""
        leaves = super().get_leaves()
        return (task for task in leaves if not isinstance(task, operators.PruneStoreOperator))


def audit_task_group(
    source: Location | XComArg,
    *,
    name: str | None = None,
    settings: AuditSettings | None = None,
    source_conn_id: str | None = None,
    store: Location | None = None,
    store_conn_id: str | None = None,
    max_parallel_shards: int = 4,
    heavy: Placement = ANYWHERE,
    group_id: str = "audit",
    **group_arguments: Any,
) -> PipelineGroup:
    """Add the tasks that audit a data set to the current DAG.

    If the gate passes, it updates `audited_asset(name)`. If it fails, the tasks after it do not
    run.

    .. seealso:: `docs/airflow.md#task-groups`

    :param source: A folder, manifest, archive or label file, as a path or URL. It may be another
        task's output. (templated)
    :param name: The data set's name. Defaults to one derived from `source`, which must then be
        absolute and no template.
    :param settings: The backbone, the checks and the gate's limits. Defaults to `AuditSettings()`.
    :param source_conn_id: The connection with which the images are read. Without one, the file
        system finds its own credentials. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param max_parallel_shards: How many `extract` tasks may run at once. Defaults to 4.
    :param heavy: The queue, pool or executor of the `extract` tasks. By default, that of the other
        tasks.
    :param group_id: The group's id, and the prefix of its tasks' ids. Defaults to "audit". Each
        group in a DAG needs its own.
    :param group_arguments: Passed on to `TaskGroup`.
    :return: The group. Its `output` has the keys of `lvad-ops audit --json`, and `step`.

    >>> from airflow.sdk import DAG, task
    >>> from lvad_ops import audit_task_group
    >>> @task
    ... def train(audit):
    ...     print(audit["clean_manifest"])
    >>> with DAG("nightly") as dag:
    ...     audit = audit_task_group("/data/photos", name="photos")
    ...     trained = train(audit.output)
    >>> dag.get_task("train").upstream_task_ids
    {'audit.gate'}
    """
    name, where = name_for(source, name), _where(store, store_conn_id)
    reading = {**where, "source_conn_id": source_conn_id}
    # Each task gets the settings itself, so that a cleared task follows a DAG that has changed.
    settings = settings or AuditSettings()
    judging = {**where, "settings": settings}
    with PipelineGroup(group_id, **group_arguments) as group:
        scan = operators.ScanImagesOperator(
            task_id="scan", source=source, name=name, settings=settings, **reading
        )
        plan = operators.PlanShardsOperator(task_id="plan", scan=scan.output, **judging)
        extract = operators.ExtractFeaturesOperator.partial(
            task_id="extract",
            max_active_tis_per_dag=max_parallel_shards,
            **heavy.task_arguments(),
            **reading,
        ).expand(shard=plan.output)
        fit = operators.FitLVADOperator(task_id="fit", features=extract.output, **judging)
        score = operators.ScoreLVADOperator(task_id="score", models=fit.output, **judging)
        check = operators.CheckImagesOperator(
            task_id="check", scores=score.output, settings=settings, **reading
        )
        report = operators.AuditReportOperator(task_id="report", results=check.output, **judging)
        gate = operators.AuditGateOperator(
            task_id="gate", report=report.output, outlets=[audited_asset(name)], **judging
        )
        report >> operators.PruneStoreOperator(task_id="prune", **where)
    return _with_output(group, gate.output)


def retrain_task_group(
    name: str,
    *,
    validation: Location | XComArg | None = None,
    defects: Location | XComArg | None = None,
    settings: RetrainSettings | None = None,
    approval: bool = False,
    heavy: Placement = ANYWHERE,
    source_conn_id: str | None = None,
    validation_conn_id: str | None = None,
    defects_conn_id: str | None = None,
    store: Location | None = None,
    store_conn_id: str | None = None,
    group_id: str = "retraining",
    **group_arguments: Any,
) -> PipelineGroup:
    """Add the tasks that train a defect detector and put it live to the current DAG.

    They train on the last accepted audit of `name`, and all skip if nothing has changed. A
    promotion updates `model_asset(name)`.

    .. seealso:: `docs/airflow.md#task-groups`

    :param name: The name of the audited data set, which is also the model's.
    :param validation: A folder with `good/` and other sub-folders of defects, on which the gate
        compares models. Without it, the gate uses held-out images. It may be another task's output.
        (templated)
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
    :param group_id: The group's id, and the prefix of its tasks' ids. Defaults to "retraining".
        Each group in a DAG needs its own.
    :param group_arguments: Passed on to `TaskGroup`.
    :return: The group. Its `output` has the promoted `version`, its metrics, and `step`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import audit_task_group, retrain_task_group
    >>> with DAG("nightly") as dag:
    ...     last = audit_task_group("/data/good", name="parts") >> retrain_task_group("parts")
    >>> "audit.gate" in dag.get_task("retraining.select").upstream_task_ids
    True
    """
    where = _where(store, store_conn_id)
    reading = {**where, "source_conn_id": source_conn_id}
    placed = {**reading, **heavy.task_arguments()}
    with PipelineGroup(group_id, **group_arguments) as group:
        select = operators.SelectImagesOperator(
            task_id="select",
            name=check_name(name),
            validation=validation,
            defects=defects,
            defects_conn_id=defects_conn_id,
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
            task_id="promote",
            evaluation=evaluate.output,
            outlets=[model_asset(name, **where)],
            **where,
        )
        if approval:
            subject = f"Put the new model of {name} live?"
            approve = ApprovalOperator(task_id="approve", subject=subject, body=_APPROVAL_TEXT)
            evaluate >> approve >> promote
    return _with_output(group, promote.output)


def inspect_task_group(
    source: Location | XComArg,
    *,
    name: str,
    settings: InspectSettings | None = None,
    heavy: Placement = ANYWHERE,
    source_conn_id: str | None = None,
    store: Location | None = None,
    store_conn_id: str | None = None,
    trigger_rule: str | None = None,
    group_id: str = "inspection",
    **group_arguments: Any,
) -> PipelineGroup:
    """Add the tasks that look for defects with the live model to the current DAG.

    They skip while there is no live model. If the gate passes, it updates `inspected_asset(name)`.

    .. seealso:: `docs/airflow.md#task-groups`

    :param source: An image, or a data set in any layout, as a path or URL. It may be another
        task's output. (templated)
    :param name: The name of the model.
    :param settings: The bit depth and the gate's limits. Defaults to `InspectSettings()`.
    :param heavy: The queue, pool or executor of `inspect`. By default, that of the other tasks.
    :param source_conn_id: The connection with which the images are read. Without one, the file
        system finds its own credentials. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param trigger_rule: The trigger rule of the first task. After a retraining, which may skip,
        give "none_failed".
    :param group_id: The group's id, and the prefix of its tasks' ids. Defaults to "inspection".
        Each group in a DAG needs its own.
    :param group_arguments: Passed on to `TaskGroup`.
    :return: The group. Its `output` has the keys of `lvad-ops inspect --json`, and `step`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import inspect_task_group, retrain_task_group
    >>> with DAG("nightly") as dag:
    ...     inspect = inspect_task_group("/data/incoming", name="parts", trigger_rule="none_failed")
    ...     last = retrain_task_group("parts") >> inspect
    >>> dag.get_task("inspection.scan").upstream_task_ids
    {'retraining.promote'}
    """
    where, settings = _where(store, store_conn_id), settings or InspectSettings()
    reading = {**where, "source_conn_id": source_conn_id}
    first: dict[str, Any] = {"trigger_rule": trigger_rule} if trigger_rule else {}
    with PipelineGroup(group_id, **group_arguments) as group:
        scan = operators.ScanImagesOperator(
            task_id="scan",
            source=source,
            name=check_name(name),
            pipeline="inspect",
            settings=settings,
            **first,
            **reading,
        )
        inspect = operators.InspectImagesOperator(
            task_id="inspect", scan=scan.output, **reading, **heavy.task_arguments()
        )
        report = operators.InspectionReportOperator(
            task_id="report", results=inspect.output, settings=settings, **where
        )
        gate = operators.InspectionGateOperator(
            task_id="gate",
            report=report.output,
            settings=settings,
            outlets=[inspected_asset(name)],
            **where,
        )
        report >> operators.PruneStoreOperator(task_id="prune", **where)
    return _with_output(group, gate.output)


def name_for(source: Location | XComArg, name: str | None) -> str:
    """`name`, or else one that is derived from a source that is always the same."""
    if name is not None:
        return check_name(name)
    if isinstance(source, XComArg) or not is_fixed(source):
        raise InputError("A templated or relative source is not one fixed place: give a `name`.")
    return default_name(source)


def _where(store: Location | None, conn_id: str | None) -> dict[str, Any]:
    return {"store": as_text(store), "store_conn_id": conn_id}


def _with_output(group: TaskGroup, output: XComArg) -> PipelineGroup:
    assert isinstance(group, PipelineGroup)
    group.output = output
    return group
