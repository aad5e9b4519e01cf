"""`lvad-ops review` and `accept`. They work on the store alone."""

import getpass
from pathlib import Path
from typing import Annotated, Any

import typer

from lvad_ops import phrases
from lvad_ops.audits import gate_wording, wording
from lvad_ops.audits.review import accept as accepting
from lvad_ops.audits.review.decide import Choice, decide
from lvad_ops.audits.review.decisions import Action, Decision, Decisions
from lvad_ops.audits.stored import StoredAudit, last_audit
from lvad_ops.cli import options, terminal
from lvad_ops.home import DEFAULT_HOME, open_store
from lvad_ops.report.latest import latest_path
from lvad_ops.storage.folder import shortened

review = typer.Typer(
    help="Decide on images. Decisions follow an image's content, and never touch its file.",
    no_args_is_help=True,
)

Paths = Annotated[
    list[str] | None,
    typer.Argument(help="Files, folders or boxes, as the audit's results name them."),
]
IssueOption = Annotated[
    str | None, typer.Option(help="Only images and boxes that have this issue.")
]
ArrivedOption = Annotated[
    bool, typer.Option("--arrived", help="Only images that came after the last accepted audit.")
]
DriftedOption = Annotated[
    bool, typer.Option("--drifted", help="Only images of the batch that was refused for drift.")
]
BoxesOption = Annotated[
    bool, typer.Option("--boxes", help="The boxes on those images, and not the images.")
]


def _add_action(action: Action, help_text: str) -> None:
    @review.command(action, help=help_text)
    def command(
        paths: Paths = None,
        issue: IssueOption = None,
        arrived: ArrivedOption = False,
        drifted: DriftedOption = False,
        boxes: BoxesOption = False,
        name: options.DataSetOption = None,
        store: options.StoreOption = None,
        home: options.HomeOption = DEFAULT_HOME,
        as_json: options.JsonOption = False,
    ) -> None:
        _decide(
            action,
            Choice(paths or (), issue, arrived, drifted, boxes),
            None,
            name,
            store,
            home,
            as_json,
        )


_add_action("keep", "Say that images are fine, so that they are no longer flagged.")
_add_action("remove", "Leave images out of audits, the clean manifest and training.")


@review.command()
def relabel(
    to: Annotated[str, typer.Option(help="The right class.")],
    paths: Paths = None,
    issue: IssueOption = None,
    arrived: ArrivedOption = False,
    drifted: DriftedOption = False,
    boxes: BoxesOption = False,
    name: options.DataSetOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Count images as another class's."""
    _decide(
        "relabel",
        Choice(paths or (), issue, arrived, drifted, boxes),
        to,
        name,
        store,
        home,
        as_json,
    )


@review.command()
def undo(
    number: Annotated[
        int | None, typer.Argument(help="From `review list`.", show_default="the last")
    ] = None,
    name: options.DataSetOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Take a decision back."""
    with terminal.failures_explained(as_json):
        opened = open_store(store, home)
        undone = accepting.undo(
            opened, last_audit(opened, name).run.name, getpass.getuser(), number
        )
    text = f"Undid decision {undone.number}: {wording.decision(undone)}"
    if undone.is_waiver:
        text += "\nThe gate has failed again. A model that was trained since is not rolled back."
    terminal.say_either(as_json, _facts(undone), text)


@review.command("list")
def list_decisions(
    name: options.DataSetOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """List the decisions that stand."""
    with terminal.failures_explained(as_json):
        opened = open_store(store, home)
        standing = Decisions(opened, last_audit(opened, name).run.name).standing()
    lines = [
        f"{d.number:>4}  {d.at:%Y-%m-%d %H:%M} UTC  {d.by}  {wording.decision(d)}" for d in standing
    ]
    terminal.say_either(
        as_json, {"decisions": [*map(_facts, standing)]}, "\n".join(lines) or "No decisions."
    )


def accept(
    name: options.DataSetOption = None,
    store: options.StoreOption = None,
    home: options.HomeOption = DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Accept the last audit's drifted batch, or its loss of images, as the new normal."""
    with terminal.failures_explained(as_json):
        audit = _last_audit(store, home, name)
        verdict = accepting.accept(audit, getpass.getuser())
    run, checks = audit.run, StoredAudit.judged_by(audit.store, verdict).checks
    summary, remaining = checks.summary, gate_wording.asset_is_behind(verdict, run)
    facts = {
        "name": run.name,
        "arrivals": summary.drift.arrivals if summary.drift else 0,
        "accepted": verdict.accepted,
        "number": summary.acceptance and summary.acceptance.decision,
        "still_flagged": summary.drifted_issues,
        "remaining": remaining,
        **checks.facts(audit.store.folder),
    }
    latest = latest_path(run.name, "clean.parquet")
    clean = audit.store.folder.locate(latest if verdict.accepted else checks.clean)
    lines = [
        f"Accepted the audit of {run.name} at {run.started:%Y-%m-%d %H:%M} UTC as the baseline. "
        f"To take that back, run `lvad-ops review undo {facts['number']} --name {run.name}`.",
        f"The clean manifest has {phrases.count(summary.clean, 'image')}: {shortened(clean)}",
        gate_wording.still_flagged(summary, run.name),
        remaining,
    ]
    terminal.say_either(as_json, facts, "\n".join(filter(None, lines)))
    terminal.fail_if(verdict.breaches, "On other grounds, the gate still")


def _decide(
    action: Action,
    choice: Choice,
    label: str | None,
    name: str | None,
    store: str | None,
    home: Path,
    as_json: bool,
) -> None:
    if choice.is_empty:
        raise typer.BadParameter("Give paths, --issue, --arrived or --drifted.")
    with terminal.failures_explained(as_json):
        audit = _last_audit(store, home, name)
        made = decide(audit, action, choice, getpass.getuser(), label)
    lines = [f"Decision {made.number}: {wording.decision(made)}"]
    lines += wording.side_effects(made, audit.checks.summary, choice.issue)
    terminal.say_either(as_json, _facts(made), "\n".join(lines))


def _last_audit(store: str | None, home: Path, name: str | None) -> StoredAudit:
    return last_audit(open_store(store, home), name)


def _facts(decision: Decision) -> dict[str, Any]:
    return decision.model_dump(
        mode="json", include={"number", "action", "by", "at", "targets", "label"}
    )
