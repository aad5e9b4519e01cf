"""`lvad-ops mark`."""

import getpass
from dataclasses import asdict
from typing import Annotated

import typer

from lvad_ops.cli import options, terminal
from lvad_ops.defects.marks import MarkKind, Marks
from lvad_ops.defects.versions import choose_model
from lvad_ops.home import DEFAULT_HOME, open_store

mark = typer.Typer(
    help="Say what inspected images truly are, for the next training, the threshold and the gate.",
    no_args_is_help=True,
)


def _add_command(kind: MarkKind, help_text: str) -> None:
    @mark.command(kind, help=help_text)
    def command(
        paths: Annotated[
            list[str],
            typer.Argument(
                help="Inspected files or folders: their paths, or their names in results."
            ),
        ],
        name: options.ModelNameOption = None,
        store: options.StoreOption = None,
        home: options.HomeOption = DEFAULT_HOME,
        as_json: options.JsonOption = False,
    ) -> None:
        from lvad_ops.defects.inspection.marking import mark_paths

        with terminal.failures_explained(as_json):
            opened = open_store(store, home)
            name = choose_model(opened, name).name
            marked = mark_paths(opened, name, kind, paths, getpass.getuser())
        if as_json:
            terminal.say_json({"name": name, **asdict(marked)})
        else:
            terminal.say(str(marked))


_add_command("good", "Mark images as good parts, such as the false alarms.")
_add_command("defective", "Mark images as defective, whether or not they were flagged.")
_add_command("clear", "Take the marks of images back.")


@mark.command("list")
def list_marks(
    name: options.ModelNameOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """List the marks that stand, the newest first."""
    with terminal.failures_explained(as_json):
        opened = open_store(store, home)
        name = choose_model(opened, name).name
        standing = Marks(opened, name).standing().values()
    if as_json:
        marks = [
            {**made.model_dump(mode="json", include={"kind", "by", "at"}), **image.model_dump()}
            for made, image in standing
        ]
        terminal.say_json({"name": name, "marks": marks})
        return
    terminal.say(f"Marks of {name}" if standing else f"{name} has no marks.")
    for made, image in standing:
        terminal.say(f"  {made.kind:<11}{made.at:%Y-%m-%d %H:%M} UTC  {made.by}  {image.path}")
