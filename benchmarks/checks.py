"""Wrong labels and drift, through `lvad_ops.audit` on manifests with planted faults."""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter
from sklearn.metrics import average_precision_score

import lvad_ops
from benchmarks import datasets, tables
from benchmarks.threshold import PER_CLASS, SETS
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.images.decode import decode
from lvad_ops.methods import drift, quality
from lvad_ops.methods.defaults import DRIFT_FALSE_ALARM_RATE


class Bench:
    def __init__(self, data: Path, scratch: Path) -> None:
        self.data, self.scratch, self.rng = data.resolve(), scratch, np.random.default_rng(0)
        self.runs = len(list(scratch.glob("*.csv")))

    def audit(self, labels: dict[Path, str], name: str = "") -> tuple[dict, pd.DataFrame]:
        """Audit labelled files. Return the summary, and the results in the order of `labels`."""
        self.runs += 1
        manifest = self.scratch / f"{self.runs}.csv"
        with manifest.open("w", newline="") as file:
            csv.writer(file).writerows([("path", "label"), *labels.items()])
        audit = lvad_ops.audit(
            manifest, name=name or f"run-{self.runs}", home=self.scratch / "home"
        )
        facts, results = audit.to_dict(), audit.to_pandas()
        results.index = [Path(facts["folder"], path) for path in results.path]
        return facts, results.loc[list(labels)]

    def labels(self) -> None:
        tables.header("Set", "Average precision", "Precision", "Recall", "Right class", "Unflipped")
        for name in SETS:
            folders = sorted((self.data / name).iterdir())
            paths = [path for folder in folders for path in sorted(folder.iterdir())[:PER_CLASS]]
            classes, true = np.unique([path.parent.name for path in paths], return_inverse=True)
            flipped = self.rng.permutation(len(paths)) < 0.1 * len(paths)
            given = (true + flipped * self.rng.integers(1, len(classes), len(paths))) % len(classes)
            noisy, clean = (
                self.audit(dict(zip(paths, classes[labels], strict=True)))[1]
                for labels in (given, true)
            )
            raised = noisy.suggested_label.notna().to_numpy()
            tables.row(
                name,
                float(average_precision_score(flipped, noisy.label_score)),
                flipped[raised].mean(),
                raised[flipped].mean(),
                (noisy.suggested_label == classes[true])[raised & flipped].mean(),
                f"{clean.suggested_label.notna().mean():.2%}",
            )

    def drift(self) -> None:
        """Call the drift test directly on cached features, as there are hundreds of trials."""
        tables.header("Set", "Same class: test", "Gate", "A fifth from another: test", "Gate")
        for name in ("imagenette", "cifar10", "cats_vs_dogs"):
            vectors, labels = datasets.features(self.data / name)
            measured = pd.DataFrame(
                quality.measure(decode(path.read_bytes(), side=quality.SIDE).image)
                for path in sorted((self.data / name).glob("*/*"))
            )
            fired = np.zeros(4, int)
            for _ in range(100):
                own, other = (
                    self.rng.permutation(np.flatnonzero(labels == label))
                    for label in self.rng.permutation(labels.max() + 1)[:2]
                )
                known = own[200:600]
                for column, new in ((0, own[:200]), (2, np.r_[own[:160], other[:40]])):
                    images = drift.KnownImages(vectors[known], measures=measured.iloc[known])
                    shift = images.test(images.novelty(vectors[new], measured.iloc[new]))
                    fired[column : column + 2] += (
                        shift.p_value < DRIFT_FALSE_ALARM_RATE,
                        drift.is_large(shift, AuditSettings().max_drift, among=600),
                    )
            tables.row(name, *fired)

    def batches(self) -> None:
        tables.header("Known", "New", "p", "Effect", "Gate")
        for folder, other in (("imagenette/*", 1), ("defects/screw/train/good", None)):
            folders = sorted(self.data.glob(folder))
            paths = self.rng.permutation(sorted(folders[0].iterdir())).tolist()
            new, known = paths[:200], paths[200:]
            batches = {"the same": new, "blurred": [self._blurred(p) for p in new]}
            if other:
                batches["a fifth from another class"] = [*new[:160], *folders[1].iterdir()][:200]
            for kind, batch in batches.items():
                name = f"drift-{self.runs}"
                self.audit(dict.fromkeys(known, "a"), name)
                facts = self.audit(dict.fromkeys(known + batch, "a"), name)[0]
                found, gate = facts["drift"], "passes" if facts["accepted"] else "fails"
                tables.row(folder, kind, f"{found['p_value']:.2g}", float(found["effect"]), gate)

    def _blurred(self, path: Path) -> Path:
        copy = self.scratch / f"{self.runs}-{path.parent.name}-{path.stem}.jpg"
        Image.open(path).convert("RGB").filter(ImageFilter.GaussianBlur(2)).save(copy, quality=90)
        return copy


def main() -> None:
    parts = ["labels", "drift", "batches"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=parts, default=parts)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the features between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (arguments.keep or Path(temporary)).resolve()
        scratch.mkdir(exist_ok=True)
        for part in arguments.tables:
            getattr(Bench(arguments.data, scratch), part)()


if __name__ == "__main__":
    main()
