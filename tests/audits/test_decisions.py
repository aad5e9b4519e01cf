import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from lvad_ops.audits.exports.export import export
from lvad_ops.audits.review import decide as review
from lvad_ops.audits.review.decisions import Decisions, Target
from lvad_ops.audits.stored import last_audit
from lvad_ops.defects.training.selected import selected
from lvad_ops.errors import InputError
from lvad_ops.storage.folder import Folder
from tests.pictures import blue, many, part, put, red, scene
from tests.pipelines import ORIGIN


@pytest.fixture
def decide(store):
    def run(action, *paths, label=None, **conditions):
        choice = review.Choice(paths, **conditions)
        return review.decide(last_audit(store, "set"), action, choice, "ana", label)

    return run


@pytest.fixture
def clean(store, source, tmp_path):
    """Each clean image's label, by today's decisions and without another audit."""

    def run():
        export(last_audit(store, "set"), Folder.at(tmp_path / "out"), overwrite=True)
        rows = pq.read_table(tmp_path / "out/clean.parquet").to_pylist()
        return {str(Path(row["path"]).relative_to(source)): row["label"] for row in rows}

    return run


def test_keep_clears_flag_and_gate_survives_a_rename_and_can_be_undone(
    audit, store, source, decide, clean
):
    put(source, many("", red, 15) | {"odd.png": blue(0)})
    assert not audit(source, max_flagged_share=0).verdict.accepted

    made = decide("keep", "odd.png")
    assert (made.by, made.number) == ("ana", 1)
    assert "odd.png" in clean()
    (source / "odd.png").rename(source / "renamed.png")
    result = audit(source, max_flagged_share=0)

    assert result.verdict.accepted
    assert result.rows["renamed.png"]["decision"] == "keep"
    assert result.summary.changes.resolved_findings == 1
    Decisions(store, "set").undo("ben")
    assert "renamed.png" not in clean()
    assert audit(source).flagged == {"renamed.png"}


def test_a_decision_does_not_pass_to_other_content_at_the_same_path(audit, source, decide):
    audit(put(source, many("", red, 15) | {"odd.png": blue(0)}))
    decide("keep", "odd.png")

    assert audit(put(source, {"odd.png": blue(1)})).flagged == {"odd.png"}


def test_remove_leaves_the_file_alone_but_out_of_everything(audit, source, decide, clean):
    audit(put(source, many("", red, 15)))
    before = {path: path.read_bytes() for path in source.iterdir()}

    decide("remove", str(source / "003.png"))

    assert set(clean()) == set(many("", red, 15)) - {"003.png"}
    result = audit(source)
    assert result.rows["003.png"]["status"] == "skipped"
    assert result.rows["003.png"]["reason"].startswith("removed by ana on 20")
    assert (result.summary.images, result.summary.removed, result.summary.clean) == (14, 1, 14)
    assert {path: path.read_bytes() for path in source.iterdir()} == before


def test_removing_a_spare_copy_keeps_the_original(audit, store, source, decide, clean):
    audit(put(source, many("", red, 15) | {"003 copy.png": red(3)}))

    decide("remove", issue="duplicate")
    result = audit(source)

    assert set(clean()) == set(many("", red, 15))
    assert (result.summary.flagged, result.summary.removed) == (0, 1)
    (source / "003.png").unlink()
    assert audit(source).rows["003 copy.png"]["status"] == "ok"


def test_removing_a_backup_folder_keeps_the_originals_even_once_they_move(
    audit, source, decide, clean
):
    audit(put(source, many("a/photos/", red, 15) | many("a/old/", red, 10)))

    decide("remove", "a/old")

    assert set(clean()) == set(many("a/photos/", red, 15))
    (source / "a/photos").rename(source / "a/renamed")
    assert audit(source).summary.clean == 15
    assert set(clean()) == set(many("a/renamed/", red, 15))


def test_removing_leaks_takes_nothing_from_the_test_split(audit, source, decide, clean):
    audit(put(source, many("train/a/", red, 15) | many("test/a/", red, 5)), ignore=["duplicate"])

    decide("remove", issue="leak")

    assert sum(path.startswith("test/") for path in clean()) == 5
    assert len(clean()) == 15


def test_an_image_under_two_labels_is_not_clean_until_someone_says_which(
    audit, source, decide, clean
):
    files = many("good/", part, 12) | {"scratch/0.png": part(0), "good/again.png": part(1)}
    assert audit(put(source, files)).having("label") == {"good/000.png"}

    assert [target.path for target in decide("remove", issue="duplicate").targets] == [
        "good/again.png"
    ]
    assert {"good/000.png", "scratch/0.png"}.isdisjoint(clean())
    decide("remove", "good/000.png")
    assert clean()["scratch/0.png"] == "scratch"


def test_keeping_a_duplicate_does_not_excuse_its_later_leak(audit, source, decide):
    audit(put(source, many("train/a/", red, 15) | {"train/a/again.png": red(0)}))
    decide("keep", issue="duplicate")

    assert len(audit(put(source, {"test/a/0.png": red(0)})).having("leak")) == 2


def test_a_damaged_file_can_be_removed(audit, source, decide):
    audit(put(source, many("", red, 9) | {"x.jpg": b"<html>"}))

    decide("remove", "x.jpg")

    assert audit(source, max_unreadable_share=0).verdict.accepted


def test_keeping_an_odd_image_does_not_excuse_its_later_leak(audit, source, decide):
    audit(put(source, many("train/a/", red, 15) | {"train/a/odd.png": blue(0)}))
    decide("keep", "train/a/odd.png")

    result = audit(put(source, {"test/a/odd.png": blue(0)}))

    assert result.rows["train/a/odd.png"]["issues"] == ["leak", "duplicate"]
    decide("keep", issue="leak")
    assert not audit(source).flagged


