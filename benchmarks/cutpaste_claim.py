"""Conditional against plain CutPaste, with the paper's classifier and one schedule for both."""

import argparse
from pathlib import Path

from sklearn.metrics import roc_auc_score

from benchmarks import tables
from lvad_ops import DefectDetector, RetrainSettings


def auroc(product: Path, settings: RetrainSettings) -> float:
    detector = DefectDetector.train(product.glob("train/good/*"), settings)
    test = sorted(product.glob("test/*/*"))
    scores = [detector.inspect(path).score for path in test]
    return float(roc_auc_score([path.parent.name != "good" for path in test], scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the products")
    parser.add_argument("--products", nargs="+", default=["screw", "capsule", "bottle"])
    parser.add_argument("--steps", type=int)
    arguments = parser.parse_args()
    shared = {"detector": "classifier", "image_size": 256, "steps": arguments.steps}
    tables.header("Product", "Plain", "Conditional", "Difference")
    for name in arguments.products:
        plain, conditional = (
            auroc(arguments.data / name, RetrainSettings(cutpaste=kind, **shared))
            for kind in ("plain", "conditional")
        )
        tables.row(name, plain, conditional, f"{conditional - plain:+.3f}")


if __name__ == "__main__":
    main()
