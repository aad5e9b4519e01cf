"""The assets that connect the pipelines to each other and to users' DAGs."""

from __future__ import annotations

from airflow.sdk import Asset, AssetWatcher

from lvad_ops.errors import InputError
from lvad_ops.operators.base import is_fixed
from lvad_ops.operators.triggers import FolderChangedTrigger, LiveModelChangedTrigger
from lvad_ops.settings import SourceSettings
from lvad_ops.storage.folder import Location, to_url
from lvad_ops.storage.names import check_name, default_name

DEFAULT_POLL_SECONDS = 60


def audited_asset(name: str) -> Asset:
    """Return the asset that is updated when an audit of a data set passes its gate.

    Each event's `extra` has the keys of `lvad-ops audit --json`, and `step`. Only a task in Airflow
    updates it.

    :param name: The data set's name.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import audited_asset
    >>> dag = DAG("downstream", schedule=audited_asset("photos"))
    >>> audited_asset("photos").name
    'lvad-ops/photos/audited'
    """
    return Asset(f"lvad-ops/{check_name(name)}/audited", group="lvad-ops")


def model_asset(
    name: str, *, store: Location | None = None, store_conn_id: str | None = None
) -> Asset:
    """Return the asset that is updated when another version of a model goes live.

    After a task's promotion, the event's `extra` has the `version`, its metrics, and `step`.
    Airflow's triggerer notices every other change, such as a rollback or a new threshold, within a
    minute. Airflow puts the facts of those events under `extra["payload"]`.

    :param name: The name of the model.
    :param store: The folder or URL of the store, if it is not `[lvad_ops] store`. Give the same
        wherever the asset is named. A templated or relative one cannot be watched.
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import model_asset
    >>> dag = DAG("downstream", schedule=model_asset("parts"))
    >>> model_asset("parts").name
    'lvad-ops/parts/model'
    """
    asset, watchers = f"lvad-ops/{check_name(name)}/model", []
    if store is None or is_fixed(store):
        url = None if store is None else to_url(store)
        trigger = LiveModelChangedTrigger(name, url, store_conn_id, DEFAULT_POLL_SECONDS)
        watchers = [AssetWatcher(name=asset, trigger=trigger)]
    return Asset(asset, group="lvad-ops", watchers=watchers)


def inspected_asset(name: str) -> Asset:
    """Return the asset that is updated when an inspection passes its gate.

    Each event's `extra` has the keys of `lvad-ops inspect --json`, and `step`. Only a task in
    Airflow updates it.

    :param name: The name of the model.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import inspected_asset
    >>> dag = DAG("downstream", schedule=inspected_asset("parts"))
    >>> inspected_asset("parts").name
    'lvad-ops/parts/inspected'
    """
    return Asset(f"lvad-ops/{check_name(name)}/inspected", group="lvad-ops")


def files_asset(
    source: Location,
    *,
    conn_id: str | None = None,
    poll_seconds: float = DEFAULT_POLL_SECONDS,
    settings: SourceSettings | None = None,
) -> Asset:
    """Return an asset that is updated when a source's images, archives or label files change.

    Airflow's triggerer lists the source, so it must be running and able to reach it.

    :param source: A folder, manifest or archive, as an absolute path or a URL, and not a template.
    :param conn_id: The connection with which it is listed.
    :param poll_seconds: How long to wait between two listings. Defaults to 60.
    :param settings: An `AuditSettings` or `InspectSettings`, for what it excludes and the columns
        that it names.

    >>> from lvad_ops import audit_dag, files_asset
    >>> new_files = files_asset("/data/good", poll_seconds=300)
    >>> audit_dag("/data/good", name="parts", schedule=new_files).dag_id
    'lvad_audit_parts'
    """
    if not is_fixed(source):
        raise InputError("A templated or relative source cannot be watched: give a `schedule`.")
    name = f"lvad-ops/files/{default_name(source)}"
    reading = settings and settings.model_dump(
        mode="json", include=set(SourceSettings.model_fields), exclude_defaults=True
    )
    trigger = FolderChangedTrigger(name, to_url(source), conn_id, poll_seconds, reading or None)
    return Asset(name, group="lvad-ops", watchers=[AssetWatcher(name=name, trigger=trigger)])
