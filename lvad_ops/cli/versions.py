"""The commands for a model's versions: `versions`, `rollback`, `threshold` and `export-model`."""

import getpass
from pathlib import Path
from typing import Annotated

import typer

import lvad_ops
from lvad_ops.cli import options, terminal
from lvad_ops.defects import wording
from lvad_ops.defects.versions import choose_model
from lvad_ops.home import DEFAULT_HOME, open_store


def versions(
    name: options.ModelNameOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """List a model's versions."""
    with terminal.failures_explained(as_json):
        models = choose_model(open_store(store, home), name, need_live=False)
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
            f"{f'weights of {version.weights_of}, ' if version.weights_of else ''}"
            f"threshold {version.calibration.threshold:.3g}, "
            f"{wording.accuracy(version.metrics)}"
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
        models = choose_model(open_store(store, home), name, need_live=False)
        change = models.roll_back(getpass.getuser(), to)
    if as_json:
        terminal.say_json({"name": models.name, "live_version": change.version})
    else:
        terminal.say(
            f"{models.name} {change.version} is now live. Inspect again to update results."
        )


def threshold(
    false_alarm_rate: Annotated[
        float | None, typer.Option(help="The share of good parts that may be flagged.")
    ] = None,
    recall: Annotated[
        float | None, typer.Option(help="The share of the marked and held-out defects to flag.")
    ] = None,
    value: Annotated[float | None, typer.Option(help="The threshold itself.")] = None,
    name: options.ModelNameOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Give the live model another threshold, as a new version. Nothing is trained or scored."""
    if [false_alarm_rate, recall, value].count(None) != 2:
        raise typer.BadParameter("Give exactly one of --false-alarm-rate, --recall and --value.")
    with terminal.failures_explained(as_json):
        name = choose_model(open_store(store, home), name).name
        version = lvad_ops.set_threshold(
            name,
            false_alarm_rate=false_alarm_rate,
            recall=recall,
            value=value,
            home=home,
            store=store,
        )
    calibration, asked = version.calibration, version.settings.false_alarm_rate
    if as_json:
        terminal.say_json(
            {
                "name": name,
                "version": version.version,
                "live_version": version.version,
                "threshold": calibration.threshold,
                "promised_rate": calibration.promised_rate,
                "metrics": version.metrics.model_dump(),
            }
        )
        return
    terminal.say(
        f"{name} {version.version} is live.\n"
        f"  Threshold: {wording.promise(calibration, None)}.\n"
        f"  On images that it has not learnt from: {wording.accuracy(version.metrics)}.\n"
        + (
            "  Those defects also chose the threshold, so expect a lower recall.\n"
            if recall
            else ""
        )
        + "Inspect again to update results. A retraining sets its own threshold, by its "
        f"--false-alarm-rate, which was {asked:g} last time."
    )


def export_model(
    file: Annotated[Path, typer.Argument(help="The ONNX file to write.", dir_okay=False)],
    version: Annotated[
        str | None, typer.Option(help="Any version, such as v3.", show_default="the live one")
    ] = None,
    name: options.ModelNameOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Write a model as one ONNX file, with its preprocessing, memory and threshold inside."""
    with terminal.working(as_json):
        opened = open_store(store, home)
        models = choose_model(opened, name, need_live=version is None)
        chosen = models.version(version) if version else models.live()
        assert chosen is not None
        detector = lvad_ops.DefectDetector.from_bytes(opened.read(chosen.model))
        detector.export(file)
    file = file.expanduser().absolute()
    size = file.stat().st_size
    if as_json:
        facts = {"name": models.name, "version": chosen.version, "file": str(file), "bytes": size}
        terminal.say_json({**facts, "threshold": detector.threshold})
    else:
        terminal.say(f"Wrote {models.name} {chosen.version} to {file} ({size / 1e6:.0f} MB).")