def test_a_relabelled_image_is_judged_in_its_new_class(audit, source, decide, clean):
    audit(put(source, many("red/", red, 15) | many("blue/", blue, 15) | {"red/x.png": blue(77)}))

    decide("relabel", "red/x.png", label="blue")
    decide("keep", "red/x.png")

    assert clean()["red/x.png"] == "blue"
    row = audit(source).rows["red/x.png"]
    assert (row["label"], row["source_label"], row["flagged"]) == ("blue", "red", False)
    assert row["score"] < 3


def test_decisions_shape_the_next_training_set_without_another_audit(
    audit, store, source, decide, choose
):
    files = many("good/", part, 20) | {"good/odd.png": blue(0), "bad/x.png": part(77)}
    content = audit(put(source, files)).column("content_id")

    decide("remove", "good/001.png")
    decide("relabel", "good/002.png", label="bad")
    decide("relabel", "bad", label="good")
    decide("keep", "good/odd.png")

    selection = choose()
    used = {
        row["content_id"] for role in selection.roles for row in selected(store, selection, role)
    }
    assert {path for path in content if content[path] not in used} == {
        "good/001.png",
        "good/002.png",
    }


def test_paths_may_be_spelt_as_on_windows_or_from_the_shell(audit, source, decide, monkeypatch):
    audit(put(source, many("a/", red, 9)))
    monkeypatch.chdir(source.parent)

    made = decide("keep", "a\\001.png", "source/a/002.png", "./a/003.png")

    assert [target.path for target in made.targets] == ["a/001.png", "a/002.png", "a/003.png"]


def test_a_path_that_matches_nothing_decides_nothing(audit, store, source, decide):
    audit(put(source, many("", red, 9)))

    with pytest.raises(InputError, match=r"no image at 00\b"):
        decide("remove", "001.png", "00")
    with pytest.raises(InputError, match="no decision to undo"):
        Decisions(store, "set").undo("ana")


def test_reviewers_at_once_lose_no_decision(store):
    def keep(number):
        target = Target(content_id=str(number), path="x", issues=[])
        return Decisions(store, "set").add("keep", [target], "ana").number

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(keep, range(24))) == list(range(1, 25))
    assert len({d.targets[0].content_id for d in Decisions(store, "set").standing()}) == 24


def test_a_source_that_was_mistyped_once_is_no_data_set_to_choose_from(audit, store, source):
    audit(put(source, many("", red, 3)))
    store.start_run("typo", "audit", ORIGIN)

    assert last_audit(store).run.name == "set"


def test_keeping_one_of_several_identical_files_makes_that_one_clean(audit, source, decide, clean):
    same = dict.fromkeys(["train/a/x.png", "train/a/y.png", "test/a/z.png"], red(77))
    audit(put(source, many("train/a/", red, 15) | same))

    decide("keep", "train/a/x.png")

    assert clean().keys() & same.keys() == {"train/a/x.png"}
    decide("remove", "train/a/y.png")
    decisions = audit(source).column("decision")
    assert [decisions[path] for path in same] == ["keep", "remove", None]
    assert clean().keys() & same.keys() == {"train/a/x.png"}
    decide("keep", "test/a/z.png")
    assert clean().keys() & same.keys() == {"train/a/x.png", "test/a/z.png"}


def test_relabelling_spares_an_identical_file_in_another_class(audit, source, decide, clean):
    twins = {"red/x.png": blue(3), "red/y.png": blue(3)}
    audit(put(source, many("red/", red, 15) | many("blue/", blue, 15) | twins))

    decide("relabel", "red/x.png", label="navy")

    labels = audit(source).column("label")
    assert [labels[path] for path in ("blue/003.png", *twins)] == ["blue", "navy", "navy"]
    assert "blue/003.png" not in clean()


def test_removing_the_kept_file_of_near_copies_leaves_one_of_the_rest(audit, source, decide, clean):
    small = scene(0).resize((120, 90))
    audit(put(source, many("", scene, 15) | {"a.png": small, "b.png": small}))

    decide("remove", "000.png")

    assert clean().keys() & {"000.png", "a.png", "b.png"} == {"a.png"}


@pytest.mark.parametrize("lost", [1, 3])
def test_a_lost_record_is_named(audit, store, source, decide, lost):
    audit(put(source, many("", red, 9)))
    for number in range(3):
        decide("keep", f"00{number}.png")
    audit(source)
    record = Path(store.folder.full(f"datasets/set/decisions/{lost:09}.json"))
    record.unlink()

    for attempt in (lambda: decide("keep", "005.png"), lambda: audit(source)):
        with pytest.raises(InputError, match=f"The record {record} is missing"):
            attempt()


def test_undoing_the_first_of_two_removals_brings_that_copy_back(audit, store, source, decide):
    audit(put(source, many("", red, 15) | {"copy.png": red(0)}))
    decide("remove", "copy.png")
    decide("remove", "000.png")

    Decisions(store, "set").undo("ben", 1)

    statuses = audit(source).column("status")
    assert (statuses["000.png"], statuses["copy.png"]) == ("skipped", "ok")


def test_a_keep_of_the_first_release_holds_for_both_copies(audit, store, source, decide):
    audit(put(source, many("", red, 15) | {"copy.png": red(0)}))
    decide("keep", "copy.png")
    (record,) = Path(store.folder.locate("datasets/set/decisions")).glob("*.json")
    stored = json.loads(record.read_text())
    del stored["per_file"], stored["keeps_drifted"], stored["targets"][0]["removed_before"]
    record.write_text(json.dumps(stored))

    assert not audit(source).flagged
