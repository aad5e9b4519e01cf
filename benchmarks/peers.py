"""The default against cleanlab's and PyOD's outlier scores, on the same vectors."""

import argparse
from pathlib import Path

import numpy as np
from cleanlab.outlier import OutOfDistribution
from pyod.models import ecod, iforest, knn, lof, ocsvm
from sklearn.preprocessing import normalize

from benchmarks import tables
from benchmarks.protocol import BRIEF_LEVELS, ROWS, Method, auroc_by_level, lvad
from lvad_ops.methods.deviation import directions

MOST_NORMAL = 2000


def unit(vectors: np.ndarray) -> np.ndarray:
    """Apply the LVAD paper's normalisation, which the other libraries get too."""
    return normalize(vectors - vectors.mean(axis=1, keepdims=True))


def pyod(detector, **parameters) -> Method:
    return lambda points: detector(**parameters).fit(points).decision_scores_


PEERS: dict[str, Method] = {
    "cleanlab": lambda points: -OutOfDistribution().fit_score(features=points, verbose=False),
    "kNN": pyod(knn.KNN),
    "LOF": pyod(lof.LOF, algorithm="brute"),
    "ECOD": pyod(ecod.ECOD),
    "Isolation Forest": pyod(iforest.IForest, random_state=0),
    "OC-SVM": pyod(ocsvm.OCSVM, gamma="scale"),
    "Distance to the mean": lambda points: np.linalg.norm(points - points.mean(axis=0), axis=1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    root = parser.parse_args().data
    sets = [(row.load(root), row) for row in ROWS.values()]

    def by_row(method: Method, prepare=np.asarray) -> list[float]:
        return [
            float(np.mean(auroc_by_level(method, (prepare(x), y), row, BRIEF_LEVELS, MOST_NORMAL)))
            for (x, y), row in sets
        ]

    tables.header("Method", *ROWS, "Mean", "With our square root")
    ours = by_row(lvad())
    tables.row("lvad-ops", *ours, np.mean(ours), "")
    for name, peer in PEERS.items():
        plain = by_row(peer, unit)
        tables.row(name, *plain, np.mean(plain), np.mean(by_row(peer, directions)))


if __name__ == "__main__":
    main()
