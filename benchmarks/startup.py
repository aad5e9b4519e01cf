"""The time to audit a small data set, as a share of the time that the first release takes."""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import tables

CHECKOUT = Path(__file__).resolve().parents[1]
# Each program is given the data set's folder and the home.
COMMAND = """
import sys
from lvad_ops.cli.main import app

app(["audit", sys.argv[1], "--home", sys.argv[2]])
"""
API = """
import sys
import lvad_ops

lvad_ops.audit(sys.argv[1], home=sys.argv[2])
"""


def seconds(checkout: Path, program: str, photos: Path, home: Path) -> float:
    """The wall time of a whole process, from the interpreter's start to its exit."""
    # The variable also reaches the Airflow process that the first release starts.
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    line = [sys.executable, "-c", program, photos, home]
    start = time.perf_counter()
    done = subprocess.run(line, cwd=checkout, env=environment, capture_output=True, text=True)
    # The status 3 means that the audit finished and its gate failed.
    if done.returncode not in (0, 3):
        raise SystemExit(f"The audit from {checkout} failed:\n{done.stderr}")
    return time.perf_counter() - start


def first_and_repeat(checkout: Path, program: str, photos: Path) -> list[float]:
    """The seconds of an audit in a new home, and of an unchanged repeat."""
    with tempfile.TemporaryDirectory() as scratch:
        return [seconds(checkout, program, photos, Path(scratch, "home")) for _ in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a data set of about 100 photos")
    parser.add_argument("release", type=Path, help="a checkout of the first release")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    photos, release = arguments.photos.resolve(), arguments.release.resolve()
    if not (release / "lvad_ops").is_dir():
        parser.error(f"{release} is not a checkout of lvad-ops.")
    ways = {
        "The first release's command": (release, COMMAND),
        "`lvad-ops audit`": (CHECKOUT, COMMAND),
        "`lvad_ops.audit`": (CHECKOUT, API),
    }
    # An installed package has its bytecode, so neither checkout should be timed compiling it.
    for checkout in (release, CHECKOUT):
        compileall.compile_dir(checkout / "lvad_ops", quiet=1)
    # The ways take turns, so that a change in the machine's load affects them all alike.
    rounds = [
        [first_and_repeat(*way, photos) for way in ways.values()] for _ in range(arguments.rounds)
    ]
    medians = np.median(rounds, axis=0)
    tables.header("Audit", "New home, s", "Ratio", "Unchanged repeat, s", "Ratio")
    for name, (first, repeat) in zip(ways, medians, strict=True):
        ratios = first / medians[0][0], repeat / medians[0][1]
        tables.row(name, f"{first:.1f}", f"{ratios[0]:.2f}", f"{repeat:.1f}", f"{ratios[1]:.2f}")


if __name__ == "__main__":
    main()
