"""One thing changed at a time: LVAD's parameters."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import tables
from benchmarks.protocol import BRIEF_LEVELS, ROWS, auroc_by_level, lvad

PHOTOS = {name: row for name, row in ROWS.items() if row.split is None}
PAPER = {"method": "paper"}
CHANGES = {
    "The default": {},
    "Ergodic normalisation": {"normalization": "ergodic"},
    "10 clusters": {"n_clusters": 10},
    "1 cluster": {"n_clusters": 1},
    "The paper's method": PAPER,
    "Paper, ergodic": PAPER | {"normalization": "ergodic"},
    "Paper, 10 clusters": PAPER | {"n_clusters": 10},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--changes", nargs="+", choices=CHANGES, default=list(CHANGES))
    arguments = parser.parse_args()
    tables.header("Change", *PHOTOS, "Mean")
    for name in arguments.changes:
        parameters = CHANGES[name]
        levels = [
            auroc_by_level(lvad(**parameters), row.load(arguments.data), row, BRIEF_LEVELS)
            for row in PHOTOS.values()
        ]
        tables.row(name, *map(float, np.mean(levels, axis=1)), f"{np.mean(levels):.4f}")


if __name__ == "__main__":
    main()
