"""A store that the first release wrote opens whole, and its history goes on."""

import hashlib
import shutil
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from lvad_ops import LVAD, AuditSettings, DefectDetector, InspectSettings, RetrainSettings
from lvad_ops.audits.exports.export import export
from lvad_ops.audits.review.accept import undo
from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.stored import last_audit
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.training.select import select
from lvad_ops.defects.versions import Models
from lvad_ops.retention.prune import prune
from lvad_ops.settings import RetentionSettings
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from tests.pictures import many, noisy, put
from tests.pipelines import ORIGIN, accepted, run_audit, run_inspection, run_training


@pytest.fixture
def store(tmp_path):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    before = records(tmp_path)
    yield Store(Folder.at(tmp_path / "store"))
    assert before.items() <= records(tmp_path).items()


def records(root):
    lasting = (path for path in root.glob("store/*/**/*.json") if "cache" not in path.parts)
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in lasting}


def exported(store, folder):
    export(last_audit(store, "photos"), Folder.at(folder), overwrite=True)
    rows = pq.read_table(folder / "clean.parquet").to_pylist()
    return {row["path"].partition("/photos/")[2]: row["label"] for row in rows}


def test_decisions_and_the_accepted_batch_stand_and_later_audits_build_on_them(
    store, tiny, tmp_path
):
    clean = exported(store, tmp_path / "out")
    assert (len(clean), clean["red/moved.png"]) == (56, "green")
    assert {"red/kept.png", "red/002.png", "blue/000.png"} <= clean.keys()
    assert [d.action for d in Decisions(store, "photos").standing()] == [
        "keep",
        "remove",
        "relabel",
    ]
    assert all(LVAD.load(path) for path in tmp_path.glob("store/cache/lvad/*"))

    # The three classes are the same noise in three colours, and so edited copies of each other.
    settings = AuditSettings(**tiny, checks={"duplicates": {"max_mismatch": 0}})
    same = run_audit(store, tmp_path / "photos", settings, "photos")

    assert (same.verdict.accepted, same.summary.drift.arrivals) == (True, 0)
    assert (same.summary.changes.added, same.flagged) == (0, {"red/odd.png"})
    assert exported(store, tmp_path / "out") == clean
    assert undo(store, "photos", "ben", 1).action == "keep"
    assert "red/kept.png" not in exported(store, tmp_path / "out")
    put(tmp_path / "photos", many("red/new", lambda n: noisy((220, 220, 30), n, (24, 24)), 25))
    assert run_audit(store, tmp_path / "photos", settings, "photos").summary.drift.large
    assert prune(store, RetentionSettings()).problems == []


def test_accepting_again_puts_the_batch_into_the_stored_manifest(store):
    before = last_audit(store, "photos")

    after = accepted(before)

    assert (before.checks.summary.clean, after.summary.clean) == (44, 56)
    assert after.accepted


def test_the_model_gives_its_old_scores_and_is_succeeded_and_restored(store, tiny, small, tmp_path):
    (results,) = tmp_path.glob("store/runs/parts/inspect/*/inspect/*/results.parquet")
    (old,) = pq.read_table(results).to_pylist()
    found = DefectDetector.live("parts", tmp_path / "store").inspect(tmp_path / "incoming/000.png")
    assert found.score == pytest.approx(old["score"], rel=0.05)

    again = run_inspection(store, tmp_path / "incoming", InspectSettings(), "parts")
    shutil.rmtree(tmp_path / "store/cache")
    assert (again.summary.scored, again.rows["000.png"]["score"]) == (0, old["score"])

    run_audit(store, tmp_path / "good", AuditSettings(**tiny), "parts")
    selection = select(store, "parts", ORIGIN, RetrainSettings(**small, seed=1, tolerance=1), None)
    assert promote(store, run_training(store, selection)).version == "v2"
    assert Models(store, "parts").roll_back("ben").version == "v1"
