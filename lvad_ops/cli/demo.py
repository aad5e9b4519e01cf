"""`lvad-ops demo`."""

import pyarrow.parquet as pq

from lvad_ops.cli import options, terminal
from lvad_ops.cli.audit import run_audit
from lvad_ops.cli.home import Home
from lvad_ops.cli.inspect import run_inspection
from lvad_ops.cli.jobs import AuditJob, InspectJob, RetrainJob
from lvad_ops.cli.train import run_training
from lvad_ops.folder import to_url
from lvad_ops.samples.parts import make_parts
from lvad_ops.samples.photos import make_photos
from lvad_ops.settings import AuditSettings, InspectSettings, RetrainSettings


def demo(home: options.HomeOption = options.DEFAULT_HOME) -> None:
    """Build sample data with planted faults, and find them."""
    with terminal.failures_explained():
        place = Home.prepare(home)
        _audit_photos(place)
        terminal.say()
        _inspect_parts(place)


def _audit_photos(home: Home) -> None:
    folder = home.root / "demo" / "photos"
    planted = make_photos(folder)
    terminal.say(f"Cut sample images from scikit-image's photos; {len(planted)} are strangers.")
    result = run_audit(
        home, AuditJob(name="demo-photos", source=to_url(folder), settings=AuditSettings())
    )
    result.say()
    _say_found(result.facts()["results"], planted, "strangers")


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
    _say_found(result.facts()["results"], planted, "defects")


def _say_found(results: str, planted: set[str], what: str) -> None:
    rows = pq.ParquetFile(results).read(["path", "flagged"]).to_pylist()
    flagged = {row["path"] for row in rows if row["flagged"]}
    terminal.say(
        f"Flagged {len(flagged & planted)} of the {len(planted)} planted {what}, "
        f"and {len(flagged - planted)} of the other images."
    )
