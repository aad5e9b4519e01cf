"""The LVAD paper's protocol: each class in turn is normal; fit and score the same set."""

import argparse
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import datasets, tables
from lvad_ops import LVAD

# Share of anomalies, and how many seeds to average: the lowest levels may have just one anomaly.
LEVELS = {0.001: 5, 0.01: 5, 0.1: 1, 0.2: 1, 0.3: 1}
SETS = {
    "cifar10": lambda data: datasets.features(data / "cifar10"),
    "imagenette": lambda data: datasets.features(data / "imagenette"),
    "cats_vs_dogs": lambda data: datasets.features(data / "cats_vs_dogs"),
    "mnist": lambda data: datasets.pixels(data / "mnist", "t10k"),
    "fashion_mnist": lambda _: datasets.pixels(datasets.FASHION_MNIST, "train"),
}


def mean_auroc(data: datasets.Labelled, method: str, share: float) -> float:
    results = []
    for normal in np.unique(data[1]):
        for seed in range(LEVELS[share]):
            vectors, is_odd = datasets.contaminate(data, (int(normal),), share, seed)
            normality = LVAD(method=method).fit(vectors).score_samples(vectors)
            results.append(roc_auc_score(is_odd, -normality))
    return float(np.mean(results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--methods", nargs="+", default=["paper", "neighbourhood"])
    arguments = parser.parse_args()
    tables.header("Set", "Method", *(f"{100 * s:g}%" for s in LEVELS), "Mean", "Range")
    for name in arguments.sets:
        data = SETS[name](arguments.data)
        for method in arguments.methods:
            levels = [mean_auroc(data, method, share) for share in LEVELS]
            tables.row(name, method, *levels, float(np.mean(levels)), float(np.ptp(levels)))


if __name__ == "__main__":
    main()
