"""`lvad-ops versions` and `lvad-ops rollback`."""

import getpass
from typing import Annotated

import typer

from lvad_ops.cli import options, terminal
from lvad_ops.defects import wording
from lvad_ops.defects.versions import choose_model
from lvad_ops.home import DEFAULT_HOME


def versions(
    name: options.ModelNameOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """List a model's versions."""
    with terminal.failures_explained(as_json):
        models = choose_model(options.open_store(store, home), name, need_live=False)
        known, been_live = models.versions(), [change.version for change in models.changes()]
    live = been_live[-1] if been_live else None
    if as_json:
        listed = [version.model_dump(mode="json") for version in known]
        terminal.say_json({"name": models.name, "live_version": live, "versions": listed})
        return
    terminal.say(f"Versions of {models.name}")
    for version in known:
        state = "was live" if version.version in been_live else "never live"
        terminal.say(
            f"  {version.version:<5}{'LIVE' if version.version == live else state:<12}"
            f"{version.created:%Y-%m-%d %H:%M} UTC  {version.images['train']:,} images  "
            f"{wording.metrics(version.metrics)}"
        )


def rollback(
    to: Annotated[
        str | None,
        typer.Option(
            help="Any version, such as v3.", show_default="the one that the live model replaced"
        ),
    ] = None,
    name: options.ModelNameOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Make an earlier version the live model."""
    with terminal.failures_explained(as_json):
        models = choose_model(options.open_store(store, home), name, need_live=False)
        change = models.roll_back(getpass.getuser(), to)
    if as_json:
        terminal.say_json({"name": models.name, "live_version": change.version})
    else:
        terminal.say(
            f"{models.name} {change.version} is now live. Inspect again to update results."
        )
