"""`lvad-ops inspect`."""

from typing import Annotated

import typer

import lvad_ops
from lvad_ops.cli import options, terminal
from lvad_ops.defects.settings import InspectSettings
from lvad_ops.home import DEFAULT_HOME


def inspect(
    source: Annotated[
        str, typer.Argument(help="An image, or a folder, manifest or archive of them.")
    ],
    name: options.ModelNameOption = None,
    max_flagged_share: options.MaxFlaggedOption = None,
    max_unreadable_share: options.MaxUnreadableOption = None,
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
    """Mark the defects on images, with the live model."""
    typed = options.settings_among(locals(), InspectSettings)
    with terminal.usage_checked():
        options.check_names(None, source)
        settings = InspectSettings.model_validate(typed)
    with terminal.working(as_json):
        result = lvad_ops.inspect(source, name=name, settings=settings, home=home)
    terminal.conclude(result, as_json)
