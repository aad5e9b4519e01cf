"""The Airflow plugin. Every Airflow process imports it, so it must stay light."""

from typing import Any, ClassVar

from airflow.plugins_manager import AirflowPlugin


async def _pages(scope: Any, receive: Any, send: Any) -> None:
    """Only the API server ever calls this, and so only it pays for the import."""
    from lvad_ops.web.app import app

    await app(scope, receive, send)


class LvadOpsPlugin(AirflowPlugin):
    name = "lvad_ops"
    fastapi_apps: ClassVar[list[Any]] = [  # type: ignore[misc]
        {"name": "lvad-ops", "app": _pages, "url_prefix": "/lvad-ops"}
    ]
    # A leading slash would lose the prefix of Airflow's `base_url`.
    external_views: ClassVar[list[Any]] = [  # type: ignore[misc]
        {
            "name": "lvad-ops",
            "destination": "nav",
            "href": "lvad-ops/",
            "url_route": "lvad-ops",
            "nav_top_level": True,
        },
        {
            "name": "Images",
            "destination": "dag_run",
            "href": "lvad-ops/dag-run?dag_id={DAG_ID}&run_id={RUN_ID}",
            "url_route": "lvad-ops-run",
        },
    ]
