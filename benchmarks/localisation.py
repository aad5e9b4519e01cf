"""How well heatmaps lie on the masks of an MVTec-style folder."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

# Every third pixel in each direction counts, at the original size.
STEP = 3
# AUPRO's usual limit on the share of good pixels that are flagged.
MAX_FALSE_SHARE = 0.3


def measure(product: Path, heatmaps: Iterable[tuple[Path, np.ndarray]]) -> tuple[float, float]:
    """Return the pixel AUROC, and the AUPRO, in which defects of all sizes count alike."""
    heats, weights = [], []
    for path, heatmap in heatmaps:
        files = (product / "ground_truth" / path.parent).glob(f"{path.stem}[._]*")
        masks = (np.asarray(Image.open(file).convert("L")) > 0 for file in files)
        regions = ndimage.label(next(masks, np.zeros(heatmap.shape)), np.ones((3, 3)))[0]
        regions = regions[::STEP, ::STEP].ravel()
        heats.append(heatmap[::STEP, ::STEP].ravel())
        weights.append(np.where(regions > 0, 1 / np.bincount(regions)[regions], 0))
    heat, weight = np.concatenate(heats), np.concatenate(weights)
    ranked = weight[np.argsort(-heat)]
    # The mean share of each defect that is found by the time that each good pixel is flagged.
    overlap = (np.cumsum(ranked) / ranked.sum())[ranked == 0]
    aupro = overlap[: int(MAX_FALSE_SHARE * len(overlap))].mean()
    return float(roc_auc_score(weight > 0, heat)), float(aupro)
