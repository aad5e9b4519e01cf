"""What the default threshold flags: in clean classes, and with outliers added to them."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import datasets, tables
from lvad_ops import LVAD
from lvad_ops.settings import PRESETS

# Each share of outliers, with the number of seeds to pool.
LEVELS = {0.01: 3, 0.05: 3, 0.1: 1, 0.2: 1, 0.3: 1}


def flags(data: datasets.Labelled, share: float, seed: int = 0) -> list[np.ndarray]:
    """For each class, whether each image is flagged and whether it is an outlier: shape (2, n)."""
    sets = (datasets.contaminate(data, (int(label),), share, seed) for label in np.unique(data[1]))
    return [
        np.stack([LVAD().fit_predict(vectors) == -1, is_outlier]) for vectors, is_outlier in sets
    ]


def precision_and_recall(data: datasets.Labelled, share: float) -> str:
    flagged, is_outlier = np.hstack(
        [f for seed in range(LEVELS[share]) for f in flags(data, share, seed)]
    )
    return f"{is_outlier[flagged].mean():.2f} / {flagged[is_outlier].mean():.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--preset", choices=PRESETS)
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    sets = dict.fromkeys(("imagenette", "cats_vs_dogs", "cifar10"), "*/*")
    tables.header("Set", "Flagged when clean", "Worst class", *(f"{share:.0%}" for share in LEVELS))
    for name, pattern in {**sets, "defects": "*/train/good/*"}.items():
        data = datasets.features(
            arguments.data / name, pattern, preset=arguments.preset, precision=arguments.precision
        )
        clean = [flagged.mean() for flagged, _ in flags(data, 0)]
        levels = (precision_and_recall(data, share) for share in LEVELS)
        tables.row(name, f"{np.mean(clean):.1%}", f"{max(clean):.1%}", *levels)


if __name__ == "__main__":
    main()
