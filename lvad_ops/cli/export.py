"""`lvad-ops export`."""

import posixpath
from typing import Annotated, Any

import typer

from lvad_ops.audits.exports import export as exporting
from lvad_ops.audits.stored import last_audit
from lvad_ops.cli import options, terminal
from lvad_ops.gates.records import Verdict
from lvad_ops.home import DEFAULT_HOME, open_store
from lvad_ops.phrases import count
from lvad_ops.storage.folder import Folder


def export(
    folder: Annotated[str, typer.Argument(help="Where to write.")],
    format: Annotated[
        exporting.ExportFormat,
        typer.Option(
            "--as", help="The lists of clean images and findings, or the data set itself."
        ),
    ] = "manifest",
    link: Annotated[
        bool, typer.Option("--link", help="Make symbolic links to the images, and not copies.")
    ] = False,
    keep_flagged: Annotated[
        bool, typer.Option("--keep-flagged", help="Leave out only what reviewers have removed.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the files of an earlier export.")
    ] = False,
    name: options.DataSetOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Write the last audit's clean manifest or cleaned data set, with the decisions made since."""
    with terminal.failures_explained(as_json), terminal.showing_progress():
        audit, target = last_audit(open_store(store, home), name), Folder.at(folder)
        facts = exporting.export(audit, target, overwrite, format, link, keep_flagged)
        verdict = audit.store.latest(audit.run.location, Verdict)
    lines = [_headline(facts, format, target), *facts.get("notes", [])]
    if facts["held_back"]:
        lines.append(f"Held back until their drift is accepted: {facts['held_back']:,} new images.")
    if not facts["accepted"]:
        lines += ["This audit has not passed its gate.", *(verdict.breaches if verdict else [])]
    terminal.say_either(as_json, facts, "\n".join(lines))


def _headline(facts: dict[str, Any], format: str, target: Folder) -> str:
    if format == "manifest":
        written = (
            f"{count(facts['clean'], 'clean image')} and {count(facts['findings'], 'finding')}"
        )
        return f"Wrote {written} to {target}: {', '.join(map(posixpath.basename, facts['files']))}."
    boxes = "" if format == "folders" else f" and {count(facts['boxes'], 'box', 'boxes')}"
    return f"Wrote {count(facts['images'], 'image')}{boxes} to {target}, as {format}."
