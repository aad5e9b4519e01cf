"""Records why a run stopped, so that the pages can say why it has no results."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from lvad_ops.errors import LvadOpsError, NothingToDo
from lvad_ops.storage.folder import printable
from lvad_ops.storage.names import dag_id_for
from lvad_ops.storage.records import Origin, Pipeline, Run, Stop
from lvad_ops.storage.store import Store, new_attempt


def record_stop(store: Store, runs: Iterable[Run], task: str | None, error: BaseException) -> None:
    """Record `error` as a `Stop` in each of `runs`, unless the store cannot be written to."""
    if isinstance(error, LvadOpsError):
        reason = str(error)
    elif isinstance(error, KeyboardInterrupt | SystemExit):
        reason = "It was interrupted."
    else:
        # Other libraries' messages may hold secrets, which only Airflow's log masks.
        reason = type(error).__name__
    with suppress(LvadOpsError, OSError):
        for run in runs:
            stop = Stop(
                location=store.new_step(run.location, Stop),
                task=task,
                reason=printable(reason),
                skipped=isinstance(error, NothingToDo),
            )
            store.commit(stop)


@contextmanager
def run_in_process(store: Store, name: str, pipeline: Pipeline) -> Iterator[Origin]:
    """Yield the origin for a run outside Airflow, and record why if the block does not finish."""
    run_id = f"python__{new_attempt()}"
    origin = Origin(dag_id=dag_id_for(pipeline, name), run_id=run_id, in_airflow=False)
    try:
        yield origin
    except BaseException as error:
        record_stop(store, store.runs(name, pipeline, origin), None, error)
        raise
