"""Time and memory of every step after extraction, on generated features."""

import argparse
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

from benchmarks import tables
from benchmarks.generated import STEPS, generated_extraction
from lvad_ops.retention.prune import prune
from lvad_ops.settings import RetentionSettings
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store


def measure(function, *arguments):
    """The result of a call, its seconds, and the peak memory of this process in GB."""
    start = time.perf_counter()
    result = function(*arguments)
    # Unlike getrusage, this does not count the parent's memory from before the exec.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return result, time.perf_counter() - start, int(peak) * 1024 / 1e9


def in_a_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, (function, *arguments))


def audit(store: Store, images: int, classes: int, width: int) -> list[tuple[float, float]]:
    """The seconds and gigabytes of each step."""
    record, settings = generated_extraction(store, "generated", images, classes, width)
    measured = []
    for step in STEPS:
        record, *figures = in_a_new_process(step, store, record, settings)
        measured.append(figures)
    return [*measured, in_a_new_process(prune, store, RetentionSettings())[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--classes", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--width", type=int, default=2048, help="by default, ResNet-50's")
    arguments = parser.parse_args()
    names = [step.__name__ for step in (*STEPS, prune)]
    tables.header("Classes", "Images", *names, "Total, s", "Ratio", "Store, GB")
    for classes in arguments.classes:
        with tempfile.TemporaryDirectory() as scratch:
            # One data set grows, so that each audit has one before it, and drift is tested.
            store, totals = Store(Folder.at(scratch)), []
            audit(store, arguments.images[0] // 10, classes, arguments.width)
            for images in arguments.images:
                measured = audit(store, images, classes, arguments.width)
                totals.append(sum(seconds for seconds, _ in measured))
                stored = sum(path.stat().st_size for path in Path(scratch).rglob("*"))
                tables.row(
                    *(f"{count:,}" for count in (classes, images)),
                    *(f"{seconds:.0f} s, {memory:.1f} GB" for seconds, memory in measured),
                    f"{totals[-1]:.0f}",
                    f"{totals[-1] / totals[0]:.1f}x",
                    f"{stored / 1e9:.1f}",
                )


if __name__ == "__main__":
    main()
