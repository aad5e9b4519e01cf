"""What changed since the last audit, and drift."""

import shutil

import pyarrow.parquet as pq
import pytest
from PIL.ImageFilter import GaussianBlur

from lvad_ops.audits.exports.export import export
from lvad_ops.audits.review import decide as review
from lvad_ops.audits.review.accept import accept
from lvad_ops.audits.steps.gate import gate
from lvad_ops.errors import InputError
from lvad_ops.report.records import Report
from lvad_ops.settings import GateSettings
from lvad_ops.storage.folder import Folder
from tests.pictures import blue, green, many, put, red, scene
from tests.pipelines import accepted


def later(kind):
    return lambda seed: kind(1000 + seed)


def test_changes_name_each_file_and_finding(audit, store, source):
    odd = {"fixed.png": blue(0), "stays.png": blue(1), "moves.png": blue(2)}
    assert audit(put(source, many("", red, 30) | odd)).summary.changes is None
    (source / "001.png").unlink()
    (source / "moves.png").rename(source / "moved.png")

    result = audit(put(source, {"fixed.png": red(77), "added.png": blue(3), "notes.txt": b""}))

    changes = pq.read_table(store.folder.locate(result.step.changes)).to_pylist()
    assert [tuple(change.values()) for change in changes] == [
        ("added", "added.png", None, None),
        ("changed", "fixed.png", None, None),
        ("new_finding", "added.png", None, "outlier"),
        ("removed", "001.png", None, None),
        ("renamed", "moved.png", "moves.png", None),
        ("resolved_finding", "fixed.png", None, "outlier"),
    ]
    assert [path for path, new in result.column("new").items() if new] == ["added.png"]
    assert "1 added, 1 changed, 1 renamed, 1 removed; findings: 1 new, 1 resolved" in result.page


def test_more_of_the_same_is_no_drift_even_if_all_in_one_class(audit, source):
    first = audit(put(source, many("red/", red, 40) | many("blue/", blue, 40)))
    assert first.summary.drift is None
    assert audit(source).summary.drift.arrivals == 0

    result = audit(put(source, many("red/new", later(red), 60)))

    assert (result.summary.drift.arrivals, result.summary.drift.detected) == (60, False)
    assert result.verdict.accepted


def test_a_few_outliers_are_flagged_but_stop_nothing(audit, source):
    audit(put(source, many("", red, 60)))

    result = audit(put(source, many("new", blue, 5)))

    assert result.summary.drift.detected
    assert result.verdict.accepted
    assert result.flagged == set(many("new", blue, 5))


def test_a_large_bad_batch_stays_out_until_it_is_accepted(audit, store, source, choose, tmp_path):
    audit(put(source, many("", red, 30)))
    batch = many("new", blue, 90)

    audit(put(source, batch))
    again = audit(source)

    drift = again.summary.drift
    assert (drift.arrivals, drift.effect, drift.large) == (90, 1, True)
    assert {path for path, shows in again.column("unfamiliar").items() if shows} == set(batch)
    assert "lvad-ops accept --name set" in again.verdict.breaches[0]
    assert "least like the known ones" in again.page
    clean = pq.read_table(store.folder.locate(again.step.clean))["path"].to_pylist()
    assert not [path for path in clean if "new0" in path]
    assert sum(choose().roles.values()) == 30

    assert accepted(again.stored).accepted
    assert gate(store, store.step(again.verdict.report, Report), GateSettings()).accepted
    assert export(again.stored, Folder.at(tmp_path / "out"))["held_back"] == 0
    assert sum(choose().roles.values()) >= 90
    after = audit(source)
    assert (after.summary.drift.arrivals, after.verdict.accepted) == (0, True)
    with pytest.raises(InputError, match="has not failed for drift"):
        accept(after.stored, "ana")


def test_a_blurred_batch_is_drift_though_it_outnumbers_the_sharp_images(audit, source):
    audit(put(source, many("", scene, 30)))

    result = audit(put(source, many("new", lambda n: scene(99 + n).filter(GaussianBlur(1.5)), 50)))

    assert result.summary.drift.effect > 0.9
    assert not result.verdict.accepted


def test_a_refused_batch_neither_excuses_nor_accuses_known_images(audit, source):
    audit(put(source, many("", red, 20) | {"odd.png": blue(777)}))

    result = audit(put(source, many("new", blue, 90)))

    assert result.flagged == {"odd.png"}
    assert (result.summary.clean, result.summary.changes.resolved_findings) == (20, 0)


def test_removing_the_batch_also_clears_the_gate(audit, store, source):
    audit(put(source, many("", red, 30)))
    refused = audit(put(source, many("new", blue, 40)))

    review.decide(refused.stored, "remove", review.Choice(arrived=True), "ana")
    result = audit(source)

    assert result.verdict.accepted
    assert (result.summary.images, result.summary.removed, result.summary.flagged) == (30, 40, 0)


@pytest.mark.release
def test_good_images_that_arrive_later_do_not_carry_a_refused_batch_through(audit, source):
    audit(put(source, many("", red, 60)))
    assert not audit(put(source, many("x", blue, 15))).verdict.accepted

    diluted = audit(put(source, many("new", later(red), 250)))

    assert diluted.summary.drift.effect < 0.1
    assert "refused before is still among" in diluted.verdict.breaches[0]
    assert not audit(source).verdict.accepted
    for path in source.glob("x*"):
        path.unlink()
    assert audit(source).verdict.accepted


def test_an_audit_of_a_half_copied_folder_is_no_baseline(audit, tmp_path):
    audit(put(tmp_path / "whole", many("", red, 40)))
    assert audit(put(tmp_path / "half", many("", red, 5)), max_lost_share=1).verdict.accepted

    assert not audit(put(tmp_path / "whole", many("new", blue, 90))).verdict.accepted


def test_accepting_drift_waives_no_other_limit(audit, store, source):
    audit(put(source, many("", red, 30)))
    refused = audit(put(source, many("new", blue, 40) | {"x.png": b""}), max_unreadable_share=0)

    (breach,) = accepted(refused.stored).breaches

    assert "unreadable" in breach
    (source / "x.png").unlink()
    assert audit(source, max_unreadable_share=0).verdict.accepted


@pytest.mark.parametrize(("kind", "accepted"), [(red, True), (blue, False)])
def test_a_folder_that_is_replaced_each_night_is_compared_with_the_last(
    audit, source, kind, accepted
):
    audit(put(source, many("", red, 40)))
    shutil.rmtree(source)

    result = audit(put(source, many("", later(kind), 40)))

    assert result.summary.drift.p_value is not None
    assert result.verdict.accepted == accepted


def test_one_swamped_class_is_not_hidden_by_the_others(audit, source):
    audit(put(source, many("red/", red, 40) | many("blue/", blue, 40)))
    put(source, many("red/new", later(red), 200) | many("blue/new", green, 15))

    drift = audit(source).summary.drift

    assert drift.effect < drift.limit
    assert (drift.large, [found.label for found in drift.classes]) == (True, ["blue"])


def test_a_new_class_is_drift_and_a_renamed_one_is_not(audit, source):
    audit(put(source, many("red/", red, 30)))
    (source / "red").rename(source / "crimson")
    assert audit(put(source, many("crimson/new", later(red), 30))).verdict.accepted

    assert not audit(put(source, many("blue/", blue, 30))).verdict.accepted
    assert audit(source, max_drift=1).verdict.accepted
