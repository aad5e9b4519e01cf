"""`lvad-ops prune`."""

from dataclasses import asdict
from typing import Annotated

import typer
from rich.filesize import decimal

from lvad_ops.cli import options, terminal
from lvad_ops.settings import RetentionSettings

_DEFAULTS = RetentionSettings()


def prune(
    keep_whole_runs: Annotated[
        int, typer.Option(help="The newest runs of each name that keep their galleries.")
    ] = _DEFAULTS.keep_whole_runs,
    delete_runs_after_days: Annotated[
        int | None,
        typer.Option(help="Delete the results of other runs this old.", show_default="never"),
    ] = None,
    store: options.StoreOption = None,
    home: options.HomeOption = options.DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Free space in the store. Audits and inspections do this once a day, with the defaults."""
    with terminal.usage_checked():
        settings = RetentionSettings(**options.settings_among(locals(), RetentionSettings))
    from lvad_ops.stages.retention.prune import prune as prune_store

    with terminal.failures_explained(as_json):
        deleted = prune_store(options.open_store(store, home), settings)
    if as_json:
        terminal.say_json(asdict(deleted))
    else:
        terminal.say(f"Deleted {deleted.files:,} files, {decimal(deleted.bytes)}.")
