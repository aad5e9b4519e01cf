"""Each layout's reader: its speed against plain files, and its memory on large inputs."""

import argparse
import io
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import tables
from benchmarks.commands import command
from benchmarks.scale import in_a_new_process
from benchmarks.writers import CLASSIFICATION, DETECTION, Sample, coco_document, write_files
from lvad_ops.scans.scan import scan
from lvad_ops.settings import ScanSettings
from lvad_ops.sources.reading import SourceReader, in_reading_order
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import read_batches

SIZES = (390, 3900)
PADDING_BYTES = 500_000
BOX_IMAGES, BOXES_PER_IMAGE = 10_000, 100


def photos(root: Path, count: int) -> list[Sample]:
    paths = sorted((root / "imagenette").glob("*/*"))
    chosen = np.random.default_rng(0).permutation(len(paths))[:count]
    return [
        Sample(
            f"{n}.jpg", paths[i].read_bytes(), "test" if n % 5 else "train", paths[i].parent.name
        )
        for n, i in enumerate(chosen)
    ]


def read_source(source: Path, store_folder: Path, fetch: bool) -> None:
    """Scan a source. With `fetch`, also read every image, as extraction does."""
    store = Store(Folder.at(store_folder))
    run = store.start_run("benchmark", "audit", Origin(dag_id="benchmark", run_id="benchmark"))
    step = scan(store, run, Folder.at(source), ScanSettings())
    if fetch:
        rows = (
            row for batch in read_batches(store.folder, step.files) for row in batch.to_pylist()
        )
        work = in_reading_order({**r, "paths": [r["raw_path"] or r["path"].encode()]} for r in rows)
        sizes = SourceReader(Folder.at(step.source)).map(lambda _, data: len(data), work)
        assert all(sizes)


def speed(root: Path) -> None:
    """The preset `fast` is used, as a slower backbone would hide the readers' cost."""
    sizes = [f"{what} of {size:,}" for size in SIZES for what in ("Scan", "Audit")]
    tables.header("Layout", *sizes, "Unchanged scan")
    plain: dict[int, float] = {}
    for name, write in (CLASSIFICATION | DETECTION).items():
        cells = []
        for size in SIZES:
            with tempfile.TemporaryDirectory() as temporary:
                scratch, samples = Path(temporary), photos(root, size)
                if name in DETECTION:
                    # Half as many photos with a box each give the backbone the same work.
                    samples = [
                        replace(s, boxes=((s.label, 20, 20, 100, 100),)) for s in samples[::2]
                    ]
                source = write(samples, scratch / "source")
                scans = [
                    in_a_new_process(read_source, source, scratch / "store", False)[1]
                    for _ in range(2)
                ]
                _, seconds, _ = command(
                    "audit", source, "--preset", "fast", "--home", scratch / "home"
                )
            cells += [f"{scans[0]:.1f} s", f"{plain.setdefault(size, seconds) / seconds:.2f}x"]
        tables.row(name, *cells, f"{scans[1]:.1f} s")


def memory(root: Path) -> None:
    """Random bytes after each photo's end make the archives large, at no cost in decoding."""
    tables.header("Layout", *(f"{size * PADDING_BYTES / 1e9:.1f} GB" for size in SIZES))
    rng = np.random.default_rng(0)
    padded = [replace(s, data=s.data + rng.bytes(PADDING_BYTES)) for s in photos(root, max(SIZES))]
    for name in ("class folders", "Parquet", "WebDataset", "zip", "tar.gz"):
        cells = []
        for size in SIZES:
            with tempfile.TemporaryDirectory() as temporary:
                source = CLASSIFICATION[name](padded[:size], Path(temporary, "source"))
                _, seconds, peak = in_a_new_process(
                    read_source, source, Path(temporary, "store"), True
                )
            cells.append(f"{seconds:.1f} s, {peak:.2f} GB")
        tables.row(name, *cells)


def million_boxes(_root: Path) -> None:
    """Every box has an outline of 20 points. They are too small to be embedded."""
    rng, samples = np.random.default_rng(0), []
    for number in range(BOX_IMAGES):
        file = io.BytesIO()
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize((96, 96)).save(
            file, "JPEG"
        )
        boxes = tuple(
            (f"class {n % 80}", 9 * (n % 10), 9 * (n // 10), 8, 8) for n in range(BOXES_PER_IMAGE)
        )
        samples.append(Sample(f"{number}.jpg", file.getvalue(), "train", boxes=boxes))
    document = coco_document(samples, [f"class {n}" for n in range(80)])
    for annotation in document["annotations"]:
        annotation["segmentation"] = [rng.uniform(0, 96, 40).round(2).tolist()]
    with tempfile.TemporaryDirectory() as temporary:
        scratch, text = Path(temporary), json.dumps(document)
        source = write_files(
            scratch / "source", [("boxes.json", text), *((s.name, s.data) for s in samples)]
        )
        tables.header(f"A COCO file of {len(text) / 1e6:.0f} MB", "Seconds", "Peak memory, GB")
        del document, text

        def run(*arguments):
            return in_a_new_process(command, *arguments, "--home", scratch / "home")[0][1:]

        for what, (seconds, peak) in (
            ("Scan", in_a_new_process(read_source, source, scratch / "store", False)[1:]),
            ("Whole audit", run("audit", source, "--preset", "fast")),
            ("Export as COCO", run("export", scratch / "out", "--as", "coco")),
        ):
            tables.row(what, f"{seconds:.0f}", f"{peak:.1f}")


def main() -> None:
    parts = {part.__name__: part for part in (speed, memory, million_boxes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.data)


if __name__ == "__main__":
    main()
