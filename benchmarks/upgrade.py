"""Whether new images look drifted beside features that the first release has cached."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import tables
from benchmarks.startup import CHECKOUT
from lvad_ops import LVAD, AuditSettings
from lvad_ops.methods import drift
from lvad_ops.methods.defaults import DRIFT_FALSE_ALARM_RATE

SETS = (*(f"defects/{p}/train/good" for p in ("bottle", "capsule", "screw")), "imagenette/tench")
IMAGES, KNOWN, TRIALS = 190, 130, 20
EMBED = f"""
import importlib, sys, pathlib, numpy, benchmarks.datasets as d
Backbone = importlib.import_module(sys.argv[3]).Backbone
paths = sorted(pathlib.Path(sys.argv[1]).iterdir())[:{IMAGES}]
numpy.save(sys.argv[2], d.embed(Backbone(d.FeatureSettings(backbone="resnet50.tv_in1k")), paths))
"""


def features(checkout: Path, backbone_module: str, folder: Path) -> np.ndarray:
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        line = [sys.executable, "-c", EMBED, folder, file.name, backbone_module]
        subprocess.run(line, cwd=checkout, check=True)
        return np.load(file.name)


def trial(old: np.ndarray, new: np.ndarray, seed: int) -> tuple[bool, bool, float]:
    """Whether the test and the gate react, and how much the scores of ten new images rise."""
    order = np.random.default_rng(seed).permutation(IMAGES)
    old, new = old[order], new[order]
    known = drift.KnownImages(old[:KNOWN])
    shift = known.test(known.novelty(new[KNOWN:]))
    before, after = (
        LVAD().fit(X).anomaly_score(X[-10:]).mean() for X in (old, np.r_[old[:-10], new[-10:]])
    )
    is_large = drift.is_large(shift, AuditSettings().max_drift, among=IMAGES)
    return shift.p_value < DRIFT_FALSE_ALARM_RATE, is_large, after - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("release", type=Path, help="a checkout of the first release")
    arguments = parser.parse_args()
    tables.header("Set", f"Test, of {TRIALS}", "Gate", "Rise in score")
    for name in SETS:
        folder = (arguments.data / name).resolve()
        old = features(arguments.release, "lvad_ops.images.backbone", folder)
        new = features(CHECKOUT, "lvad_ops.backbones.backbone", folder)
        tested, failed, rise = np.transpose([trial(old, new, seed) for seed in range(TRIALS)])
        tables.row(name, int(tested.sum()), int(failed.sum()), f"{rise.mean():+.2f}")


if __name__ == "__main__":
    main()
