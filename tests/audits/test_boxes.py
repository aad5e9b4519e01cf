import shutil
from typing import ClassVar

import pytest

import lvad_ops
from benchmarks.writers import as_coco, as_yolo
from lvad_ops.audits.boxes import crops
from lvad_ops.audits.result import AuditResult
from lvad_ops.errors import InputError
from tests.detection import faulty_samples, sound_samples
from tests.pictures import many, put, red
from tests.pipelines import accepted


class Tall(lvad_ops.Check):
    issues: ClassVar = {"tall": "Tall"}

    def find(self, audit):
        for box in audit.query("SELECT path FROM boxes WHERE height > 5 * width AND width > 0"):
            yield lvad_ops.Finding(box["path"], "tall", "It is tall.")


def boxes_of(result):
    return AuditResult(result.stored).objects().set_index("box")


def issues_of(result):
    flagged = boxes_of(result).query("flagged")
    return {name.rpartition("/")[2]: list(issues) for name, issues in flagged.issues.items()}


def test_each_fault_of_a_box_is_found_and_yolo_gives_the_same(audit, tmp_path, monkeypatch):
    decoded, decode = [], crops.decode
    monkeypatch.setattr(crops, "decode", lambda data, **k: decoded.append(1) or decode(data, **k))

    coco = audit(as_coco(faulty_samples(), tmp_path / "coco"), shard_size=30)

    boxes = boxes_of(coco)
    assert issues_of(coco) == {
        "00.png#2": ["label", "outlier"],
        "01.png#3": ["outlier"],
        **{f"02.png#{n}": ["bad_box"] for n in (3, 4, 5, 6)},
    }
    assert boxes.suggested_label["train/00.png#2"] == "green"
    assert [boxes.explanation[f"train/02.png#{n}"] for n in (3, 4, 5, 6)] == [
        "Is empty: it measures 0 x 20 pixels.",
        "Lies wholly outside its image.",
        "Reaches 15 pixels outside its image.",
        "Repeats box 1.",
    ]
    assert boxes.reason["train/02.png#7"].startswith("too small to judge")
    assert boxes.loc["train/00.png#2", ["path", "x", "y", "width", "height"]].tolist() == [
        "train/00.png",
        55,
        10,
        32,
        40,
    ]
    assert (coco.summary.boxes.count, coco.summary.boxes.too_small) == (56, 2)
    assert coco.having("leak") == {"train/leak.png"}
    assert len(decoded) == 24
    assert "Boxes: wrong labels" in coco.page
    assert '<rect x="55.0" y="10.0" width="32.0" height="40.0">' in coco.page

    yolo = audit(as_yolo(faulty_samples(), tmp_path / "yolo"))

    assert len(decoded) == 24
    assert issues_of(yolo) == issues_of(coco)
    assert boxes_of(yolo).score.dropna().tolist() == boxes.score.dropna().tolist()
    assert not boxes_of(yolo).new.any()


def test_boxes_count_in_the_gate(audit, source):
    as_coco(faulty_samples(), source)

    result = audit(source, max_issue_shares={"label": 0, "bad_box": 0.1}, max_flagged_share=0.1)

    assert result.verdict.breaches == [
        "6 of 56 boxes are flagged (10.7%), over the limit of 10%.",
        "1 of 56 boxes have the issue label (1.79%), over the limit of 0%.",
    ]


def test_a_limit_on_boxes_needs_boxes(audit, source):
    with pytest.raises(InputError, match="because the data set has no boxes"):
        audit(put(source, many("", red, 8)), max_issue_shares={"bad_box": 0})


def test_lost_label_files_fail_the_gate_until_that_is_accepted(audit, source):
    assert audit(as_yolo(sound_samples(), source)).verdict.accepted
    shutil.rmtree(source / "labels")

    result = audit(source)

    assert result.verdict.breaches[0].startswith("48 of 48 boxes are gone")
    assert accepted(result.stored).accepted
    assert audit(source).verdict.accepted


def test_decisions_on_boxes_follow_them_into_later_audits(audit, source):
    result = AuditResult(audit(as_coco(faulty_samples(), source)).stored)

    with pytest.raises(InputError, match=r"as in 'train/00\.png#1'"):
        result.decide("relabel", "train/00.png", label="green")
    result.decide("relabel", "train/00.png#2", label="green")
    result.decide("keep", "train/01.png", issue="outlier", boxes=True)
    assert len(result.decide("remove", issue="bad_box").targets) == 4
    result.decide("remove", "train/04.png")
    shutil.rmtree(source)
    later = audit(as_yolo(faulty_samples(), source), checks=[Tall])

    boxes = boxes_of(later).rename(lambda name: name.rpartition("/")[2])
    assert issues_of(later) == {"02.png#7": ["tall"]}
    assert boxes.loc["00.png#2", ["label", "source_label"]].tolist() == ["green", "red"]
    assert boxes.decision[["01.png#3", "02.png#6"]].tolist() == ["keep", "remove"]
    assert boxes.status[["02.png#1", "02.png#6", "04.png#1"]].tolist() == [
        "ok",
        "skipped",
        "skipped",
    ]
    assert (later.summary.boxes.removed, later.summary.removed) == (4, 1)
