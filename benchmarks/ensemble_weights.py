"""What each part of the ensemble adds, and its AUROC with weights chosen on the other products.

It reads the evidence that a run of `benchmarks.defects` has recorded.
"""

import argparse
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

from benchmarks import tables
from lvad_ops.defects.detectors.ensemble import training
from lvad_ops.defects.detectors.ensemble.mixing import Mix, Weights, unsteadiness
from lvad_ops.defects.detectors.ensemble.network import image_scores
from lvad_ops.images.decode import decode
from lvad_ops.images.frames import to_frame

EVIDENCE = Path(__file__).with_name(".cache") / "evidence"
ABLATIONS = {
    "Nearest DINOv2 patch alone": Weights(first_head=0, second_head=0),
    "With CutPaste on DINOv2": Weights(second_head=0),
    "With CutPaste on ResNet-18": Weights(first_head=0),
    "With both, always in full": Weights(steady=math.inf),
    "With no penalty on disagreement": Weights(disagreement=0),
    "The default": Weights(),
}
CHOICES = ((0, 0.25, 0.5), (0, 0.5, 1, 2), (0.4, 0.5, 0.7, math.inf), (0, 0.25, 0.5))
CANDIDATES = [Weights(*values) for values in itertools.product(*CHOICES)]


@contextmanager
def recording(product: Path | None) -> Iterator[None]:
    """Keep each branch's evidence on the good and the test images, from a training in the block."""
    if product is None:
        yield
        return
    found = {}
    embed, fit = training._embed, training._fit_screened

    def embedding(features, images, *others):
        found.update(features=features, frame=images.frame)
        return embed(features, images, *others)

    def fitting(*arguments):
        return found.setdefault("fit", fit(*arguments))

    with mock.patch.multiple(training, _embed=embedding, _fit_screened=fitting):
        yield
    (fitted, trusted), size = found["fit"], found["frame"]
    paths = sorted(product.glob("test/*/*"))
    frames = [to_frame(decode(path.read_bytes(), side=max(size)).image, size) for path in paths]
    recorded = {
        "good": [each.evidence[trusted] for each in fitted],
        "test": [
            torch.stack([each.branch(patches)[0] for patches in features.embed(frames)])
            for each, features in zip(fitted, found["features"], strict=True)
        ],
        "defective": [path.parent.name != "good" for path in paths],
    }
    EVIDENCE.mkdir(parents=True, exist_ok=True)
    torch.save(recorded, EVIDENCE / f"{product.name}.pt")


def auroc(recorded: dict, weights: Weights) -> float:
    heat = Mix(recorded["good"], weights)(torch.cat(recorded["test"], dim=2))
    return float(roc_auc_score(recorded["defective"], image_scores(heat)))


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    products = {file.stem: torch.load(file) for file in sorted(EVIDENCE.glob("*.pt"))}
    tables.header("Heat", *products, "Mean")
    for name, weights in ABLATIONS.items():
        figures = [auroc(each, weights) for each in products.values()]
        tables.row(name, *figures, float(np.mean(figures)))
    grid = np.array(
        [[auroc(each, weights) for each in products.values()] for weights in CANDIDATES]
    )
    chosen = (grid.sum(axis=1, keepdims=True) - grid).argmax(axis=0)
    figures = grid[chosen, np.arange(len(products))]
    tables.row("Weights chosen on the other products", *figures.tolist(), float(figures.mean()))
    unsteady = (f"{unsteadiness(each['good'][1][..., -1]):.2f}" for each in products.values())
    tables.row("Unsteadiness of the ResNet's head", *unsteady, "")


if __name__ == "__main__":
    main()
