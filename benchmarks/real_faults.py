"""Human label errors and real or edited copies, against cleanlab, CleanVision and imagededup."""

import argparse
import contextlib
import io
import tempfile
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import timm
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from cleanvision import Imagelab
from imagededup.methods import CNN
from imagededup.utils import CustomModel
from imagededup.utils.models import MobilenetV3
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import average_precision_score, precision_recall_fscore_support
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

import lvad_ops
from benchmarks import edits, tables

# imagededup's own architecture, with weights from the hub that the product's come from.
MOBILENET = "mobilenetv3_small_100.lamb_in1k"
# Its default, and a value on either side.
SIMILARITIES = (0.85, 0.9, 0.95)

Found = set[frozenset[str]]


def audit(folder: Path, **settings) -> tuple[pd.DataFrame, np.ndarray]:
    with tempfile.TemporaryDirectory() as home:
        result = lvad_ops.audit(folder, home=home, settings=lvad_ops.AuditSettings(**settings))
        return result.to_pandas(), result.embeddings()


def labels(data: Path) -> None:
    results, vectors = audit(data / "cifar10n/images")
    truth = pd.read_csv(data / "cifar10n/truth.csv", index_col="path").true_label
    is_wrong = results.label.to_numpy() != truth[results.path].to_numpy()

    def row(name: str, scores, flagged) -> None:
        figures = precision_recall_fscore_support(is_wrong, flagged, average="binary")[:3]
        tables.row(name, float(average_precision_score(is_wrong, scores)), *map(float, figures))

    tables.header("Method", "Average precision", "Precision", "Recall", "F1")
    row("lvad-ops", results.label_score, results.suggested_label.notna())
    given, points = np.unique(results.label, return_inverse=True)[1], normalize(vectors)
    tuned = LogisticRegressionCV(Cs=[1, 3, 10, 30], cv=3, scoring="neg_log_loss", max_iter=500)
    chances = cross_val_predict(tuned, points, given, cv=5, method="predict_proba")
    for rule in ("prune_by_noise_rate", "both", "confident_learning"):
        flagged = find_label_issues(given, chances, filter_by=rule, n_jobs=1)
        row(f"cleanlab, `{rule}`", -get_label_quality_scores(given, chances), flagged)


def _pairs_within(groups) -> Found:
    return {frozenset(pair) for group in groups for pair in combinations(group, 2)}


def ours(folder: Path) -> dict[str, Found]:
    results, _ = audit(folder, layout="flat")
    return {"lvad-ops": _pairs_within(results.groupby("duplicate_group").path.agg(list))}


def cleanvision(folder: Path) -> dict[str, Found]:
    lab, kinds = Imagelab(str(folder)), ("exact_duplicates", "near_duplicates")
    lab.find_issues({kind: {} for kind in kinds}, verbose=False)
    groups = (group for kind in kinds for group in lab.info[kind]["sets"])
    names = ([str(Path(path).relative_to(folder)) for path in group] for group in groups)
    return {"CleanVision": _pairs_within(names)}


def imagededup(folder: Path) -> dict[str, Found]:
    model = timm.create_model(MOBILENET, pretrained=True, num_classes=0).eval()
    # Like imagededup, this pools the last convolution's output.
    model.conv_head = model.norm_head = model.act2 = type(model.classifier)()
    finder = CNN(verbose=False, model_config=CustomModel(MOBILENET, model, MobilenetV3.transform))
    vectors = finder.encode_images(folder, recursive=True)
    near = finder.find_duplicates(
        encoding_map=vectors, min_similarity_threshold=min(SIMILARITIES), scores=True
    )
    return {
        f"imagededup, {least}": {
            frozenset((a, b)) for a, others in near.items() for b, score in others if score >= least
        }
        for least in SIMILARITIES
    }


def copies(data: Path, scratch: Path) -> None:
    def compare(folder: Path, rows: dict[str, Callable[[Found], object]]) -> None:
        found = {}
        for method in (ours, cleanvision, imagededup):
            with contextlib.redirect_stdout(io.StringIO()):
                found |= method(folder.resolve())
        for name, figure in rows.items():
            tables.row(name, *map(figure, found.values()))

    def share_of(pairs) -> Callable[[Found], str]:
        return lambda found: f"{np.mean([frozenset(pair) in found for pair in pairs]):.0%}"

    def grouped(found: Found) -> int:
        return len({name for pair in found for name in pair})

    tables.header("", "lvad-ops", "CleanVision", *(f"imagededup, {s}" for s in SIMILARITIES))
    truth = pd.read_csv(data / "cifair/truth.csv")
    listed = set(map(frozenset, truth[["test", "train"]].to_numpy()))

    def unlisted_leaks(found: Found) -> int:
        return sum(len({name.split("/")[0] for name in pair}) > 1 for pair in found - listed)

    same_shot = truth[truth.kind == "same_shot"][["test", "train"]].to_numpy()
    rows = {"ciFAIR: same shot": share_of(same_shot), "ciFAIR: unlisted pairs": unlisted_leaks}
    compare(data / "cifair/images", rows)

    photos = [
        path
        for name, step in (("imagenette", 8), ("clothing", 4), ("aerial", 4))
        for path in sorted((data / name).glob("*/*"))[::step]
    ]
    planted = edits.edited_photos(photos, scratch / "edited")
    every = {frozenset(pair) for pairs in planted.values() for pair in pairs}
    rows = {name.capitalize(): share_of(pairs) for name, pairs in planted.items()}
    compare(scratch / "edited", rows | {"Other pairs": lambda found: len(found - every)})
    compare(edits.receipts(scratch / "receipts"), {"Receipts grouped, of 60": grouped})
    for good in sorted(data.glob("defects/*/train/good")):
        name = f"{good.parts[-3].capitalize()} grouped, of {len(list(good.iterdir()))}"
        compare(good, {name: grouped})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--tables", nargs="+", choices=["labels", "copies"])
    arguments = parser.parse_args()
    wanted = arguments.tables or ["labels", "copies"]
    if "labels" in wanted:
        labels(arguments.data)
    if "copies" in wanted:
        with tempfile.TemporaryDirectory() as scratch:
            copies(arguments.data, Path(scratch))


if __name__ == "__main__":
    main()
