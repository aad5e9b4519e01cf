"""Pages, from the templates of the HTML report and a few of their own."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse

from lvad_ops.audits import gate_wording, wording
from lvad_ops.defects import wording as model_wording
from lvad_ops.gates.records import Verdict
from lvad_ops.report import pages
from lvad_ops.storage.records import Run

_templates = pages.environment(
    "lvad_ops.web", wording=wording, gate_wording=gate_wording, model_wording=model_wording
)


class Links:
    """Built on where the app is mounted, so that they hold under a URL prefix."""

    def __init__(self, request: Request) -> None:
        self.root: str = request.scope["root_path"]

    def run(self, run: Run, **query: Any) -> str:
        is_set = {k: v for k, v in query.items() if v is not None and v is not False and v != ""}
        return f"{self.root}/{run.location}{'?' if is_set else ''}{urlencode(is_set)}"

    def trigger(self, run: Run) -> dict[str, Any] | None:
        """The `url` and `body` of the request that makes Airflow start this run's DAG again."""
        if not run.origin.in_airflow:
            return None
        return {"url": f"{self._dag(run)}/dagRuns", "body": {"logical_date": None}}

    def clear_gate(self, run: Run, verdict: Verdict) -> dict[str, Any] | None:
        """The `url` and `body` of the request that makes Airflow repeat a run's gate task."""
        if verdict.task is None or not run.origin.in_airflow:
            return None
        body = {
            "dag_run_id": run.origin.run_id,
            "task_ids": [verdict.task],
            "include_downstream": True,
            "only_failed": False,
            "dry_run": False,
        }
        return {"url": f"{self._dag(run)}/clearTaskInstances", "body": body}

    def _dag(self, run: Run) -> str:
        return f"{self.root.rpartition('/')[0]}/api/v2/dags/{quote(run.origin.dag_id, safe='')}"


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    text = _templates.get_template(template).render(links=Links(request), **values)
    return HTMLResponse(text.encode(errors="backslashreplace"), status)
