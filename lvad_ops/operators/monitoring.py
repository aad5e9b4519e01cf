"""What operators tell the rest of Airflow: a link to the run's tab, and metrics."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from airflow.sdk import BaseOperatorLink
from airflow.sdk.observability import stats

from lvad_ops.storage.records import Run

RUN_TAB = "lvad-ops-run"


class ImagesLink(BaseOperatorLink):
    name = "Images"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        # A leading slash would lose the prefix of Airflow's `base_url`.
        return f"dags/{ti_key.dag_id}/runs/{quote(ti_key.run_id, safe='')}/plugin/{RUN_TAB}"


def send_gauges(run: Run, values: Mapping[str, float | None]) -> None:
    """The data set is in the metric's name, as plain StatsD has no tags."""
    # Airflow 3.2 has the function only on the class.
    gauge = getattr(stats, "gauge", None) or stats.Stats.gauge
    for metric, value in values.items():
        if value is not None:
            gauge(f"lvad_ops.{run.pipeline}.{run.name.replace('.', '_')}.{metric}", value)
