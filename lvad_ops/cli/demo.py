"""`lvad-ops demo`."""

import shlex
import sys

import pyarrow.parquet as pq

from lvad_ops.cli import options, terminal
from lvad_ops.cli.audit import run_audit
from lvad_ops.cli.home import Home
from lvad_ops.cli.inspect import run_inspection
from lvad_ops.cli.jobs import AuditJob, InspectJob, RetrainJob
from lvad_ops.cli.train import run_training
from lvad_ops.folder import to_url
from lvad_ops.samples.parts import make_parts
from lvad_ops.samples.photos import add_bad_batch, make_photos
from lvad_ops.settings import AuditSettings, InspectSettings, RetrainSettings
from lvad_ops.stages.review import Choice, decide
from lvad_ops.store.decisions import Decisions


def demo(home: options.HomeOption = options.DEFAULT_HOME) -> None:
    """Build sample data with planted faults, and find them."""
    with terminal.failures_explained():
        place = Home.prepare(home)
        _audit_photos(place)
        terminal.say()
        _inspect_parts(place)
    elsewhere = [] if home == options.DEFAULT_HOME else ["--home", str(place.root)]
    terminal.say(f"\nTo see these runs in Airflow: {shlex.join([sys.argv[0], 'up', *elsewhere])}")


def _audit_photos(home: Home) -> None:
    folder = home.root / "demo" / "photos"
    job = AuditJob(name="demo-photos", source=to_url(folder), settings=AuditSettings())
    planted = make_photos(folder)
    terminal.say(
        f"Cut sample images from scikit-image's photos, and planted {len(planted)} faults."
    )
    first = run_audit(home, job)
    first.say()
    _say_found(first.facts()["results"], planted, "faults")

    kept = next(path for path, issue in planted.items() if issue == "dark")
    decision = decide(home.store, first.checks, "keep", Choice([kept]), "demo")
    terminal.say(f"\nA reviewer keeps {kept}, and {add_bad_batch(folder)} wrong images arrive.")
    try:
        second = run_audit(home, job)
    finally:
        # So that the next demo starts as this one did.
        Decisions(home.store, job.name).undo("demo", decision.number)
    second.say()
    if not second.verdict.accepted:
        terminal.say(f"The gate said no. {' '.join(second.verdict.breaches)}")


def _inspect_parts(home: Home) -> None:
    folder, name = home.root / "demo" / "parts", "demo-parts"
    planted = make_parts(folder)
    terminal.say(
        f"Generated pictures of washers; {len(planted)} incoming ones have a drawn defect."
    )
    run_audit(home, AuditJob(name=name, source=to_url(folder / "good"), settings=AuditSettings()))
    # The pictures are small and simple, so these sizes keep the demo short.
    run_training(
        home, RetrainJob(name=name, settings=RetrainSettings(image_size=192, samples=1000))
    ).say()
    incoming = to_url(folder / "incoming")
    result = run_inspection(
        home, InspectJob(name=name, source=incoming, settings=InspectSettings())
    )
    result.say()
    _say_found(result.facts()["results"], dict.fromkeys(planted, "defect"), "defects")


def _say_found(results: str, planted: dict[str, str], what: str) -> None:
    """A planted fault counts as found only if it got the right issue."""
    rows = pq.ParquetFile(results).read(["path", "issues"]).to_pylist()
    found = sum(planted.get(row["path"]) in row["issues"] for row in rows)
    others = sum(bool(row["issues"]) for row in rows if row["path"] not in planted)
    terminal.say(f"Found {found} of the {len(planted)} planted {what}, and flagged {others} more.")
