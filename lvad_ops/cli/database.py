"""Upkeep of the embedded Airflow's database. It needs the home's environment and command lock."""

from __future__ import annotations

import sys
from pathlib import Path

from lvad_ops.cli.home import Home


def prepare(home: Home) -> None:
    if home.is_migrated:
        _close_dead_runs()
    else:
        from airflow.utils.db import upgradedb

        upgradedb()
        home.migration_marker.touch()


def set_paused(dag_id: str, paused: bool) -> None:
    from airflow.models.dag import DagModel
    from airflow.utils.session import create_session

    with create_session() as session:
        if known := session.get(DagModel, dag_id):
            known.is_paused = paused


def _close_dead_runs() -> None:
    """A command that was killed leaves its run running, which blocks the DAG in the UI."""
    from airflow.models.dagrun import DagRun
    from airflow.utils.session import create_session
    from airflow.utils.state import DagRunState, State, TaskInstanceState
    from airflow.utils.types import DagRunTriggeredByType

    with create_session() as session:
        running = DagRun.find(state=DagRunState.RUNNING, session=session)
        dead = [run for run in running if run.triggered_by == DagRunTriggeredByType.TEST]
        dags = {run.dag_id for run in dead}
        for run in dead:
            run.set_state(DagRunState.FAILED)
            for task in run.get_task_instances(session=session):
                if task.state not in State.finished:
                    task.state = TaskInstanceState.FAILED
    for dag_id in dags:
        set_paused(dag_id, False)


if __name__ == "__main__":
    prepare(Home(Path(sys.argv[1])))
