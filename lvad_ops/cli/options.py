"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any, get_args

import typer

from lvad_ops.home import HOME_VARIABLE
from lvad_ops.settings import LayoutName, Settings
from lvad_ops.storage.folder import to_url
from lvad_ops.storage.names import check_name

HomeOption = Annotated[
    Path,
    typer.Option(envvar=HOME_VARIABLE, help="Folder for the store and the saved settings."),
]
NameOption = Annotated[
    str | None,
    typer.Option(help="Names the data set and its model.", show_default="from the source"),
]
DataSetOption = Annotated[
    str | None, typer.Option(help="The data set's name.", show_default="the only one")
]
ModelNameOption = Annotated[
    str | None, typer.Option(help="The model's name.", show_default="the only one")
]
StoreOption = Annotated[
    str | None, typer.Option(help="The store of an Airflow of your own, in place of the home's.")
]
MaxFlaggedOption = Annotated[
    float | None, typer.Option(help="Exit with 3 if more are flagged; 0.05 is 5%.")
]
MaxUnreadableOption = Annotated[
    float | None, typer.Option(help="Exit with 3 if more are unreadable.")
]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object and nothing else on standard output.")
]
WeightsOption = Annotated[
    Path | None,
    typer.Option(resolve_path=True, help="A local weights file for the backbone."),
]
DeviceOption = Annotated[
    str | None,
    typer.Option(help="auto, cpu, cuda or cuda:N.", show_default="a GPU if there is one"),
]
BitDepthOption = Annotated[
    int | None,
    typer.Option(help="Bits in use in 16-bit files.", show_default="from the data"),
]

_SOURCE = "How the source is read"
LayoutOption = Annotated[
    str | None,
    typer.Option(
        help=f"One of: {', '.join(get_args(LayoutName)[1:])}. With flat, folders are not classes.",
        show_default="detected",
        rich_help_panel=_SOURCE,
    ),
]
ExcludeOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="GLOB", help="Leave out what matches, as in .gitignore.", rich_help_panel=_SOURCE
    ),
]
PathColumnOption = Annotated[
    str | None,
    typer.Option(help="The column of paths, ids or images.", rich_help_panel=_SOURCE),
]
LabelColumnOption = Annotated[
    str | None, typer.Option(help="The column or field of labels.", rich_help_panel=_SOURCE)
]
SplitColumnOption = Annotated[
    str | None, typer.Option(help="The column or field of splits.", rich_help_panel=_SOURCE)
]
ImageFolderOption = Annotated[
    str | None,
    typer.Option(
        help="Where a label file's images are, from that file's folder.", rich_help_panel=_SOURCE
    ),
]
KeepMasksOption = Annotated[
    bool | None,
    typer.Option("--keep-masks", help="Read masks as images too.", rich_help_panel=_SOURCE),
]
KeepSpellingsOption = Annotated[
    bool | None,
    typer.Option(
        "--keep-spellings", help="Keep Cat and cat as two classes.", rich_help_panel=_SOURCE
    ),
]


def settings_among(arguments: dict[str, Any], settings: type[Settings]) -> dict[str, Any]:
    """A command's arguments that are settings, by name. Those left at None take the default."""
    return {k: v for k, v in arguments.items() if k in settings.model_fields and v is not None}


def check_names(name: str | None, *places: str | None) -> None:
    """Refuse a name or a URL that could never be used, before any work begins."""
    if name is not None:
        check_name(name)
    for place in places:
        if place is not None:
            to_url(place)
