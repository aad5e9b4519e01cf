"""anomalib's PatchCore beside the default detector, on the same images and cores."""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import harmonic_mean

import numpy as np
import torch
from anomalib.models import Patchcore
from anomalib.models.components import KCenterGreedy
from joblib import Memory
from more_itertools import chunked
from PIL import Image
from sklearn.metrics import roc_auc_score
from torchvision.transforms.functional import to_tensor

from benchmarks import tables
from benchmarks.coreset import farthest_first
from benchmarks.defects import MODELS, PRODUCTS
from lvad_ops import DefectDetector

# anomalib's default, and the smallest in PatchCore's paper.
CORESETS = (0.1, 0.01)
BATCH_SIZE = 8
# anomalib's selection would take hours a product, so it makes only this many of the picks.
CHECKED_PICKS = 10
TIMED_IMAGES = 16

Scoring = Callable[[list[Path]], list[float]]

_cache = Memory(Path(__file__).with_name(".cache"), verbose=0)


@torch.inference_mode()
def run(module: Patchcore, paths: list[Path]) -> list:
    """Run PatchCore's model and preprocessing directly, without Lightning's overhead."""
    images = (
        module.pre_processor.transform(to_tensor(Image.open(p).convert("RGB"))) for p in paths
    )
    return [module.model(torch.stack(batch)) for batch in chunked(images, BATCH_SIZE)]


@_cache.cache
def coreset(product: Path) -> tuple[torch.Tensor, int]:
    """The largest coreset's patches in the order of their choice, and the number of all patches."""
    torch.manual_seed(0)
    np.random.seed(0)
    module = Patchcore().train()
    run(module, sorted(product.glob("train/good/*")))
    patches = torch.vstack(module.model.embedding_store)
    module.model.embedding_store.clear()
    sampler = KCenterGreedy(patches, max(CORESETS))
    count, sampler.coreset_size = sampler.coreset_size, CHECKED_PICKS
    theirs = sampler.select_coreset_idxs()
    picks = farthest_first(sampler.features, theirs[0], count)
    if picks[: len(theirs)] != theirs:
        raise SystemExit("The coreset differs from anomalib's own.")
    return patches[picks], len(patches)


def patchcore(product: Path, share: float) -> Scoring:
    module, (patches, total) = Patchcore().eval(), coreset(product)
    module.model.memory_bank = patches[: int(total * share)]
    return lambda paths: torch.cat([output.pred_score for output in run(module, paths)]).tolist()


def of_same_size(product: Path, share: float) -> Scoring:
    """PatchCore with as many random patches as its coreset has, which takes it just as long."""
    module, good = Patchcore().train(), sorted(product.glob("train/good/*"))
    run(module, good[:1])
    patches, width = module.model.embedding_store.pop().shape
    module.eval().model.memory_bank = torch.rand(int(len(good) * patches * share), width)
    return lambda paths: torch.cat([output.pred_score for output in run(module, paths)]).tolist()


def auroc(product: Path, scoring: Scoring) -> float:
    test = sorted(product.glob("test/*/*"))
    return float(roc_auc_score([path.parent.name != "good" for path in test], scoring(test)))


@_cache.cache
def patchcore_auroc(product: Path, share: float) -> float:
    return auroc(product, patchcore(product, share))


def rate(product: Path, scoring: Scoring) -> float:
    """The images a second, from files to scores and heatmaps, once the model is warm."""
    test = sorted(product.glob("test/*/*"))
    scoring(test[:2])
    start = time.perf_counter()
    scoring(test[-TIMED_IMAGES:])
    return TIMED_IMAGES / (time.perf_counter() - start)


def ours(product: Path) -> Scoring:
    detector = DefectDetector.load(MODELS / f"{product.name}.safetensors")
    return lambda paths: [detection.score for detection in detector.inspect(paths)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Run benchmarks.defects first.")
    parser.add_argument("data", type=Path, help="the folder that holds the products")
    parser.add_argument("--products", nargs="+", default=PRODUCTS)
    parser.add_argument("--rates-only", action="store_true", help="the AUROCs take half an hour")
    arguments = parser.parse_args()
    figures, rates = defaultdict(list), defaultdict(list)
    for product in (arguments.data / name for name in arguments.products):
        rates["lvad-ops"].append(rate(product, ours(product)))
        for share in CORESETS:
            name = f"PatchCore, {share:.0%}"
            if not arguments.rates_only:
                figures[name].append(patchcore_auroc(product, share))
            rates[name].append(rate(product, of_same_size(product, share)))
    if figures:
        tables.header("Image AUROC", *arguments.products, "Mean")
    for name, row in figures.items():
        tables.row(name, *row, float(np.mean(row)))
    tables.header("Images a second", *arguments.products, "All")
    for name, row in rates.items():
        tables.row(name, *(f"{each:.1f}" for each in [*row, harmonic_mean(row)]))


if __name__ == "__main__":
    main()
