"""Options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_HOME = Path("~/.lvad-ops")

HomeOption = Annotated[
    Path,
    typer.Option(envvar="LVAD_OPS_HOME", help="Folder for the embedded Airflow and the store."),
]
NameOption = Annotated[
    str | None,
    typer.Option(help="Names the data set and its model.", show_default="from the source"),
]
JsonOption = Annotated[
    bool, typer.Option("--json", help="Print one JSON object and nothing else on standard output.")
]
WeightsOption = Annotated[
    Path | None,
    typer.Option(resolve_path=True, help="A local weights file for the backbone."),
]
BitDepthOption = Annotated[
    int | None,
    typer.Option(help="Bits in use in 16-bit files.", show_default="from the data"),
]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user typed. The settings classes supply the rest."""
    return {name: value for name, value in options.items() if value is not None}
