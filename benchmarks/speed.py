"""Whole audits against a plain float32 timm loop, on the same files in one run."""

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
from lvad_ops.backbones.backbone import Backbone
from lvad_ops.methods.defaults import LVADMethod
from lvad_ops.settings import JOINED_SIZE_FOR_SMALL, RESNET

# The plain loop is timed on this many of the files, after it has loaded its model.
PLAIN_IMAGES = 192
LARGE_PHOTOS = 1280


def plain_rate(photos: Path, batch_size: int) -> float:
    paths = sorted(photos.glob("*/*"))
    paths = paths[:: max(1, len(paths) // PLAIN_IMAGES)][:PLAIN_IMAGES]
    model = timm.create_model(RESNET, pretrained=True, num_classes=0).eval()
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


def audit_rate(photos: Path, home: Path, *options: str) -> float:
    facts, seconds, _ = command("audit", photos, *options, "--home", home)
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
    arguments = parser.parse_args()
    root = arguments.data
    paths = sorted(p for name in ("imagenette", "cats_vs_dogs") for p in (root / name).glob("*/*"))
    paths += sorted((root / "cifar10").glob("cat/*"))[: 6000 - len(paths)]

    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        every, tenth = linked(paths, scratch / "every"), linked(paths[::10], scratch / "tenth")
        larger = [path for name in ("aerial", "clothing") for path in (root / name).glob("*/*")]
        medium = linked(larger, scratch / "medium")
        large = large_photos(paths, scratch / "large", LARGE_PHOTOS)
        # A machine converts each model once, as it downloads it once.
        for settings in (
            {},
            {"image_size": JOINED_SIZE_FOR_SMALL},
            {"preset": "fast"},
            {"backbone": RESNET},
        ):
            Backbone(AuditSettings(**settings))
        # The batch size that suits the plain loop best.
        _, size = max((plain_rate(tenth, size), size) for size in (8, 32))

        def compare(what: str, photos: Path, *options: str) -> None:
            """The plain loop runs before and after, as the machine's speed drifts."""
            before = plain_rate(photos, size)
            rate = audit_rate(photos, Path(tempfile.mkdtemp(dir=scratch)), *options)
            plain = (before + plain_rate(photos, size)) / 2
            tables.row(what, f"{plain:.1f}", f"{rate:.1f}", f"{rate / plain:.1f}x")

        tables.header(
            "A whole cold audit of", "Plain loop, images/s", "lvad-ops, images/s", "Ratio"
        )
        compare("6,000 photos", every)
        compare("Those, with the preset `fast`", every, "--preset", "fast")
        compare("Those, with ResNet-50 alone at 224 px", every, "--backbone", RESNET)
        compare("2,220 photos of 224 px", medium)
        compare(f"{LARGE_PHOTOS:,} JPEGs of 12 megapixels", large)

    print(f"\nThe plain loop's batches are of {size}.")
    for method, share in lvad_shares_of_kmeans().items():
        print(f"LVAD's method {method} takes {share:.2f} of the time of KMeans(300).")


if __name__ == "__main__":
    main()
