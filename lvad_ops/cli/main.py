"""The `lvad-ops` command."""

import typer

from lvad_ops.cli.audit import audit
from lvad_ops.cli.demo import demo

app = typer.Typer(
    help="Audit image data sets and detect defects, in an embedded Airflow.\n\n"
    "Exit status: 0 done, 1 error, 2 wrong usage, 3 a gate said no.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(audit)
app.command()(demo)
