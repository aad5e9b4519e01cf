"""anomalib's PatchCore beside the default detector, on the same images and cores.

Run it in an environment of its own, with anomalib and lvad-ops installed.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from anomalib.models import Patchcore
from PIL import Image
from sklearn.metrics import roc_auc_score
from torchvision.transforms.functional import to_tensor

from benchmarks import tables
from benchmarks.commands import command
from lvad_ops.concurrency import batched

PRODUCTS = ("screw", "bottle", "capsule", "fryum")
BACKBONES = ("resnet18", "wide_resnet50_2")
BATCH_SIZE = 8


@torch.inference_mode()
def patchcore(product: Path, backbone: str, coreset: float) -> tuple[float, float, float]:
    """AUROC, seconds to train, and images inspected a second.

    Its model and preprocessing are called directly, which spares it Lightning's overhead.
    """
    torch.manual_seed(0)
    module = Patchcore(backbone=backbone, coreset_sampling_ratio=coreset)

    def outputs(paths: list[Path]) -> list:
        def prepared(path: Path) -> torch.Tensor:
            return module.pre_processor.transform(to_tensor(Image.open(path).convert("RGB")))

        batches = batched(paths, BATCH_SIZE)
        return [module.model(torch.stack(list(map(prepared, batch)))) for batch in batches]

    test = sorted(product.glob("test/*/*"))
    start = time.perf_counter()
    module.model.train()
    outputs(sorted(product.glob("train/good/*")))
    module.fit()
    trained = time.perf_counter()
    module.model.eval()
    scores = torch.cat([output.pred_score for output in outputs(test)])
    rate = len(test) / (time.perf_counter() - trained)
    return (
        roc_auc_score([path.parent.name != "good" for path in test], scores),
        trained - start,
        rate,
    )


def ours(product: Path) -> tuple[float, float, float]:
    """Training is the whole command. The rate is that of reading, decoding and scoring."""
    from lvad_ops import DefectDetector
    from lvad_ops.images.decode import decode
    from lvad_ops.images.frames import to_frame

    with tempfile.TemporaryDirectory() as home:
        facts, seconds, _ = command("train", product / "train" / "good", "--home", home)
        rows = pq.read_table(command("inspect", product / "test", "--home", home)[0]["results"])
        detector = DefectDetector.load(facts["model"])
    start = time.perf_counter()
    pictures = (decode(p.read_bytes(), side=max(detector.frame)) for p in product.glob("test/*/*"))
    detector.score_frames(np.stack([to_frame(p.image, detector.frame) for p in pictures]))
    rate = len(rows) / (time.perf_counter() - start)
    return roc_auc_score(np.array(rows["label"]) != "good", rows["score"]), seconds, rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the products")
    parser.add_argument("--products", nargs="+", default=PRODUCTS)
    parser.add_argument("--backbones", nargs="+", default=BACKBONES)
    parser.add_argument("--coreset", type=float, default=0.1, help="anomalib's default is 0.1")
    arguments = parser.parse_args()
    tables.header("Product", "Detector", "Image AUROC", "Training, s", "Images/s")
    for name in arguments.products:
        product = arguments.data / name
        for backbone in (*arguments.backbones, None):
            auroc, seconds, rate = (
                patchcore(product, backbone, arguments.coreset) if backbone else ours(product)
            )
            detector = f"PatchCore, {backbone}" if backbone else "lvad-ops"
            tables.row(name, detector, float(auroc), f"{seconds:.0f}", f"{rate:.1f}")


if __name__ == "__main__":
    main()
