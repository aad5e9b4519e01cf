"""The operator that keeps a store bounded."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

from lvad_ops.operators.base import Output, StageOperator, origin_of
from lvad_ops.operators.connections import configured
from lvad_ops.settings import RetentionSettings
from lvad_ops.storage.store import Store

if TYPE_CHECKING:
    from airflow.sdk import Context


class PruneStoreOperator(StageOperator):
    """Prune the whole store, unless that has been done today or another task is doing it.

    A store may serve many teams' DAGs, so the settings are Airflow's, under `[lvad_ops]`. It
    returns the `files` and `bytes` that it deleted, `whole_runs` and `problems`.

    .. seealso:: `docs/airflow.md#operators`

    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     prune = operators.PruneStoreOperator(task_id="prune")
    >>> prune.task_id
    'prune'
    """

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.retention.prune import prune_daily

        origin = origin_of(context)
        task = f"{origin.dag_id} {origin.run_id} {self.task_id}"
        return asdict(prune_daily(store, configured(RetentionSettings), task))
