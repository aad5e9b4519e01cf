"""What the default threshold flags: in clean classes, and of strangers added to them."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import datasets, tables
from lvad_ops import LVAD

SHARES = (0.05, 0.2)
SEEDS = 3


def flagged_shares(data: datasets.Labelled, share: float) -> list[float]:
    """For each class: of its strangers, or of all its images if it has none."""
    shares = []
    for normal in np.unique(data[1]):
        for seed in range(SEEDS if share else 1):
            vectors, is_odd = datasets.contaminate(data, (int(normal),), share, seed)
            flagged = LVAD().fit_predict(vectors) == -1
            shares.append(flagged[is_odd].mean() if share else flagged.mean())
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    root = parser.parse_args().data
    sets = dict.fromkeys(("imagenette", "cats_vs_dogs", "cifar10"), "*/*")
    caught = (f"Caught, of {share:.0%} strangers" for share in SHARES)
    tables.header("Set", "Flagged when clean", "Worst class", *caught)
    for name, pattern in {**sets, "defects": "*/train/good/*"}.items():
        data = datasets.features(root / name, pattern)
        clean = flagged_shares(data, 0)
        figures = [np.mean(clean), max(clean), *(np.mean(flagged_shares(data, s)) for s in SHARES)]
        tables.row(name, *(f"{figure:.1%}" for figure in figures))


if __name__ == "__main__":
    main()
