"""The `lvad-ops` command."""

import atexit
import gc

import typer

from lvad_ops.cli.audit import audit
from lvad_ops.cli.demo import demo
from lvad_ops.cli.export import export
from lvad_ops.cli.inspect import inspect
from lvad_ops.cli.mark import mark
from lvad_ops.cli.prune import prune
from lvad_ops.cli.review import accept, review
from lvad_ops.cli.train import train
from lvad_ops.cli.up import up
from lvad_ops.cli.versions import export_model, rollback, threshold, versions

app = typer.Typer(
    help="Audit image data sets and detect defects.\n\n"
    "Exit status: 0 done, 1 error, 2 wrong usage, 3 a gate failed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    audit,
    train,
    inspect,
    versions,
    rollback,
    threshold,
    export_model,
    accept,
    export,
    prune,
    up,
    demo,
):
    app.command()(command)
app.add_typer(review, name="review")
app.add_typer(mark, name="mark")


@app.callback()
def _collect_garbage_sparingly() -> None:
    """Keep the garbage collector from searching the objects of imported libraries again and again.

    Those searches find nothing and take seconds once torch is loaded. Young objects are collected
    as usual. Only the command does this, because the Python API does not own its process.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    # The interpreter's shutdown skips frozen objects. The operating system frees their memory.
    atexit.register(gc.freeze)
