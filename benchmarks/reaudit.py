"""`lvad-ops audit` on 16,000 photos, and then again with nothing changed."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import tables
from benchmarks.commands import command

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
        times = []
        for which in ("First", "Unchanged"):
            facts, seconds, _ = command("audit", photos, "--home", Path(scratch, "home"))
            (scan,) = Path(facts["results"]).parents[2].glob("scan/*/manifest.json")
            times.append(seconds)
            counts = (
                facts["images"],
                json.loads(scan.read_text())["files_read"],
                facts["embedded"],
            )
            tables.row(which, *(f"{n:,}" for n in counts), f"{seconds:.0f}", seconds / times[0])


if __name__ == "__main__":
    main()
