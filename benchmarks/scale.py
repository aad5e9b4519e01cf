"""Time and memory of every task after extraction, on generated features of ResNet-50's width."""

import argparse
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

from benchmarks import tables
from benchmarks.generated import STAGES, generated_extraction
from lvad_ops.folder import Folder
from lvad_ops.settings import RetentionSettings
from lvad_ops.stages.retention.prune import prune
from lvad_ops.store.store import Store

WIDTH = 2048
# The share of the images that the measured audit has not seen before, so that drift is tested.
ARRIVALS = 0.05


def task(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    # Unlike getrusage, this does not count the parent's memory from before the exec.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return result, time.perf_counter() - start, int(peak) * 1024 / 1e9


def in_a_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(task, (function, *arguments))


def audit(store: Store, images: int, classes: int) -> list[tuple[float, float]]:
    """The seconds and gigabytes of each task."""
    step, settings = generated_extraction(store, "generated", images, classes, WIDTH)
    measured = []
    for stage in STAGES:
        step, *figures = in_a_new_process(stage, store, step, settings)
        measured.append(figures)
    return [*measured, in_a_new_process(prune, store, RetentionSettings())[1:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--classes", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--again", action="store_true", help="follow each with a second audit")
    arguments = parser.parse_args()
    names = [stage.__name__ for stage in (*STAGES, prune)]
    tables.header("Classes", "Images", "Audit", *names, "Total, s", "Ratio", "Store, GB")
    for classes in arguments.classes:
        smallest = {}
        for images in arguments.images:
            sizes = {"first": images, "second": round(images * (1 + ARRIVALS))}
            with tempfile.TemporaryDirectory() as scratch:
                for which in list(sizes)[: 1 + arguments.again]:
                    measured = audit(Store(Folder.at(scratch)), sizes[which], classes)
                    total = sum(seconds for seconds, _ in measured)
                    stored = sum(path.stat().st_size for path in Path(scratch).rglob("*"))
                    tables.row(
                        *(f"{classes:,}", f"{sizes[which]:,}", which),
                        *(f"{seconds:.0f} s, {memory:.1f} GB" for seconds, memory in measured),
                        f"{total:.0f}",
                        f"{total / smallest.setdefault(which, total):.1f}x",
                        f"{stored / 1e9:.1f}",
                    )


if __name__ == "__main__":
    main()
