"""Describes the package to Airflow's providers manager."""

from typing import Any

from lvad_ops.settings import RetentionSettings


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "lvad-ops",
        "name": "lvad-ops",
        "description": "Image data set audits and defect detection.",
        "operators": [{"integration-name": "lvad-ops", "python-modules": ["lvad_ops.operators"]}],
        "triggers": [
            {"integration-name": "lvad-ops", "python-modules": ["lvad_ops.operators.triggers"]}
        ],
        "config": {
            "lvad_ops": {
                "description": "Defaults for lvad-ops DAGs.",
                "options": {
                    "store": _option(
                        "Folder or URL for features, models and results. Every worker must reach "
                        "it. If empty, the folder `lvad-ops` in the Airflow home.",
                        example="s3://bucket/lvad-ops",
                    ),
                    "store_conn_id": _option("Connection for the store.", example="aws_default"),
                    "keep_whole_runs": _option(
                        "The newest audits of each name that keep their galleries and "
                        f"working files. If empty, {RetentionSettings().keep_whole_runs}.",
                        example="30",
                    ),
                    "delete_runs_after_days": _option(
                        "Delete the results and reports of runs this old, unless a live model or "
                        "the next audit needs them. Summaries stay. If empty, never.",
                        example="90",
                    ),
                    "max_cores": _option(
                        "Cores for all of one machine's tasks together. If empty, those that its "
                        "container may use.",
                        example="4",
                    ),
                },
            }
        },
    }


def _option(description: str, example: str) -> dict[str, Any]:
    return {
        "description": description,
        "type": "string",
        "example": example,
        "default": "",
        "version_added": None,
    }
