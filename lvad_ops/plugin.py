"""The Airflow plugin. Every Airflow process imports it, so it must stay light."""

from airflow.plugins_manager import AirflowPlugin


class LvadOpsPlugin(AirflowPlugin):
    name = "lvad_ops"
