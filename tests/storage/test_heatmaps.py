"""Heatmaps outlive `cache/`, also in a store that has them in `cache/inspections/`."""

import errno
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.inspection.records import ScoreCache
from lvad_ops.defects.inspection.report import report as inspection_report
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.training.select import select
from lvad_ops.errors import InputError
from lvad_ops.retention.prune import prune, prune_daily
from lvad_ops.settings import RetentionSettings
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from tests.pictures import broken_part, many, part, put
from tests.pipelines import ORIGIN, run_audit, run_inspection, run_training


@pytest.fixture(scope="module")
def history(tmp_path_factory, tiny, small):
    """A folder with a store and two inboxes, and the inspections of those."""
    root = tmp_path_factory.mktemp("history")
    store = Store(Folder.at(root / "store"))
    run_audit(store, put(root / "good", many("", part, 30)), AuditSettings(**tiny))
    selection = select(store, "set", ORIGIN, RetrainSettings(**small), None)
    promote(store, run_training(store, selection))
    inboxes = [put(root / f"inbox{n}", {"a.png": broken_part(n)}) for n in range(2)]
    return root, [run_inspection(store, inbox, InspectSettings()).step for inbox in inboxes]


@pytest.fixture
def store(history, tmp_path):
    return Store(Folder.at(shutil.copytree(history[0] / "store", tmp_path / "store")))


@pytest.fixture
def old_store(store):
    """The same store, with its heatmaps in `cache/inspections/`."""
    root = Path(store.folder.root)
    (root / "heatmaps/.lvad-ops-output").unlink()
    (root / "heatmaps").rename(root / "cache/inspections")
    return store


def pictures(store, history):
    """Write the inspections' reports again, and return the images that they embed."""
    pages = (inspection_report(store, step, InspectSettings()).page for step in history[1])
    words = [word for page in pages for word in store.read(page).split(b'"')]
    found = [word for word in words if b"data:image/" in word]
    assert len(found) >= 4
    return found


def delete_cache(store):
    shutil.rmtree(store.folder.full("cache"))


def test_heatmaps_and_scores_survive_the_deletion_of_the_cache(store, history):
    before = pictures(store, history)

    delete_cache(store)

    assert pictures(store, history) == before
    assert run_inspection(store, history[0] / "inbox0", InspectSettings()).summary.scored == 0


def test_pruning_after_the_deletion_of_the_cache_leaves_a_usable_store(store):
    delete_cache(store)

    prune_daily(store, RetentionSettings())

    assert store.start_run("set", "audit", ORIGIN)


@pytest.mark.parametrize("mover", ["inspection", "prune"])
def test_old_heatmaps_are_shown_reused_and_moved(old_store, history, mover):
    before = pictures(old_store, history)

    if mover == "prune":
        prune(old_store, RetentionSettings())
    else:
        again = run_inspection(old_store, history[0] / "inbox0", InspectSettings())
        assert again.summary.scored == 0

    assert not old_store.folder.exists("cache/inspections")
    delete_cache(old_store)
    assert pictures(old_store, history) == before


def test_a_move_on_one_disk_keeps_the_ages_that_retention_goes_by(old_store, history):
    for path in Path(old_store.folder.root).glob("cache/inspections/*/*"):
        os.utime(path, (0, 86_400))

    prune(old_store, RetentionSettings())

    parts = ScoreCache(old_store, history[1][0].cache_key).parts().values()
    assert [(p.file.path[:9], p.file.modified.year) for p in parts] == [("heatmaps/", 1970)] * 2


@pytest.mark.parametrize("storage", ["one disk", "two disks", "bucket"])
def test_a_move_that_is_stopped_at_any_point_loses_nothing(
    old_store, history, tmp_path, monkeypatch, storage
):
    store, key = old_store, history[1][0].cache_key
    retired = min(ScoreCache(store, key).parts())
    store.folder.write(f"cache/inspections/{key}/{retired}.retired", b"")
    before = pictures(store, history)
    if storage == "bucket":
        store = Store(Folder.at(f"memory://{tmp_path}"))
        for path in old_store.folder.fs.find(old_store.folder.root):
            name = path.removeprefix(f"{old_store.folder.root}/")
            store.folder.write(name, old_store.folder.read(name))

    def across_disks(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    def stopping(change, left):
        def call(*arguments):
            if "cache/inspections/" in str(arguments) and next(left) <= 0:
                raise KeyboardInterrupt
            return change(*arguments)

        return call

    rename, stops = across_disks if storage == "two disks" else os.rename, 0
    # Each allowance is tried twice, so that a move is also stopped while it resumes.
    for allowed in (n // 2 for n in count()):
        left = count(allowed, -1)
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(os, "rename", stopping(rename, left))
            patch.setattr(Folder, "delete", stopping(Folder.delete, left))
            prune(store, RetentionSettings())
            break
        stops += 1
        assert pictures(store, history) == before
        assert [name for name, p in ScoreCache(store, key).parts().items() if p.mark] == [retired]

    assert stops >= 3
    assert not store.folder.names(f"cache/inspections/{key}")
    assert len(store.folder.names(f"heatmaps/{key}")) == 3
    assert pictures(store, history) == before


def test_a_part_that_moves_while_it_is_looked_for_is_found(old_store, history, monkeypatch):
    before, read = pictures(old_store, history), Folder.read

    def read_and_move(folder, path):
        try:
            return read(folder, path)
        except FileNotFoundError:
            if path.startswith("heatmaps/"):
                old_store.start_run("set", "inspect", ORIGIN)
            raise

    monkeypatch.setattr(Folder, "read", read_and_move)

    assert pictures(old_store, history) == before
    assert not old_store.folder.exists("cache/inspections")


def test_a_users_folder_of_that_name_is_left_alone(old_store):
    old_store.folder.write("heatmaps/mine/a.parquet", b"the user's")

    with pytest.raises(InputError, match="not this store's"):
        prune(old_store, RetentionSettings())

    assert old_store.folder.read("heatmaps/mine/a.parquet") == b"the user's"
