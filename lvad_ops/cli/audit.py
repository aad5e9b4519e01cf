"""`lvad-ops audit`."""

from typing import Annotated

import typer

import lvad_ops
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.cli import options, terminal
from lvad_ops.home import DEFAULT_HOME

_DEFAULTS = AuditSettings()


def audit(
    source: Annotated[
        str, typer.Argument(help="A folder, a manifest, an archive, or a COCO or YOLO file.")
    ],
    name: options.NameOption = None,
    threshold: Annotated[
        float | None,
        typer.Option(help="Flag images that score above this.", show_default="the preset's"),
    ] = None,
    max_flagged_share: options.MaxFlaggedOption = None,
    max_unreadable_share: options.MaxUnreadableOption = None,
    max_share: Annotated[
        list[str] | None,
        typer.Option(metavar="ISSUE=SHARE", help="Exit with 3 if more have it, as in leak=0."),
    ] = None,
    max_drift: Annotated[
        float, typer.Option(help="Exit with 3 if more of the new images are unlike the known.")
    ] = _DEFAULTS.max_drift,
    max_lost_share: Annotated[
        float, typer.Option(help="Exit with 3 if more accepted images are gone and not replaced.")
    ] = _DEFAULTS.max_lost_share,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="ISSUE", help="Do not raise this issue.")
    ] = None,
    check: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CHECK[.SETTING=VALUE]",
            help="Add a check of your own by its import path, or change a check's setting, as in "
            "quality.dark=0.5.",
        ),
    ] = None,
    preset: Annotated[
        str | None, typer.Option(help="fast, balanced or accurate.", show_default="balanced")
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(help="A timm model's name.", show_default=_DEFAULTS.backbone)
    ] = None,
    weights: options.WeightsOption = None,
    image_size: Annotated[
        int | None, typer.Option(help="The backbone's input side.", show_default="suits the images")
    ] = None,
    precision: Annotated[
        str, typer.Option(help="auto, float32, bfloat16 or int8.")
    ] = _DEFAULTS.precision,
    method: Annotated[str, typer.Option(help="neighbourhood or paper.")] = _DEFAULTS.method,
    bit_depth: options.BitDepthOption = None,
    device: options.DeviceOption = None,
    layout: options.LayoutOption = None,
    exclude: options.ExcludeOption = None,
    path_column: options.PathColumnOption = None,
    label_column: options.LabelColumnOption = None,
    split_column: options.SplitColumnOption = None,
    image_folder: options.ImageFolderOption = None,
    keep_masks: options.KeepMasksOption = None,
    keep_spellings: options.KeepSpellingsOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Find outliers, wrong labels, duplicates, bad pictures and drift in a data set."""
    settings = options.settings_among(locals(), AuditSettings)
    settings["max_issue_shares"] = dict(limit.partition("=")[::2] for limit in max_share or [])
    settings["checks"] = _check_options(check or [])
    with terminal.usage_checked():
        options.check_names(name, source)
        chosen = AuditSettings.model_validate(settings)
    with terminal.working(as_json):
        result = lvad_ops.audit(source, name=name, settings=chosen, home=home)
    terminal.conclude(result, as_json)


def _check_options(typed: list[str]) -> dict[str, dict[str, str]]:
    checks: dict[str, dict[str, str]] = {}
    for text in typed:
        path, has_value, value = text.partition("=")
        name, _, setting = path.rpartition(".") if has_value else (path, "", "")
        checks.setdefault(name or path, {}).update({setting: value} if has_value else {})
    return checks
