"""anomalib's PatchCore beside the default detector, on the same images and cores."""

import argparse
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from anomalib.models import Patchcore
from anomalib.models.components import KCenterGreedy
from more_itertools import chunked
from PIL import Image
from sklearn.metrics import roc_auc_score
from torchvision.transforms.functional import to_tensor

from benchmarks import tables
from benchmarks.commands import command
from benchmarks.coreset import farthest_first
from lvad_ops import DefectDetector, RetrainSettings
from lvad_ops.images.decode import decode
from lvad_ops.images.frames import to_frame

PRODUCTS = ("screw", "bottle", "capsule", "fryum")
BACKBONES = {"resnet18": "ResNet-18", "wide_resnet50_2": "WideResNet-50"}
# anomalib's default, and the smallest in PatchCore's paper.
CORESETS = (0.1, 0.01)
BATCH_SIZE = 8
# anomalib's selection would take hours a product, so it makes only this many of the picks.
TIMED_PICKS = 40

# A detector's name, its AUROC, its seconds to train, and the images that it inspects a second.
Result = tuple[str, float, float, float]


def select_coreset(patches: torch.Tensor, share: float) -> tuple[list[int], float, float]:
    """The coreset's patches in order, and anomalib's seconds to start and to pick one."""
    sampler, seconds = KCenterGreedy(patches, share), []
    count = sampler.coreset_size
    for sampler.coreset_size in (1, 1 + TIMED_PICKS):
        start = time.perf_counter()
        theirs = sampler.select_coreset_idxs()
        seconds.append(time.perf_counter() - start)
    picks = farthest_first(sampler.features, theirs[0], count)
    if picks[: len(theirs)] != theirs:
        raise SystemExit("The coreset differs from anomalib's own.")
    return picks, seconds[0], (seconds[1] - seconds[0]) / TIMED_PICKS


@torch.inference_mode()
def patchcore(product: Path, backbone: str, side: int = 256, shares=CORESETS) -> Iterator[Result]:
    """Run PatchCore's model and preprocessing directly, without Lightning's overhead."""
    torch.manual_seed(0)
    np.random.seed(0)
    resizing = Patchcore.configure_pre_processor((side, side))
    module = Patchcore(backbone=backbone, pre_processor=resizing)

    def prepared(path: Path) -> torch.Tensor:
        return module.pre_processor.transform(to_tensor(Image.open(path).convert("RGB")))

    def run(paths: list[Path]) -> tuple[list, float]:
        start, batches = time.perf_counter(), chunked(map(prepared, paths), BATCH_SIZE)
        return [module.model(torch.stack(b)) for b in batches], time.perf_counter() - start

    module.model.train()
    _, embedding = run(sorted(product.glob("train/good/*")))
    patches = torch.vstack(module.model.embedding_store)
    module.model.embedding_store.clear()
    picks, beginning, each_pick = select_coreset(patches, max(shares))
    module.model.eval()
    test = sorted(product.glob("test/*/*"))
    for share in shares:
        count = int(len(patches) * share)
        module.model.memory_bank = patches[picks[:count]]
        outputs, seconds = run(test)
        scores = torch.cat([output.pred_score for output in outputs])
        yield (
            f"PatchCore, {BACKBONES.get(backbone, backbone)}, {share:.0%}",
            roc_auc_score([path.parent.name != "good" for path in test], scores),
            embedding + beginning + count * each_pick,
            len(test) / seconds,
        )


def ours(product: Path) -> Iterator[Result]:
    """Training is the whole command. The rate covers reading, decoding and scoring."""
    with tempfile.TemporaryDirectory() as home:
        facts, seconds, _ = command("train", product / "train" / "good", "--home", home)
        rows = pq.read_table(command("inspect", product / "test", "--home", home)[0]["results"])
        detector = DefectDetector.load(facts["model"])
    start = time.perf_counter()
    pictures = (decode(p.read_bytes(), side=max(detector.frame)) for p in product.glob("test/*/*"))
    detector.score_frames(np.stack([to_frame(p.image, detector.frame) for p in pictures]))
    rate = len(rows) / (time.perf_counter() - start)
    yield "lvad-ops", roc_auc_score(np.array(rows["label"]) != "good", rows["score"]), seconds, rate


def all_detectors(product: Path) -> Iterator[Result]:
    yield from ours(product)
    for backbone in BACKBONES:
        yield from patchcore(product, backbone)


def matched(product: Path) -> Iterator[Result]:
    """Run PatchCore with our weights and input size, to separate their effect from the method's."""
    settings = RetrainSettings()
    return patchcore(product, settings.backbone, settings.image_size, [min(CORESETS)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the products")
    parser.add_argument("--products", nargs="+", default=PRODUCTS)
    parser.add_argument("--matched", action="store_true", help="only PatchCore on our input")
    arguments = parser.parse_args()
    run = matched if arguments.matched else all_detectors
    results = defaultdict(list)
    tables.header("Product", "Detector", "Image AUROC", "Training, s", "Images/s")
    for name in arguments.products:
        for detector, auroc, seconds, rate in run(arguments.data / name):
            results[detector].append((auroc, seconds, rate))
            tables.row(name, detector, auroc, f"{seconds:,.0f}", f"{rate:.1f}")

    tables.header("Detector", *arguments.products, "Mean", "Training, s", "Images/s")
    for detector, rows in results.items():
        auroc, seconds, rate = np.mean(rows, axis=0)
        tables.row(detector, *(row[0] for row in rows), auroc, f"{seconds:,.0f}", f"{rate:.1f}")


if __name__ == "__main__":
    main()
