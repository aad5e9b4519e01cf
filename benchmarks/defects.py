"""The default detector, through `lvad_ops.train` and `lvad_ops.inspect`, on MVTec-style folders."""

import argparse
import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from sklearn.metrics import roc_auc_score

import lvad_ops
from benchmarks import ensemble_weights, localisation, tables
from lvad_ops.defects.detectors.ensemble.features import Features

PRODUCTS = ("screw", "capsule", "bottle", "fryum", "solar", "tiles", "cookie")
# Beside "clean": ten known defects, and 5% of defects among the good images.
VARIANTS = ("clean", "known", "mixed")
KNOWN_DEFECTS, MIXED_SHARE = 10, 0.05
MODELS = Path(__file__).with_name(".cache") / "models"


def arrange(product: Path, scratch: Path, variant: str, seed: int) -> None:
    """Link `good/`, `known/` and `test/`. The defects that training sees leave the test set."""
    rng = np.random.default_rng(seed)
    good, test = sorted(product.glob("train/good/*")), sorted(product.glob("test/*/*"))
    defects = list(rng.permutation([path for path in test if path.parent.name != "good"]))
    known = defects[:KNOWN_DEFECTS] if variant == "known" else []
    mixed = (
        defects[: round(len(good) * MIXED_SHARE / (1 - MIXED_SHARE))] if variant == "mixed" else []
    )
    links = {f"good/{n}{path.suffix}": path for n, path in enumerate(good + mixed)}
    links |= {f"known/{n}{path.suffix}": path for n, path in enumerate(known)}
    links |= {path.relative_to(product): path for path in test if path not in known + mixed}
    for name, path in links.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).symlink_to(path.resolve())


@contextmanager
def embedding_each_frame_once() -> Iterator[None]:
    """A product's variants share most of their frames. No time is measured here."""
    embed, seen = Features._of_frame, {}

    def remembered(features: Features, frame: np.ndarray) -> np.ndarray:
        key = (features.output, hashlib.sha1(frame.tobytes()).digest())
        return seen[key] if key in seen else seen.setdefault(key, embed(features, frame))

    with mock.patch.object(Features, "_of_frame", remembered):
        yield


def run(product: Path, variant: str, settings: lvad_ops.RetrainSettings) -> tuple:
    """Return the results of the inspection, and its pixel AUROC and AUPRO."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        arrange(product, scratch, variant, settings.seed)
        known, home = scratch / "known" if variant == "known" else None, scratch / "home"
        is_default = variant == "clean" and settings == lvad_ops.RetrainSettings()
        with ensemble_weights.recording(product if is_default else None):
            trained = lvad_ops.train(scratch / "good", defects=known, settings=settings, home=home)
        if not trained.promoted:
            raise SystemExit(f"{product.name} was refused. {' '.join(trained.breaches)}")
        if is_default:
            MODELS.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(trained.to_dict()["model"], MODELS / f"{product.name}.safetensors")
        inspected = lvad_ops.inspect(scratch / "test", home=home)
        rows = inspected.to_pandas().set_index("path")
        heatmaps = ((Path(path), inspected.heatmap(path)) for path in rows.index)
        has_masks = variant == "clean" and (product / "ground_truth").exists()
        return rows, localisation.measure(product, heatmaps) if has_masks else ("", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the products")
    parser.add_argument("--products", nargs="+", default=PRODUCTS)
    parser.add_argument("--variants", nargs="+", default=VARIANTS, choices=VARIANTS)
    parser.add_argument("--preset")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    settings = lvad_ops.RetrainSettings(preset=arguments.preset, seed=arguments.seed)
    tables.header(
        *("Product", "Variant", "Image AUROC", "Clean model on these images"),
        *("Good flagged", "Defects flagged", "Pixel AUROC", "AUPRO"),
    )
    for name in arguments.products:
        clean = None
        with embedding_each_frame_once():
            for variant in arguments.variants:
                rows, pixels = run(arguments.data / name, variant, settings)
                clean = rows if variant == "clean" else clean
                defective, before = rows.label != "good", ""
                if clean is not None and variant != "clean":
                    same = clean.loc[rows.index]
                    recall = same.flagged[defective].mean()
                    before = f"{roc_auc_score(defective, same.score):.4f}, recall {recall:.2f}"
                tables.row(
                    name,
                    variant,
                    f"{roc_auc_score(defective, rows.score):.4f}",
                    before,
                    *(
                        f"{rows.flagged[kind].sum()} of {kind.sum()}"
                        for kind in (~defective, defective)
                    ),
                    *pixels,
                )


if __name__ == "__main__":
    main()
