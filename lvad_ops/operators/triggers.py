"""Watches a folder, or which model is live, from Airflow's triggerer."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, ClassVar

from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from lvad_ops.defects.versions import Models
from lvad_ops.errors import LvadOpsError
from lvad_ops.operators.connections import open_folder, open_store
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.layouts import may_hold_data
from lvad_ops.sources.listing import NOT_AN_IMAGE_FILE
from lvad_ops.sources.source import open_source


class _ProcessState:
    """Stands in for the state store, which Airflow 3.2 lacks. A restart repeats the last event."""

    _values: ClassVar[dict[tuple[str, str], str]] = {}

    def __init__(self, asset: str) -> None:
        self._asset = asset

    def get(self, key: str) -> str | None:
        return self._values.get((self._asset, key))

    def set(self, key: str, value: str) -> None:
        self._values[self._asset, key] = value


class FolderChangedTrigger(BaseEventTrigger):
    """Fires when a source's images, archives or label files have changed. It only lists them.

    :param asset: The asset's name. It only keeps triggers apart, as Airflow merges equal ones.
    :param source: The URL of a folder, a manifest or an archive.
    :param conn_id: The connection with which it is listed, if any.
    :param poll_seconds: How long to wait between two listings.
    :param settings: The `SourceSettings` that differ from the defaults, if any do.
    """

    def __init__(
        self,
        asset: str,
        source: str,
        conn_id: str | None,
        poll_seconds: float,
        settings: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.asset = asset
        self.source = source
        self.conn_id = conn_id
        self.poll_seconds = poll_seconds
        self.settings = settings

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {
            key: getattr(self, key)
            for key in ("asset", "source", "conn_id", "poll_seconds", "settings")
        }
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        state = getattr(self, "asset_state_store", None) or _ProcessState(self.asset)
        while True:
            digest = await asyncio.to_thread(self._digest)
            if digest is not None and digest != await asyncio.to_thread(state.get, "digest"):
                # In this order, a crash repeats an event instead of losing it.
                yield TriggerEvent({"digest": digest})
                await asyncio.to_thread(state.set, "digest", digest)
            await asyncio.sleep(self.poll_seconds)

    def _digest(self) -> str | None:
        """A sum, so that the listing's order does not matter. None while there is no image."""
        total = 0
        try:
            opener = partial(open_folder, conn_id=self.conn_id)
            settings = SourceSettings(**self.settings or {})
            for found in open_source(opener(self.source), settings, opener).files:
                if found.status == "ok" or (
                    found.reason == NOT_AN_IMAGE_FILE and may_hold_data(found.path)
                ):
                    entry = ascii(
                        (found.path, found.fingerprint, found.label, found.split)
                    ).encode()
                    total += int.from_bytes(hashlib.sha256(entry).digest()[:16])
        except (LvadOpsError, OSError) as error:
            self.log.warning("Cannot list %s: %s", self.source, error)
            return None
        return f"{total:x}" if total else None


class LiveModelChangedTrigger(BaseEventTrigger):
    """Fires when a version has gone live without a task that updates the model's asset.

    :param name: The name of the model.
    :param store: The URL of the store, or None for `[lvad_ops] store`.
    :param conn_id: The store's connection, if any.
    :param poll_seconds: How long to wait between two looks.
    """

    def __init__(
        self, name: str, store: str | None, conn_id: str | None, poll_seconds: float
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.name = name
        self.store = store
        self.conn_id = conn_id
        self.poll_seconds = poll_seconds

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {
            key: getattr(self, key) for key in ("name", "store", "conn_id", "poll_seconds")
        }
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        state = getattr(self, "asset_state_store", None) or _ProcessState(f"model {self.name}")
        while True:
            facts = await asyncio.to_thread(self._unannounced_change)
            if facts and str(facts["change"]) != await asyncio.to_thread(state.get, "change"):
                yield TriggerEvent(facts)
                await asyncio.to_thread(state.set, "change", str(facts["change"]))
            await asyncio.sleep(self.poll_seconds)

    def _unannounced_change(self) -> dict[str, Any] | None:
        try:
            models = Models(open_store(self.store, self.conn_id), self.name)
            change = models.live_change()
            if change is None or change.announced:
                return None
            metrics = models.version(change.version).metrics.model_dump()
        except (LvadOpsError, OSError) as error:
            self.log.warning("Cannot read which version of %s is live: %s", self.name, error)
            return None
        return {
            "version": change.version,
            "reason": change.reason,
            "change": change.number,
            **metrics,
        }
