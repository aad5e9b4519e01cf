"""Extraction and whole audits against a plain float32 timm loop, on the same files in one run."""

import argparse
import io
import statistics
import tempfile
import time
import timeit
from pathlib import Path
from typing import get_args

import numpy as np
import timm
import torch
from more_itertools import chunked
from PIL import Image
from sklearn.cluster import KMeans
from torchvision import transforms

from benchmarks import datasets, tables
from benchmarks.commands import command
from lvad_ops import LVAD
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.steps.extract import extract
from lvad_ops.audits.steps.plan import plan
from lvad_ops.audits.steps.scan import scan_for_audit
from lvad_ops.backbones.backbone import Backbone
from lvad_ops.methods.defaults import LVADMethod
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store

# The plain loop is timed on this many of the files, after it has loaded its model.
PLAIN_IMAGES = 192
# With this many, loading our model takes a small share of the time, as the plain loop omits it.
LARGE_PHOTOS = 1600


def plain_rate(photos: Path, batch_size: int) -> float:
    paths = sorted(photos.glob("*/*"))
    paths = paths[:: max(1, len(paths) // PLAIN_IMAGES)][:PLAIN_IMAGES]
    model = timm.create_model(AuditSettings().backbone, pretrained=True, num_classes=0).eval()
    config = timm.data.resolve_model_data_config(model)
    prepare = transforms.Compose(
        [
            transforms.Resize(
                config["input_size"][1:], transforms.InterpolationMode(config["interpolation"])
            ),
            transforms.ToTensor(),
            transforms.Normalize(config["mean"], config["std"]),
        ]
    )
    rates = []
    with torch.inference_mode():
        for batch in chunked(paths, batch_size):
            start = time.perf_counter()
            model(torch.stack([prepare(Image.open(path).convert("RGB")) for path in batch]))
            rates.append(len(batch) / (time.perf_counter() - start))
    # The median leaves out the first batch's warming up.
    return statistics.median(rates)


def extraction_rate(photos: Path, **overrides) -> float:
    """Images a second up to features in Parquet, including hashes, model loading and thumbnails."""
    with tempfile.TemporaryDirectory() as scratch:
        store, source = Store(Folder.at(scratch)), Folder.at(photos)
        settings = AuditSettings(**overrides)
        start = time.perf_counter()
        run = store.start_run("benchmark", "audit", Origin(dag_id="benchmark", run_id="benchmark"))
        planned = plan(store, scan_for_audit(store, run, source, settings), settings, max_shards=1)
        step = extract(store, planned, 0, source)
        return step.embedded / (time.perf_counter() - start)


def audit_rate(photos: Path, home: Path) -> float:
    facts, seconds, _ = command("audit", photos, "--home", home)
    return facts["images"] / seconds


def linked(paths: list[Path], folder: Path) -> Path:
    for path in paths:
        (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / path.parent.name / path.name).symlink_to(path.resolve())
    return folder


def large_photos(paths: list[Path], folder: Path, count: int) -> Path:
    """12-megapixel JPEGs of about 3 MB: enlarged photos, with a sensor's noise."""
    (folder / "photos").mkdir(parents=True)
    noise = np.random.default_rng(0).normal(0, 5, (3000, 4000, 1)).astype(np.int16)
    for number, path in enumerate(paths[:: len(paths) // 16][:16]):
        pixels = np.asarray(Image.open(path).convert("RGB").resize((4000, 3000))) + noise
        jpeg = io.BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(jpeg, "JPEG", quality=90)
        for copy in range(count // 16):
            # Bytes after the end make each a file of its own to the cache.
            (folder / "photos" / f"{number}-{copy}.jpg").write_bytes(jpeg.getvalue() + bytes(copy))
    return folder


def lvad_shares_of_kmeans() -> dict[str, float]:
    vectors, _ = datasets.contaminate(
        datasets.pixels(datasets.FASHION_MNIST, "train"), (0,), 0.1, 0
    )

    def seconds(call) -> float:
        return statistics.median(timeit.repeat(lambda: call(vectors), number=1, repeat=3))

    kmeans = seconds(KMeans(300).fit)
    methods = get_args(LVADMethod)
    return {method: seconds(LVAD(method=method).fit_predict) / kmeans for method in methods}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    root = parser.parse_args().data
    paths = sorted(p for name in ("imagenette", "cats_vs_dogs") for p in (root / name).glob("*/*"))
    paths += sorted((root / "cifar10").glob("cat/*"))[: 6000 - len(paths)]

    def compare(what: str, rate: float, plain: float) -> float:
        tables.row(what, f"{plain:.1f}", f"{rate:.1f}", f"{rate / plain:.1f}x")
        return rate

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        every, third = linked(paths, scratch / "every"), linked(paths[::3], scratch / "third")
        large = large_photos(paths, scratch / "large", LARGE_PHOTOS)
        # A machine converts each model once, as it downloads it once.
        for settings in ({}, {"preset": "fast"}, {"precision": "float32"}):
            Backbone(AuditSettings(**settings))
        # The batch size that suits the plain loop best.
        plain, size = max((plain_rate(third, size), size) for size in (8, 32))
        tables.header("What", "Plain loop, images/s", "lvad-ops, images/s", "Ratio")
        compare("A cold audit of 6,000 photos", audit_rate(every, scratch / "home"), plain)
        default = compare("Extraction of those", extraction_rate(every), plain)
        fast = compare("The preset `fast`", extraction_rate(every, preset="fast"), plain)
        compare("Of 2,000, in float32", extraction_rate(third, precision="float32"), plain)
        what = f"{LARGE_PHOTOS:,} JPEGs of 12 megapixels"
        compare(what, extraction_rate(large), plain_rate(large, size))

    print(f"\nThe plain loop's batches are of {size}.")
    print(f"`fast` is {fast / default:.2f}x the default.")
    for method, share in lvad_shares_of_kmeans().items():
        print(f"LVAD's method {method} takes {share:.2f} of the time of KMeans(300).")


if __name__ == "__main__":
    main()
