"""What the commands print. Results go to standard output, progress and errors to standard error."""

from __future__ import annotations

import json
import signal
import sys
import traceback
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import pydantic
import typer
from rich import progress as rich
from rich.console import Console

from lvad_ops import progress
from lvad_ops.cores import sharing_cores
from lvad_ops.errors import LvadOpsError
from lvad_ops.progress import Update

if TYPE_CHECKING:
    from lvad_ops.report.results import Result


class Status(IntEnum):
    ERROR = 1
    GATE_FAILED = 3


def say(text: str = "", *, error: bool = False) -> None:
    """File names may hold control characters, which a terminal would obey."""
    inert = (
        ascii(c)[1:-1] if c != "\n" and unicodedata.category(c) in ("Cc", "Cs") else c for c in text
    )
    typer.echo("".join(inert), err=error)


def say_table(rows: Mapping[str, str | None]) -> None:
    for heading, text in rows.items():
        if text is not None:
            say(f"  {heading:<12}{text}")


def say_json(facts: Mapping[str, Any]) -> None:
    typer.echo(json.dumps(facts))


def say_either(as_json: bool, facts: Mapping[str, Any], text: str) -> None:
    if as_json:
        say_json(facts)
    else:
        say(text)


def conclude(result: Result, as_json: bool, gate: str = "The gate") -> None:
    """Print a command's result, and exit as its gate decided."""
    if as_json:
        say_json(result.to_dict())
    else:
        say(result.describe())
    fail_if(result.breaches, gate)


def fail_if(breaches: list[str], gate: str = "The gate") -> None:
    """Say why the gate failed and exit with 3, if it did."""
    if breaches:
        say(f"{gate} failed. {' '.join(breaches)}", error=True)
        raise typer.Exit(Status.GATE_FAILED)


@contextmanager
def working(as_json: bool = False) -> Iterator[None]:
    """Run a pipeline: show its progress, share the machine's cores, and explain its failure."""
    with failures_explained(as_json), sharing_cores(), showing_progress():
        yield


@contextmanager
def failures_explained(as_json: bool = False) -> Iterator[None]:
    """Turn an expected failure into its message and an exit status."""
    # Unwinding records that the run was interrupted, and stops any Airflow that was started.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        # Under nohup, a closed terminal must still be ignored.
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except LvadOpsError as error:
        say(f"Error: {error}", error=True)
        for note in getattr(error, "__notes__", ()):
            say(note, error=True)
        if as_json:
            say_json({"error": str(error)})
        raise typer.Exit(Status.ERROR) from None
    except (typer.Exit, typer.BadParameter):
        raise
    except Exception as error:
        say(traceback.format_exc(), error=True)
        if as_json:
            say_json({"error": f"Unexpected {type(error).__name__}: {error}"})
        raise typer.Exit(Status.ERROR) from None
    except KeyboardInterrupt:
        say("Interrupted. Finished work is kept for the next run.", error=True)
        raise typer.Exit(128 + signal.SIGINT) from None


@contextmanager
def usage_checked() -> Iterator[None]:
    """Report an invalid name or setting as wrong usage of its option."""
    try:
        yield
    except pydantic.ValidationError as invalid:
        first = invalid.errors()[0]
        option = "--" + str(first["loc"][0]).replace("_", "-")
        option = option.replace("max-issue-shares", "max-share").replace("checks", "check")
        message = first["msg"].removeprefix("Value error, ")
        raise typer.BadParameter(message, param_hint=option) from None
    except LvadOpsError as error:
        raise typer.BadParameter(str(error)) from None


@contextmanager
def showing_progress() -> Iterator[None]:
    """A bar on a terminal; in a pipe or a log, a line for each activity and each quarter done."""
    console = Console(stderr=True)
    display = rich.Progress(
        rich.SpinnerColumn(),
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TaskProgressColumn("{task.completed:,.0f} of {task.total:,.0f}"),
        rich.TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    bars: dict[str, rich.TaskID] = {}
    lines: set[tuple[str, int]] = set()

    def show(update: Update) -> None:
        if update.activity not in bars:
            for bar in bars.values():
                display.remove_task(bar)
            bars.clear()
            bars[update.activity] = display.add_task(update.activity, total=update.total)
        display.update(bars[update.activity], completed=update.done)
        quarter = 4 * update.done // update.total if update.total else 0
        if display.disable and quarter < 4 and (update.activity, quarter) not in lines:
            lines.add((update.activity, quarter))
            count = f": {update.done:,} of {update.total:,}" if quarter else ""
            say(update.activity + count, error=True)

    progress.listeners.append(show)
    try:
        with display:
            yield
    finally:
        progress.listeners.remove(show)
