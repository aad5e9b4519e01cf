"""What int8 does to the ranking of outliers."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks import datasets, tables
from benchmarks.protocol import Row, auroc_by_level, lvad

# The first images of each class. float32 is too slow for all of them.
SETS = {"imagenette": 60, "cifar10": 60, "cats_vs_dogs": 200, "aerial": 50}
# So few images need many draws of outliers.
LEVELS = {0.1: 10, 0.2: 10}
FEATURES = {
    "The default": {},
    "`fast`": {"preset": "fast"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    root = parser.parse_args().data

    def auroc(name: str, **settings) -> float:
        data = datasets.features(root / name, per_class=SETS[name], **settings)
        return float(np.mean(auroc_by_level(lvad(), data, Row(name), LEVELS)))

    tables.header("Features", *SETS, "Mean")
    for label, settings in FEATURES.items():
        int8, exact = (
            np.array([auroc(name, **settings, precision=precision) for name in SETS])
            for precision in ("int8", "float32")
        )
        pairs = [*zip(int8, exact, strict=True), (int8.mean(), exact.mean())]
        tables.row(label, *(f"{ours:.3f} ({ours - theirs:+.4f})" for ours, theirs in pairs))


if __name__ == "__main__":
    main()
