"""Makes a DAG of each saved job, for the Airflow of `lvad-ops up` and `lvad-ops demo`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from airflow.sdk import DAG, literal

from lvad_ops.errors import LvadOpsError
from lvad_ops.factories import audit_dag, inspect_dag, retrain_dag
from lvad_ops.jobs import Job, load_job

log = logging.getLogger(__name__)


def dags_beside(dag_file: str) -> dict[str, DAG]:
    """The DAGs of the jobs in that file's folder, by their ids."""
    dags = []
    for file in sorted(Path(dag_file).parent.glob("*.json")):
        try:
            dags.append(_dag_of(load_job(file)))
        except (LvadOpsError, ValueError, KeyError) as error:
            # One damaged job must not take the other names' DAGs away.
            log.error("%s has no DAG: %s", file, error)
    return {dag.dag_id: dag for dag in dags}


def _dag_of(job: Job) -> DAG:
    """Audits and inspections run when they are triggered, and an audit wakes its retraining."""
    common: dict[str, Any] = {
        "name": job.name,
        "settings": job.settings,
        "is_paused_upon_creation": False,
        # Someone is waiting, and reads are already retried inside each task.
        "default_args": {"retries": 0},
    }
    if job.pipeline == "retrain":
        return retrain_dag(
            validation=job.validation and _verbatim(job.validation),
            defects=job.defects and _verbatim(job.defects),
            **common,
        )
    factory = audit_dag if job.pipeline == "audit" else inspect_dag
    return factory(_verbatim(job.source), schedule=None, **common)


def _verbatim(url: str) -> Any:
    """What was typed at a command line is no Jinja template."""
    return literal(url)
