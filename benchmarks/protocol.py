"""The LVAD paper's protocol: some classes are normal; fit and score the same shuffled set."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import roc_auc_score

from benchmarks import datasets
from lvad_ops import LVAD

# Each share of outliers, with the number of seeds to average. The lowest may have just one outlier.
LEVELS = {0.001: 5, 0.01: 5, 0.1: 1, 0.2: 1, 0.3: 1}
# Tables that compare many methods use fewer levels.
BRIEF_LEVELS = {0.01: 1, 0.1: 1, 0.3: 1}
_THREE = ((0, 1, 2), (5, 6, 7), (1, 4, 8))

# A method maps vectors to their anomaly scores.
Method = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Row:
    folder: str
    # The groups of normal classes. By default, each class is normal in turn.
    normal: tuple[tuple[int, ...], ...] | None = None
    # The split of a set in idx format, whose pixels take the place of features.
    split: str | None = None

    def load(self, root: Path, **settings) -> datasets.Labelled:
        if self.split is None:
            return datasets.features(root / self.folder, **settings)
        folder = datasets.FASHION_MNIST if self.folder == "fashion_mnist" else root / self.folder
        return datasets.pixels(folder, self.split)


ROWS = {
    "CIFAR-10": Row("cifar10"),
    "Cats vs dogs": Row("cats_vs_dogs"),
    "Imagenette": Row("imagenette"),
    "Fashion-MNIST": Row("fashion_mnist", split="train"),
    "MNIST": Row("mnist", split="t10k"),
    "CIFAR-10 x3": Row("cifar10", _THREE),
    "Imagenette x3": Row("imagenette", _THREE),
    "Fashion-MNIST x3": Row("fashion_mnist", ((0, 6, 8), (0, 7, 9), (1, 2, 4)), "t10k"),
}


def lvad(**parameters) -> Method:
    return lambda vectors: -LVAD(**parameters).fit(vectors).score_samples(vectors)


def auroc_by_level(
    method: Method, data: datasets.Labelled, row: Row, levels=LEVELS, most_normal: int | None = None
) -> list[float]:
    def auroc(vectors: np.ndarray, is_outlier: np.ndarray) -> float:
        return roc_auc_score(is_outlier, method(vectors))

    groups = row.normal or [(int(label),) for label in np.unique(data[1])]
    with Parallel(n_jobs=-1, max_nbytes=None) as parallel:
        return [
            float(
                np.mean(
                    parallel(
                        delayed(auroc)(
                            *datasets.contaminate(data, normal, share, seed, most_normal)
                        )
                        for normal in groups
                        for seed in range(seeds)
                    )
                )
            )
            for share, seeds in levels.items()
        ]
