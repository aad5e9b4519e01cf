"""`lvad-ops audit` on 16,000 photos, and then again with nothing changed."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import tables
from benchmarks.commands import command
from lvad_ops.home import Home
from lvad_ops.scans.records import Scan

SETS = ("imagenette", "cifar10", "cats_vs_dogs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data.resolve()
    tables.header("Audit", "Images", "Files read", "Embedded", "Seconds", "Share of the first")
    with tempfile.TemporaryDirectory() as scratch:
        (photos := Path(scratch, "photos")).mkdir()
        for folder in (folder for name in SETS for folder in (data / name).iterdir()):
            (photos / f"{folder.parent.name}-{folder.name}").symlink_to(folder)
        home, times = Path(scratch, "home"), []
        for which in ("First", "Unchanged"):
            facts, seconds, _ = command("audit", photos, "--home", home)
            scan = next(Home.at(home).store.steps(facts["name"], "audit", Scan))
            times.append(seconds)
            counts = (facts["images"], scan.files_read, facts["embedded"])
            tables.row(which, *(f"{n:,}" for n in counts), f"{seconds:.0f}", seconds / times[0])


if __name__ == "__main__":
    main()
