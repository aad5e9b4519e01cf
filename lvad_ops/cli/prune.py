"""`lvad-ops prune`."""

from dataclasses import asdict
from typing import Annotated

import typer
from rich.filesize import decimal

from lvad_ops.cli import options, terminal
from lvad_ops.home import DEFAULT_HOME, open_store
from lvad_ops.settings import RetentionSettings


def prune(
    keep_whole_runs: Annotated[
        int | None,
        typer.Option(
            help="The newest audits of each name that keep their galleries.",
            show_default="as the daily pruning does",
        ),
    ] = None,
    delete_runs_after_days: Annotated[
        int | None,
        typer.Option(
            help="Also delete the results of unneeded runs this old; at least 3.",
            show_default="never",
        ),
    ] = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Free space in the store. Audits and inspections also do this, once a day."""
    given = options.settings_among(locals(), RetentionSettings)
    with terminal.usage_checked():
        RetentionSettings(**given)
    from lvad_ops.retention import prune as pruning

    with terminal.failures_explained(as_json):
        opened = open_store(store, home)
        deleted = pruning.prune(opened, pruning.daily_settings(opened).model_copy(update=given))
    if as_json:
        terminal.say_json(asdict(deleted))
    else:
        terminal.say(f"Deleted {deleted.files:,} files, {decimal(deleted.bytes)}.")
        terminal.say(f"Runs kept whole, as recent or still needed: {deleted.whole_runs:,}.")
    if deleted.problems:
        raise typer.Exit(terminal.Status.ERROR)
