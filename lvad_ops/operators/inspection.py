"""Operators that look for defects with the live model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from lvad_ops.defects.inspection.records import Inspection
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
    """Scores a scan with the live model of its name. Skips while there is none.

    :param scan: the output of `ScanImagesOperator`, with `pipeline="inspect"`.
    """

    template_fields: Sequence[str] = (*SourceOperator.template_fields, "scan")

    def __init__(self, *, scan: Upstream, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scan = scan

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.inspection.inspect import inspect

        scan = store.step(location_of(self.scan), Scan)
        step = inspect(store, scan, self.open_source(scan.source))
        return output(step, **step.facts(store.folder))


class InspectionReportOperator(AuditReportOperator):
    """Writes the HTML report with heatmaps. `results` is the output of `InspectImagesOperator`."""

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.inspection.report import report

        inspection = store.step(location_of(self.results), Inspection)
        limits = settings_for(store, inspection.run_location, self.settings, GateSettings)
        step = report(store, inspection, limits)
        return output(step, report=store.folder.locate(step.page))


class InspectionGateOperator(AuditGateOperator):
    """The audit's gate, for the output of `InspectionReportOperator`."""

    def judge(self, store: Store, report: Report, limits: GateSettings) -> Judged:
        from lvad_ops.defects.inspection.gate import gate
        from lvad_ops.defects.inspection.result import InspectionResult

        verdict = gate(store, report, limits, self.task_id)
        return verdict, InspectionResult(store, verdict).to_dict(), {}
