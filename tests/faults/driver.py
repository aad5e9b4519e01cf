"""Runs all three pipelines, each task in a process of its own that fails at each write in turn.

A script, because a process that has computed with torch cannot be forked safely.
"""

import json
import multiprocessing
import os
import signal
import stat
import sys
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import safetensors.numpy

import lvad_ops.backbones.conversion  # noqa: F401 (so that no task pays for the import)
from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.training.select import select
from lvad_ops.errors import Unavailable
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from tests import pipelines as steps
from tests.pipelines import ORIGIN


def kill_at(write):
    writes = count(1)

    def fsync(descriptor):
        if next(writes) == write:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = fsync


def fill_the_disk_at(write):
    writes, real = count(1), Path.open

    def open_draft(path, *arguments, **options):
        is_full = path.suffix == ".tmp" and next(writes) >= write
        return real(Path("/dev/full") if is_full else path, *arguments, **options)

    def fsync(descriptor):
        # On a full disk even an empty file fails, as it needs an entry in its folder.
        if stat.S_ISCHR(os.fstat(descriptor).st_mode):
            os.write(descriptor, b" ")

    Path.open, os.fsync = open_draft, fsync


def in_a_process(task, prepare=lambda: None):
    """Run `task` in a child process, and return its result or else a text on how it ended."""
    receiving, sending = multiprocessing.Pipe(duplex=False)

    def child():
        prepare()
        try:
            sending.send(task())
        except Unavailable as error:
            sending.send(str(error))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sending.close()
    try:
        return receiving.recv()
    except EOFError:
        process.join()
        return f"exit {process.exitcode}"


def files_that_open(root):
    """Return the inode of each file that must never change. Raise if any file is half-written."""
    found = {}
    for path in root.rglob("[!.]*.*"):
        if path.suffix == ".parquet":
            pq.ParquetFile(path, page_checksum_verification=True).read()
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            safetensors.safe_open(path, "numpy")
        elif path.suffix == ".html":
            assert path.read_text().rstrip().endswith("</html>")
        # Checkpoints, class models and the latest copies are meant to be replaced.
        if path.is_file() and not {"checkpoints", "lvad", "latest"} & set(path.parts):
            found[path] = path.stat().st_ino
    return found


def main(root, good, incoming, fault, audit_settings, retrain_settings):
    store, endings, known = Store(Folder.at(root)), {}, {}
    fail_at = {"kill": kill_at, "full disk": fill_the_disk_at}[fault]

    def run(run_step, *arguments):
        # Audits and inspections have steps of the same names, which their modules tell apart.
        name = run_step.__module__.removeprefix("lvad_ops.")

        def task():
            # A retry of the first task starts the run again.
            return run_step(store, *(a() if callable(a) else a for a in arguments))

        for write in range(1, 30):
            result = in_a_process(task, lambda write=write: fail_at(write))
            now = in_a_process(lambda: files_that_open(Path(root)))
            assert isinstance(now, dict), f"{name} left a half-written file"
            assert known.items() <= now.items(), f"{name} lost or rewrote a file"
            known.update(now)
            if not isinstance(result, str):
                return result
            endings.setdefault(name, set()).add(result)
        raise AssertionError(result)

    FeatureCache.images_per_part = 8
    good, incoming = Folder.at(good), Folder.at(incoming)
    settings = AuditSettings.model_validate_json(audit_settings)
    step = run(
        steps.scan_for_audit, lambda: store.start_run("set", "audit", ORIGIN), good, settings
    )
    step = [run(steps.extract, run(steps.plan, step, settings), 0, good)]
    for run_step in (steps.fit, steps.score, steps.check, steps.report, steps.gate):
        step = run(run_step, step, settings)

    step = run(select, "set", ORIGIN, RetrainSettings.model_validate_json(retrain_settings), None)
    step = run(steps.train, run(steps.cutpaste, step, good), good)
    run(promote, run(steps.evaluate, step, good, None))

    settings = InspectSettings()
    step = run(steps.scan, lambda: store.start_run("set", "inspect", ORIGIN), incoming, settings)
    step = run(steps.inspection_report, run(steps.inspect, step, incoming), settings)
    run(steps.inspection_gate, step, settings)
    print(json.dumps({name: sorted(seen) for name, seen in endings.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
