"""Airflow operators. Each calls one step, and passes on its location in the store."""

from lvad_ops.operators.audit import (
    AuditGateOperator,
    AuditReportOperator,
    CheckImagesOperator,
    FitLVADOperator,
    ScoreLVADOperator,
)
from lvad_ops.operators.images import (
    ExtractFeaturesOperator,
    PlanShardsOperator,
    ScanImagesOperator,
)
from lvad_ops.operators.inspection import (
    InspectImagesOperator,
    InspectionGateOperator,
    InspectionReportOperator,
)
from lvad_ops.operators.retention import PruneStoreOperator
from lvad_ops.operators.retrain import (
    CutPasteOperator,
    EvaluateModelOperator,
    PromoteModelOperator,
    SelectImagesOperator,
    TrainClassifierOperator,
)

__all__ = [
    "AuditGateOperator",
    "AuditReportOperator",
    "CheckImagesOperator",
    "CutPasteOperator",
    "EvaluateModelOperator",
    "ExtractFeaturesOperator",
    "FitLVADOperator",
    "InspectImagesOperator",
    "InspectionGateOperator",
    "InspectionReportOperator",
    "PlanShardsOperator",
    "PromoteModelOperator",
    "PruneStoreOperator",
    "ScanImagesOperator",
    "ScoreLVADOperator",
    "SelectImagesOperator",
    "TrainClassifierOperator",
]
