"""The `lvad-ops` command."""

import typer

from lvad_ops.cli.audit import audit
from lvad_ops.cli.demo import demo
from lvad_ops.cli.inspect import inspect
from lvad_ops.cli.prune import prune
from lvad_ops.cli.review import accept, export, review
from lvad_ops.cli.train import train
from lvad_ops.cli.up import up
from lvad_ops.cli.versions import rollback, versions

app = typer.Typer(
    help="Audit image data sets and detect defects.\n\n"
    "Exit status: 0 done, 1 error, 2 wrong usage, 3 a gate failed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (audit, train, inspect, versions, rollback, accept, export, prune, up, demo):
    app.command()(command)
app.add_typer(review, name="review")
