"""The default detector, through `lvad-ops train` and `lvad-ops inspect`, on MVTec-style folders."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image
from sklearn.metrics import roc_auc_score

from benchmarks import tables
from benchmarks.commands import command
from lvad_ops import DefectDetector, RetrainSettings

# Each run is "product:seed:share", where that share of the training folder is defective.
RUNS = [
    *(f"screw:{seed}:0" for seed in range(3)),
    *("bottle:0:0", "capsule:0:0", "fryum:0:0", "screw:0:0.05", "capsule:0:0.05"),
]


def arrange(product: Path, scratch: Path, share: float, seed: int) -> None:
    """Link `good/` and `test/`, with defects moved from the second to the first."""
    good, test = sorted(product.glob("train/good/*")), sorted(product.glob("test/*/*"))
    defects = [path for path in test if path.parent.name != "good"]
    mixed_in = np.random.default_rng(seed).permutation(defects)[
        : round(len(good) * share / (1 - share))
    ]
    links = {f"good/{n}{path.suffix}": path for n, path in enumerate([*good, *mixed_in])}
    links |= {path.relative_to(product): path for path in test if path not in mixed_in}
    for name, path in links.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).symlink_to(path.resolve())


def pixel_auroc(product: Path, model: str, paths: list[str]) -> float | str:
    """The heatmaps' AUROC over every third pixel in each direction, at the original size."""
    if not (product / "ground_truth").exists():
        return "no masks"
    detector, heat, truth = DefectDetector.load(model), [], []
    for path in map(Path, paths):
        heatmap = detector.inspect(product / "test" / path).heatmap
        masks = (
            []
            if path.parent.name == "good"
            else (product / "ground_truth" / path.parent).glob(f"{path.stem}*")
        )
        mask = next(
            (np.asarray(Image.open(m).convert("L")) > 0 for m in masks),
            np.zeros(heatmap.shape, bool),
        )
        heat.append(heatmap[::3, ::3].ravel())
        truth.append(mask[::3, ::3].ravel())
    return float(roc_auc_score(np.concatenate(truth), np.concatenate(heat)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the products")
    parser.add_argument("--runs", nargs="+", default=RUNS)
    parser.add_argument("--image-size", type=int, default=RetrainSettings().image_size)
    arguments = parser.parse_args()
    tables.header(
        "Product",
        "Seed",
        "Defects in training",
        "Image AUROC",
        "Pixel AUROC",
        "Good flagged",
        "Defects flagged",
        "Training",
    )
    for run in arguments.runs:
        name, seed, share = run.split(":")
        with tempfile.TemporaryDirectory() as temporary:
            scratch = Path(temporary)
            arrange(arguments.data / name, scratch, float(share), int(seed))
            home = ("--home", scratch / "home")
            settings = ("--seed", seed, "--image-size", arguments.image_size)
            trained, seconds, memory = command("train", scratch / "good", *settings, *home)
            rows = pq.read_table(
                command("inspect", scratch / "test", *home)[0]["results"]
            ).to_pydict()
            defective, flagged = np.array(rows["label"]) != "good", np.array(rows["flagged"])
            pixels = (
                pixel_auroc(arguments.data / name, trained["model"], rows["path"])
                if share == "0"
                else ""
            )
        tables.row(
            name,
            seed,
            f"{float(share):.0%}",
            float(roc_auc_score(defective, rows["score"])),
            pixels,
            *(f"{flagged[kind].sum()} of {kind.sum()}" for kind in (~defective, defective)),
            f"{seconds:.0f} s, {memory:.1f} GB",
        )


if __name__ == "__main__":
    main()
