"""Image data set audits and defect detection for Apache Airflow 3.

Every Airflow process imports this package, so its exports load only when they are used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lvad_ops.detectors.detector import DefectDetector as DefectDetector
    from lvad_ops.factories import audit_dag as audit_dag
    from lvad_ops.factories import inspect_dag as inspect_dag
    from lvad_ops.factories import retrain_dag as retrain_dag
    from lvad_ops.methods.lvad import LVAD as LVAD
    from lvad_ops.operators.assets import audited_asset as audited_asset
    from lvad_ops.operators.assets import files_asset as files_asset
    from lvad_ops.operators.assets import inspected_asset as inspected_asset
    from lvad_ops.operators.assets import model_asset as model_asset
    from lvad_ops.settings import AuditSettings as AuditSettings
    from lvad_ops.settings import InspectSettings as InspectSettings
    from lvad_ops.settings import Placement as Placement
    from lvad_ops.settings import RetrainSettings as RetrainSettings

_EXPORTS = {
    "LVAD": "lvad_ops.methods.lvad",
    "DefectDetector": "lvad_ops.detectors.detector",
    "AuditSettings": "lvad_ops.settings",
    "InspectSettings": "lvad_ops.settings",
    "Placement": "lvad_ops.settings",
    "RetrainSettings": "lvad_ops.settings",
    "audit_dag": "lvad_ops.factories",
    "inspect_dag": "lvad_ops.factories",
    "retrain_dag": "lvad_ops.factories",
    "audited_asset": "lvad_ops.operators.assets",
    "files_asset": "lvad_ops.operators.assets",
    "inspected_asset": "lvad_ops.operators.assets",
    "model_asset": "lvad_ops.operators.assets",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name]), name)
