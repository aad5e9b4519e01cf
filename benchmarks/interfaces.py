"""Each feature through Python, the command line and Airflow, as whole processes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import tables
from benchmarks.speed import linked

BIN = Path(sys.executable).parent
# For each size: every how many photos are audited, and the product that is trained on.
SIZES = {"small": (11, "cookie"), "large": (1, "tiles")}
DAGS = """
from lvad_ops import audit_dag, inspect_dag, retrain_dag

# Airflow runs each of these by hand.
audit_dag("{0}/photos", name="photos", dag_id="photos", schedule=None)
audit_dag("{0}/good", name="parts", dag_id="good", schedule=None)
retrain_dag("parts", dag_id="train", schedule=None)
inspect_dag("{0}/one", name="parts", dag_id="one", schedule=None)
inspect_dag("{0}/many", name="parts", dag_id="many", schedule=None)
"""
# For each feature: a statement of Python, the command's arguments, and the DAGs that do it.
FEATURES = {
    "Audit": ("audit('photos', name='photos')", "audit photos --name photos", "photos"),
    "Audit after ten new files": (
        "audit('photos', name='photos')",
        "audit photos --name photos",
        "photos",
    ),
    "A decision": (
        "last_audit('photos').decide('remove', '{image}')",
        "review remove {image} --name photos",
        "",
    ),
    "Export as folders": (
        "last_audit('photos').export('out', format='folders')",
        "export out --as folders --name photos",
        "",
    ),
    "Training, with its audit": (
        "train('good', name='parts')",
        "train good --name parts",
        "good train",
    ),
    "Inspecting one image": ("inspect('one', name='parts')", "inspect one --name parts", "one"),
    "Inspecting many": ("inspect('many', name='parts')", "inspect many --name parts", "many"),
}
INTERFACES = ("Python", "Command line", "Airflow")


def lines(interface: str, feature: str, image: str) -> list[list]:
    statement, arguments, dags = (text.format(image=image) for text in FEATURES[feature])
    return {
        "Python": [[sys.executable, "-c", f"import lvad_ops; lvad_ops.{statement}"]],
        "Command line": [[BIN / "lvad-ops", *arguments.split()]],
        "Airflow": [[BIN / "airflow", "dags", "test", dag] for dag in dags.split()],
    }[interface]


def seconds(interface: str, root: Path, size: str, features: list[str]) -> Iterator[float | None]:
    """Run the features in a new home, and yield the time of each that this interface has."""
    step, product = SIZES[size]
    photos = sorted((root / "clothing").glob("*/*"))[::step]
    parts = root / "defects" / product
    incoming, late = sorted(parts.glob("test/*/*")), photos[:: len(photos) // 10][:10]
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        linked([photo for photo in photos if photo not in late], scratch / "photos")
        linked(sorted(parts.glob("train/good/*")), scratch / "good")
        linked(incoming[:1], scratch / "one")
        linked(incoming[1:], scratch / "many")
        (scratch / "dags").mkdir()
        (scratch / "dags/all.py").write_text(DAGS.format(scratch))
        environment = os.environ | {
            "LVAD_OPS_HOME": f"{scratch}/home",
            "AIRFLOW_HOME": str(scratch),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        }

        def run(line: list) -> float:
            start = time.perf_counter()
            done = subprocess.run(line, cwd=scratch, env=environment, capture_output=True)
            if done.returncode:
                raise SystemExit(f"{line}: {(done.stdout + done.stderr).decode()[-3000:]}")
            return time.perf_counter() - start

        if interface == "Airflow":
            run([BIN / "airflow", "db", "migrate"])
        image = f"{photos[1].parent.name}/{photos[1].name}"
        for feature in features:
            if feature == "Audit after ten new files":
                linked(late, scratch / "photos")
            yield sum(map(run, lines(interface, feature, image))) or None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--features", type=int, default=len(FEATURES), help="the first so many")
    arguments = parser.parse_args()
    root, features = arguments.data.resolve(), list(FEATURES)[: arguments.features]
    for size in arguments.sizes:
        tables.header(f"Seconds, {size}", *INTERFACES)
        # The interfaces take turns, so that a change in the machine's speed affects them alike.
        runs = [seconds(interface, root, size, features) for interface in INTERFACES]
        for feature, *times in zip(features, *runs, strict=True):
            tables.row(feature, *(f"{each:.1f}" if each else "" for each in times))


if __name__ == "__main__":
    main()
