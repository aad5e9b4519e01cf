"""A year of nightly audits of a folder whose oldest photos make way for new ones."""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks import tables
from benchmarks.generated import STAGES
from lvad_ops.folder import Folder
from lvad_ops.settings import AuditSettings, RetentionSettings
from lvad_ops.stages.extract import extract
from lvad_ops.stages.plan import plan
from lvad_ops.stages.retention.prune import prune
from lvad_ops.stages.scan import scan
from lvad_ops.store.records import Origin
from lvad_ops.store.store import Store

PRESENT, NIGHTLY = 200, 10
SHOWN_NIGHTS = (30, 90, 180, 365)
SECONDS_A_DAY = 86_400


def audit(store: Store, source: Folder) -> None:
    # The backbone's size has no bearing on what is measured here.
    settings = AuditSettings(backbone="resnet18.tv_in1k", image_size=32)
    run = store.start_run("nightly", "audit", Origin(dag_id="nightly", run_id="nightly"))
    step = [extract(store, plan(store, scan(store, run, source, settings), settings), 0, source)]
    for stage in STAGES:
        step = stage(store, step, settings)


def files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--delete-runs-after-days", type=int)
    arguments = parser.parse_args()
    settings = RetentionSettings(delete_runs_after_days=arguments.delete_runs_after_days)
    # By name, which mixes the classes.
    photos = sorted(arguments.photos.resolve().glob("*/*"), key=lambda path: path.name[::-1])
    tables.header("Night", "Cache, MB", "Cache files", "Runs, MB", "Audit, s", "Pruning, s")
    with tempfile.TemporaryDirectory() as scratch:
        source, root = Path(scratch, "photos"), Path(scratch, "store")
        source.mkdir()
        for night in range(1, max(SHOWN_NIGHTS) + 1):
            present = {
                f"{n}.jpg": photos[n] for n in range(night * NIGHTLY, night * NIGHTLY + PRESENT)
            }
            for name in present.keys() ^ {path.name for path in source.iterdir()}:
                (source / name).symlink_to(present[name]) if name in present else (
                    source / name
                ).unlink()
            start = time.perf_counter()
            audit(Store(Folder.at(root)), Folder.at(source))
            audited = time.perf_counter()
            prune(Store(Folder.at(root)), settings)
            if night in SHOWN_NIGHTS:
                seconds = (audited - start, time.perf_counter() - audited)
                cache, runs = files(root / "cache"), files(root / "runs")
                sizes = [f"{sum(p.stat().st_size for p in f) / 1e6:.1f}" for f in (cache, runs)]
                tables.row(night, sizes[0], len(cache), sizes[1], *(f"{s:.1f}" for s in seconds))
            for path in files(root):
                os.utime(path, (0, path.stat().st_mtime - SECONDS_A_DAY))


if __name__ == "__main__":
    main()
