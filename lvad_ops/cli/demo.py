"""`lvad-ops demo`."""

import pyarrow.parquet as pq

from lvad_ops.cli import options, terminal
from lvad_ops.cli.audit import run_audit
from lvad_ops.cli.home import Home
from lvad_ops.cli.jobs import AuditJob
from lvad_ops.folder import to_url
from lvad_ops.settings import AuditSettings


def demo(
    weights: options.WeightsOption = None, home: options.HomeOption = options.DEFAULT_HOME
) -> None:
    """Build sample data with planted faults, and find them."""
    with terminal.failures_explained():
        _audit_photos(Home.prepare(home), AuditSettings(weights=weights))


def _audit_photos(home: Home, settings: AuditSettings) -> None:
    from lvad_ops.samples.photos import make_photos

    folder = home.root / "demo" / "photos"
    planted = make_photos(folder)
    terminal.say(f"Cut sample images from scikit-image's photos; {len(planted)} are strangers.")
    result = run_audit(home, AuditJob(name="demo-photos", source=to_url(folder), settings=settings))
    result.say()
    with result.store.open(result.scores.results) as file:
        rows = pq.ParquetFile(file).read(["path", "flagged"]).to_pylist()
    flagged = {row["path"] for row in rows if row["flagged"]}
    terminal.say(
        f"Flagged {len(flagged & planted)} of the {len(planted)} planted strangers, "
        f"and {len(flagged - planted)} of the other images."
    )
