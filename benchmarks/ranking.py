"""How well the default and the paper's method rank outliers, at each contamination."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import tables
from benchmarks.protocol import LEVELS, ROWS, auroc_by_level, lvad


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--methods", nargs="+", default=["paper", "neighbourhood"])
    arguments = parser.parse_args()
    tables.header("Set", "Method", *(f"{100 * s:g}%" for s in LEVELS), "Mean", "Range")
    for name in arguments.sets:
        data = ROWS[name].load(arguments.data)
        for method in arguments.methods:
            levels = auroc_by_level(lvad(method=method), data, ROWS[name])
            tables.row(name, method, *levels, float(np.mean(levels)), float(np.ptp(levels)))


if __name__ == "__main__":
    main()
