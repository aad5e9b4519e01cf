"""Airflow operators. Each calls one stage, and passes on its location in the store."""

from lvad_ops.operators.audit import (
    AuditGateOperator,
    AuditReportOperator,
    FitLVADOperator,
    ScoreLVADOperator,
)
from lvad_ops.operators.images import (
    ExtractFeaturesOperator,
    PlanShardsOperator,
    ScanImagesOperator,
)

__all__ = [
    "AuditGateOperator",
    "AuditReportOperator",
    "ExtractFeaturesOperator",
    "FitLVADOperator",
    "PlanShardsOperator",
    "ScanImagesOperator",
    "ScoreLVADOperator",
]
