"""Operators that look for defects with the live model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lvad_ops.defects.inspection.records import Inspection
from lvad_ops.defects.settings import InspectSettings
from lvad_ops.operators.audit import AuditGateOperator, AuditReportOperator, Judged
from lvad_ops.operators.base import Output, SourceOperator, Upstream, location_of, output
from lvad_ops.report.records import Report
from lvad_ops.scans.records import Scan
from lvad_ops.settings import GateSettings
from lvad_ops.storage.run_settings import settings_for
from lvad_ops.storage.store import Store

if TYPE_CHECKING:
    from airflow.sdk import Context


class InspectImagesOperator(SourceOperator):
    """Score a scan's images with the live model of its name, or skip if there is none.

    It returns `step`, the path of the `results`, the model's `version`, any `warnings`, and the
    counts.

    .. seealso:: `docs/airflow.md#operators`

    :param scan: The output of a `ScanImagesOperator` with `pipeline="inspect"`. (templated)
    :param source_conn_id: The connection with which the images are read. Without one, the file
        system finds its own credentials. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     scan = operators.ScanImagesOperator(
    ...         task_id="scan", source="/data/incoming", name="parts", pipeline="inspect"
    ...     )
    ...     inspect = operators.InspectImagesOperator(task_id="inspect", scan=scan.output)
    >>> inspect.upstream_task_ids
    {'scan'}
    """

    template_fields: Sequence[str] = (*SourceOperator.template_fields, "scan")

    def __init__(self, *, scan: Upstream, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scan = scan

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.inspection.inspect import inspect

        scan = store.step(location_of(self.scan), Scan)
        settings = settings_for(store, scan.run_location, None, InspectSettings, self.task_id)
        step = inspect(store, scan, self.open_source(scan.source), settings.device)
        return output(step, **step.facts(store.folder))


class InspectionReportOperator(AuditReportOperator):
    """Write an inspection's HTML report, with heatmaps.

    It returns `step`, and the path of the `report`.

    .. seealso:: `docs/airflow.md#operators`

    :param results: The output of `InspectImagesOperator`. (templated)
    :param settings: The gate's limits. Defaults to the settings that the run's earlier operators
        were given.
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     scan = operators.ScanImagesOperator(
    ...         task_id="scan", source="/data/incoming", name="parts", pipeline="inspect"
    ...     )
    ...     inspect = operators.InspectImagesOperator(task_id="inspect", scan=scan.output)
    ...     report = operators.InspectionReportOperator(task_id="report", results=inspect.output)
    >>> report.upstream_task_ids
    {'inspect'}
    """

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.inspection.report import report

        inspection = store.step(location_of(self.results), Inspection)
        limits = settings_for(
            store, inspection.run_location, self.settings, GateSettings, self.task_id
        )
        step = report(store, inspection, limits)
        return output(step, report=store.folder.locate(step.page))


class InspectionGateOperator(AuditGateOperator):
    """Fail if an inspection exceeds a limit.

    A failed gate is not retried. Otherwise it returns `step` and the keys of `lvad-ops inspect
    --json`, and puts them on the events of its `outlets`.

    .. seealso:: `docs/airflow.md#operators`

    :param report: The output of `InspectionReportOperator`. (templated)
    :param settings: The gate's limits. Defaults to the settings that the run's earlier operators
        were given.
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     scan = operators.ScanImagesOperator(
    ...         task_id="scan", source="/data/incoming", name="parts", pipeline="inspect"
    ...     )
    ...     inspect = operators.InspectImagesOperator(task_id="inspect", scan=scan.output)
    ...     report = operators.InspectionReportOperator(task_id="report", results=inspect.output)
    ...     gate = operators.InspectionGateOperator(task_id="gate", report=report.output)
    >>> gate.upstream_task_ids
    {'report'}
    """

    def judge(self, store: Store, report: Report, limits: GateSettings) -> Judged:
        from lvad_ops.defects.inspection.gate import gate
        from lvad_ops.defects.inspection.result import InspectionResult

        verdict = gate(store, report, limits, self.task_id)
        return verdict, InspectionResult(store, verdict).to_dict(), {}
