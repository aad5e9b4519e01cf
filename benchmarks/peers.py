"""The default against cleanlab's and PyOD's outlier scores, on the same vectors."""

import argparse
from pathlib import Path

import numpy as np
from cleanlab.outlier import OutOfDistribution
from pyod.models import ecod, iforest, knn, lof, ocsvm
from sklearn.preprocessing import normalize

from benchmarks import tables
from benchmarks.protocol import BRIEF_LEVELS, ROWS, Method, auroc_by_level, lvad

MOST_NORMAL = 2000


def unit(vectors: np.ndarray) -> np.ndarray:
    """The paper's normalisation, which the peers get too."""
    return normalize(vectors - vectors.mean(axis=1, keepdims=True))


def pyod(detector, **parameters) -> Method:
    return lambda vectors: detector(**parameters).fit(unit(vectors)).decision_scores_


METHODS: dict[str, Method] = {
    "lvad-ops": lvad(),
    "cleanlab": lambda x: -OutOfDistribution().fit_score(features=unit(x), verbose=False),
    "kNN": pyod(knn.KNN),
    "LOF": pyod(lof.LOF, algorithm="brute"),
    "ECOD": pyod(ecod.ECOD),
    "Isolation Forest": pyod(iforest.IForest, random_state=0),
    "OC-SVM": pyod(ocsvm.OCSVM, gamma="scale"),
    "Distance to the mean": lambda x: np.linalg.norm(unit(x) - unit(x).mean(axis=0), axis=1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    root = parser.parse_args().data
    sets = [(row.load(root), row) for row in ROWS.values()]
    tables.header("Method", *ROWS, "Mean")
    for name, method in METHODS.items():
        levels = [auroc_by_level(method, *each, BRIEF_LEVELS, MOST_NORMAL) for each in sets]
        tables.row(name, *map(float, np.mean(levels, axis=1)), float(np.mean(levels)))


if __name__ == "__main__":
    main()
