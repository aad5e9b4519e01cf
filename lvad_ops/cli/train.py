"""`lvad-ops train`."""

from typing import Annotated

import typer

import lvad_ops
from lvad_ops.cli import options, terminal
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.home import DEFAULT_HOME
from lvad_ops.settings import SourceSettings

_DEFAULTS = RetrainSettings()


def train(
    good: Annotated[
        str, typer.Argument(help="A folder, manifest or archive with photos of good parts.")
    ],
    validation: Annotated[
        str | None, typer.Option(help="A folder of good/ and defects, for the gate to compare on.")
    ] = None,
    defects: Annotated[
        str | None, typer.Option(help="A folder of known defective images, to learn from.")
    ] = None,
    name: options.NameOption = None,
    label: Annotated[
        str | None,
        typer.Option(help="The good images' label.", show_default="good, or the only one"),
    ] = None,
    false_alarm_rate: Annotated[
        float, typer.Option(help="The share of good parts that may be flagged.")
    ] = _DEFAULTS.false_alarm_rate,
    tolerance: Annotated[
        float, typer.Option(help="How far its AUROC may fall below the best live model's so far.")
    ] = _DEFAULTS.tolerance,
    min_auroc: Annotated[
        float, typer.Option(help="The least AUROC with which a model goes live. Chance is 0.5.")
    ] = _DEFAULTS.min_auroc,
    preset: Annotated[
        str | None, typer.Option(help="fast: several times the speed, but weak on textures.")
    ] = None,
    detector: Annotated[
        str | None,
        typer.Option(help="ensemble, patch or classifier.", show_default=_DEFAULTS.detector),
    ] = None,
    cutpaste: Annotated[str, typer.Option(help="conditional or plain.")] = _DEFAULTS.cutpaste,
    samples: Annotated[
        int | None, typer.Option(help="Pseudo-defects to make.", show_default="the detector's own")
    ] = None,
    t1: Annotated[
        float | None, typer.Option(help="Least SSIM of a pair.", show_default="from the data")
    ] = None,
    t2: Annotated[
        float | None,
        typer.Option(help="SSIM that a paste must fall below.", show_default="from the data"),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Optimiser steps.", show_default="the detector's own")
    ] = None,
    image_size: Annotated[
        int | None,
        typer.Option(
            help="The side of a square of as many pixels as the detector sees.",
            show_default="the detector's own",
        ),
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(help="A timm CNN or ViT.", show_default="the detector's own")
    ] = None,
    weights: options.WeightsOption = None,
    seed: Annotated[int, typer.Option(help="Seeds pseudo-defects and training.")] = _DEFAULTS.seed,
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
    """Audit photos of good parts, train a defect detector, and put it live if it passes."""
    settings = options.settings_among(locals(), RetrainSettings)
    for_audit = options.settings_among(locals(), SourceSettings)
    with terminal.usage_checked():
        SourceSettings.model_validate(for_audit)
        options.check_names(name, good, validation, defects)
        for_audit |= {"device": device} if device else {}
        chosen = RetrainSettings.model_validate(settings)
    with terminal.working(as_json):
        result = lvad_ops.train(
            good,
            validation=validation,
            defects=defects,
            name=name,
            settings=chosen,
            audit_settings=for_audit,
            home=home,
        )
    terminal.conclude(result, as_json, "The gate" if result.audit.accepted else "The audit's gate")
