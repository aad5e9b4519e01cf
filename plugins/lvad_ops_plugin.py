"""Registers lvad-ops where `lvad_ops/` is mounted beside this file instead of being installed."""

from importlib.metadata import entry_points

# Airflow reports a permanent import error for a plugin that it finds twice.
if not entry_points(group="airflow.plugins", name="lvad_ops"):
    from lvad_ops.plugin import LvadOpsPlugin as LvadOpsPlugin
