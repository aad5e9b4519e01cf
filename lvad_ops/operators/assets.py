"""The assets that connect the pipelines to each other and to users' DAGs."""

from __future__ import annotations

from airflow.sdk import Asset, AssetWatcher

from lvad_ops.errors import InputError
from lvad_ops.operators.base import is_fixed
from lvad_ops.operators.triggers import FolderChangedTrigger
from lvad_ops.storage.folder import Location, to_url
from lvad_ops.storage.names import check_name, default_name

DEFAULT_POLL_SECONDS = 60


def audited_asset(name: str) -> Asset:
    """Updated each time that an audit of the data set `name` passes its gate."""
    return Asset(f"lvad-ops/{check_name(name)}/audited", group="lvad-ops")


def model_asset(name: str) -> Asset:
    """Updated each time that a model of `name` is promoted."""
    return Asset(f"lvad-ops/{check_name(name)}/model", group="lvad-ops")


def inspected_asset(name: str) -> Asset:
    """Updated each time that an inspection by the model of `name` passes its gate."""
    return Asset(f"lvad-ops/{check_name(name)}/inspected", group="lvad-ops")


def files_asset(
    source: Location, *, conn_id: str | None = None, poll_seconds: float = DEFAULT_POLL_SECONDS
) -> Asset:
    """Updated when images are added to `source`, changed or removed. Needs a triggerer."""
    if not is_fixed(source):
        raise InputError("A templated or relative source cannot be watched: give a `schedule`.")
    name = f"lvad-ops/files/{default_name(source)}"
    trigger = FolderChangedTrigger(name, to_url(source), conn_id, poll_seconds)
    return Asset(name, group="lvad-ops", watchers=[AssetWatcher(name=name, trigger=trigger)])
