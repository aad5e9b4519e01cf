"""What each preset's threshold flags: in clean classes, and with outliers added to them."""

import argparse
from dataclasses import asdict
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import datasets, tables
from lvad_ops import LVAD
from lvad_ops.audits.calibration import calibration_of
from lvad_ops.settings import PRESETS, FeatureSettings

SETS = ("imagenette", "cifar10", "cats_vs_dogs", "aerial", "clothing")
PER_CLASS, SEEDS = 250, 3


def trials(model: LVAD, data: datasets.Labelled, share: float) -> list[list[np.ndarray]]:
    """For each class and seed, the scores and which images are outliers, of shape (2, n)."""
    return [
        [
            np.stack([model.fit(vectors).anomaly_score(vectors), is_outlier])
            for seed in range(SEEDS if share else 1)
            for vectors, is_outlier in [datasets.contaminate(data, (int(label),), share, seed)]
        ]
        for label in np.unique(data[1])
    ]


def figures(model: LVAD, data: datasets.Labelled) -> list[float]:
    clean, few, many = (trials(model, data, share) for share in (0, 0.05, 0.2))
    flagged = [(scores > model.threshold).mean() for ((scores, _),) in clean]
    auroc = np.mean([roc_auc_score(t[1], t[0]) for seeds in few + many for t in seeds])

    def recalls(classes: list[list[np.ndarray]]) -> list[float]:
        pooled = (np.hstack(seeds) for seeds in classes)
        return [(scores[is_outlier > 0] > model.threshold).mean() for scores, is_outlier in pooled]

    return [
        *(auroc, np.mean(flagged), max(flagged)),
        *(np.mean(recalls(few)), min(recalls(few)), np.mean(recalls(many))),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=list(PRESETS))
    arguments = parser.parse_args()
    tables.header(
        *("Preset", "Set", "AUROC", "Flagged when clean", "Worst class"),
        *("Recall at 5%", "Worst class", "Recall at 20%"),
    )
    for preset in arguments.presets:
        settings, rows = FeatureSettings(preset=preset), []
        model = LVAD(**asdict(calibration_of(settings.backbone, settings.image_size)))
        for name in SETS:
            data = datasets.features(arguments.data / name, per_class=PER_CLASS, preset=preset)
            rows.append(figures(model, data))
            tables.row(preset, name, *map(float, rows[-1]))
        tables.row(preset, "Mean", *map(float, np.mean(rows, axis=0)))
        products = datasets.features(
            arguments.data / "defects", "*/train/good/*", PER_CLASS, preset=preset
        )
        tables.row(preset, "defects", *map(float, figures(model, products)))


if __name__ == "__main__":
    main()
