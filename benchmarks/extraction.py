"""The extraction stage against a plain float32 timm loop, on the same files in one run."""

import argparse
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import timm
import torch
from PIL import Image
from torchvision import transforms

from benchmarks import tables
from lvad_ops.concurrency import batched
from lvad_ops.folder import Folder
from lvad_ops.images.reading import content_id
from lvad_ops.settings import AuditSettings
from lvad_ops.stages.extract import extract
from lvad_ops.stages.plan import plan
from lvad_ops.stages.scan import scan
from lvad_ops.store.records import Origin
from lvad_ops.store.store import Store


def plain_loop(paths: list[Path], backbone: str, batch_size: int) -> np.ndarray:
    model = timm.create_model(backbone, pretrained=True, num_classes=0).eval()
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
    with torch.inference_mode():
        batches = (
            torch.stack([prepare(Image.open(path).convert("RGB")) for path in batch])
            for batch in batched(paths, batch_size)
        )
        return torch.cat([model(batch) for batch in batches]).numpy()


def our_stages(source: Path, store_root: Path, settings: AuditSettings) -> None:
    """Everything up to features in Parquet: hashing, loading the model and thumbnails included."""
    store, folder = Store(Folder.at(store_root)), Folder.at(source)
    run = store.start_run("benchmark", "audit", Origin(dag_id="benchmark", run_id="benchmark"))
    extract(store, plan(store, scan(store, run, folder, settings), settings, 1), 0, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--images", type=int, default=640)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--plain-batch", type=int, default=32)
    arguments = parser.parse_args()
    settings = AuditSettings(precision=arguments.precision)
    found = sorted(arguments.photos.glob("*/*"))
    chosen = found[:: max(1, len(found) // arguments.images)][: arguments.images]

    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "photos")
        source.mkdir()
        paths = [Path(shutil.copy(p, source / f"{n}{p.suffix}")) for n, p in enumerate(chosen)]
        plain_loop(paths[:2], settings.backbone, 2)  # The first call pays for lazy imports.
        rates: dict[str, list[float]] = {"plain": [], "ours": []}
        for number in range(arguments.rounds):
            start = time.perf_counter()
            expected = plain_loop(paths, settings.backbone, arguments.plain_batch)
            middle = time.perf_counter()
            our_stages(source, Path(scratch, f"store-{number}"), settings)
            rates["plain"].append(len(paths) / (middle - start))
            rates["ours"].append(len(paths) / (time.perf_counter() - middle))
        cached = pq.read_table(list(Path(scratch).glob("store-0/cache/features/*/*.parquet")))
        vector_of = dict(
            zip(*cached.select(["image_id", "vector"]).to_pydict().values(), strict=True)
        )
        actual = torch.tensor([vector_of[content_id(path.read_bytes())] for path in paths])

    plain, ours = (statistics.median(rates[side]) for side in ("plain", "ours"))
    cosine = torch.cosine_similarity(actual, torch.from_numpy(expected)).min().item()
    tables.header("Plain loop, images/s", "lvad-ops, images/s", "Ratio", "Lowest cosine")
    tables.row(f"{plain:.1f}", f"{ours:.1f}", f"{ours / plain:.2f}x", f"{cosine:.5f}")


if __name__ == "__main__":
    main()
