"""Turns Airflow's connections and configuration into folders and the store."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import TypeVar

from airflow.sdk import Connection, conf
from airflow.sdk.exceptions import AirflowNotFoundException
from airflow.sdk.io import get_fs
from fsspec import AbstractFileSystem
from pydantic import ValidationError

from lvad_ops.errors import InputError
from lvad_ops.settings import Settings
from lvad_ops.storage.folder import Folder, Location, to_url
from lvad_ops.storage.store import Store

S = TypeVar("S", bound=Settings)


def open_folder(location: Location, conn_id: str | None) -> Folder:
    """Without a connection, the file system finds its credentials in its own usual way."""
    url = to_url(location)
    if conn_id is None or url.startswith("file://"):
        return Folder.at(url)
    try:
        # Given an unknown id, Amazon's hook would go on with the machine's own credentials.
        version = hash(Connection.get(conn_id).as_json())
        storage = _file_system(url.partition("://")[0], conn_id, version)
        if getattr(storage, "anon", False) is True:
            # Amazon's provider goes anonymous while credentials are missing, if only for a moment.
            _file_system.cache_clear()
            storage.clear_instance_cache()
        return Folder.at(url, storage, conn_id)
    except AirflowNotFoundException:
        raise InputError(f"Cannot open {url}: Airflow has no connection {conn_id}.") from None
    except (ImportError, ValueError) as error:
        raise InputError(
            f"Cannot open {url}: {error}. Install Airflow's provider for it; for S3, lvad-ops[s3]."
        ) from error


def configured_store(conn_id: str | None = None) -> Store:
    """The one that `[lvad_ops]` names."""
    home = os.environ.get("AIRFLOW_HOME", "~/airflow")
    location = _option("store") or f"{home}/lvad-ops"
    return Store(open_folder(location, conn_id or _option("store_conn_id")))


def open_store(location: Location | None, conn_id: str | None) -> Store:
    """The store at `location`, or else the configured one."""
    return configured_store(conn_id) if location is None else Store(open_folder(location, conn_id))


def configured(settings: type[S]) -> S:
    """Settings that are options of `[lvad_ops]`."""
    try:
        return settings.model_validate({k: v for k in settings.model_fields if (v := _option(k))})
    except ValidationError as invalid:
        first = invalid.errors()[0]
        raise InputError(f"[lvad_ops] {first['loc'][0]}: {first['msg']}.") from None


def _option(name: str) -> str | None:
    return conf.get("lvad_ops", name, fallback=None) or None


@lru_cache(maxsize=32)
def _file_system(scheme: str, conn_id: str, _version: int) -> AbstractFileSystem:
    """The API server and the triggerer ask again and again, and fsspec never frees a client."""
    # Azure's provider knows its file system only by the other name.
    storage = get_fs("abfs" if scheme == "az" else scheme, conn_id)
    verify = Connection.get(conn_id).extra_dejson.get("verify")
    if verify is not None and hasattr(storage, "call_s3"):
        # Amazon's provider gives this to its hooks, but not to its file system.
        storage.client_kwargs = {**storage.client_kwargs, "verify": verify}
    return storage
