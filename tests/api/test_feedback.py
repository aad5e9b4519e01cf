"""Marks, known defects and thresholds, through Python and the command line."""

import asyncio
import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import lvad_ops
from lvad_ops import DefectDetector, InputError
from lvad_ops.cli.main import app
from tests.pictures import broken_part, encoded, many, part, put


@pytest.fixture(scope="module")
def line(trained, parts_home, tmp_path_factory):
    """A home with a live model, which has inspected a labelled folder."""
    root = tmp_path_factory.mktemp("line")
    good = many("good/", lambda seed: part(700 + seed), 6) | {"good/trained.png": part(3)}
    folder = put(root / "incoming", good | many("cracked/", broken_part, 8))
    home = shutil.copytree(parts_home, root / "home")
    return lvad_ops.inspect(folder, home=home), folder, home


@pytest.fixture
def folder(line):
    return line[1]


@pytest.fixture
def home(line, default_home):
    return shutil.copytree(line[2], default_home)


def command(*arguments, status=0):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if status != 2 else None


def marks():
    return {mark["path"]: mark["kind"] for mark in command("mark", "list")["marks"]}


def test_a_labelled_folder_gives_real_figures_and_a_training_without_defects_none(line, trained):
    inspected, role = line[0], trained.to_pandas().set_index("content_id").role
    table = inspected.to_pandas()
    fresh = table[~table.content_id.map(role).isin(["train", "calibration"])]
    good, defects = (fresh[fresh.label == label] for label in ("good", "cracked"))

    assert inspected.to_dict()["accuracy"] == {
        "auroc": pytest.approx((defects.score.values[:, None] > good.score.values).mean()),
        "recall": defects.flagged.mean(),
        "false_alarms": good.flagged.sum(),
        "good_images": 6,
        "defects": 8,
    }
    assert "AUROC" in str(inspected)
    assert "AUROC" not in str(trained)


def test_flagged_images_and_no_others_have_a_mask_and_boxes(line, trained, folder):
    inspected, table = line[0], line[0].to_pandas()
    assert table.flagged.any()
    assert table["mask"].notna().tolist() == table.boxes.notna().tolist() == table.flagged.tolist()

    worst, best = table.iloc[0], table.iloc[-1]
    detection = trained.detector().inspect(folder / worst.path)
    assert [vars(box) for box in inspected.boxes(worst.path)] == list(worst.boxes)
    assert detection.boxes == inspected.boxes(worst.path)
    for mask in (np.asarray(Image.open(io.BytesIO(worst["mask"]))), inspected.mask(worst.path)):
        np.testing.assert_array_equal(mask, detection.mask)
    assert (inspected.boxes(best.path), inspected.mask(best.path).any()) == ([], False)


def test_marks_are_found_by_any_spelling_and_can_be_changed_and_cleared(home, folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    command("mark", "defective", "cracked/000.png", folder / "cracked/001.png", "incoming/good/")
    command("mark", "good", "good")
    command("mark", "clear", "./good/trained.png", "cracked/001.png")

    assert marks() == {"cracked/000.png": "defective"} | dict.fromkeys(
        many("good/", int, 6), "good"
    )
    before = marks()
    for wrong in ("crack", "", "."):
        monkeypatch.chdir(home)
        assert "readable image" in command("mark", "good", "cracked", wrong, status=1)["error"]
    assert marks() == before


def test_a_file_is_never_taken_for_its_namesake_in_a_later_inspection(
    home, folder, tmp_path, monkeypatch
):
    later = put(tmp_path / "later", {"000.png": part(950)})
    lvad_ops.inspect(later)
    monkeypatch.chdir(folder / "cracked")

    assert command("mark", "defective", "000.png")["paths"] == ["cracked/000.png"]


def test_marks_outlive_their_folder_and_no_image_both_teaches_and_judges(
    home, parts, small, tmp_path
):
    files = many("fine", lambda seed: part(800 + seed), 3) | many("bad", broken_part, 6)
    inspected = lvad_ops.inspect(incoming := put(tmp_path / "today", files))
    (incoming / "bad005.png").unlink()
    inspected.mark("good", *many("fine", int, 3))
    assert inspected.mark("defective", *many("bad", int, 6)).gone == ["bad005.png"]
    shutil.rmtree(incoming)
    more = many("", lambda seed: broken_part(20 + seed), 3)
    more |= {"again.jpg": encoded(broken_part(0), "JPEG", quality=95), "good/a.png": part(900)}
    settings = {**small, "tolerance": 1}

    def train(defects):
        result = lvad_ops.train(parts / "good", defects=defects, name="parts", settings=settings)
        assert result.promoted
        return result, result.to_pandas().set_index("content_id")

    result, first = train(put(tmp_path / "defects", more))
    assert first.index.is_unique
    assert set(many("fine", int, 3)) <= set(first.path[~first.defective])
    assert first.role[first.defective].value_counts().to_dict() == {
        "known_defect": 6,
        "gate_defect": 2,
    }
    assert result.metrics.defects == 2
    assert result.detector().inspect(broken_part(99)).flagged

    _, second = train(put(tmp_path / "defects", many("new", lambda n: broken_part(40 + n), 4)))
    assert second.role[first.index[first.defective]].equals(first.role[first.defective])
    assert (second.role == "gate_defect").sum() == 3


def test_a_good_image_that_is_marked_defective_stops_training_as_good(home, parts, small):
    copy = put(home / "new", {"005.jpg": encoded(part(6), "JPEG", quality=95), "005.png": part(5)})
    lvad_ops.inspect(copy).mark("defective", "005.png", "005.jpg")

    result = lvad_ops.train(parts / "good", name="parts", settings=small)

    chosen = result.to_pandas()
    assert (
        chosen.query("path in ('005.png', '005.jpg', '006.png')").defective.tolist() == [True] * 2
    )


def test_a_new_threshold_is_a_live_version_that_needs_no_scoring(home, folder, trained):
    strict = trained.to_dict()["threshold"]
    assert "mark defective" in command("threshold", "--recall", 0.9, status=1)["error"]
    assert (
        "needs the scores of 99"
        in command("threshold", "--false-alarm-rate", 0.01, status=1)["error"]
    )
    command("threshold", "--recall", 1, "--value", 2, status=2)

    lax = command("threshold", "--false-alarm-rate", 0.3)
    assert (lax["version"], lax["threshold"] < strict) == ("v2", True)
    assert 0.25 < lax["promised_rate"] <= 0.3
    command("mark", "defective", "cracked")
    half = command("threshold", "--recall", 0.5)
    again = lvad_ops.inspect(folder)
    assert (again.version, again.summary.scored, again.accuracy.recall) == ("v3", 0, 0.5)
    assert DefectDetector.live("parts", home / "store").threshold == half["threshold"]

    assert lvad_ops.set_threshold(value=-5).calibration.promised_rate == 1
    assert command("rollback")["live_version"] == "v3"
    exported = command("export-model", home / "line/parts.onnx")
    assert (exported["version"], exported["threshold"]) == ("v3", half["threshold"])
    with pytest.raises(InputError, match="finite"):
        lvad_ops.set_threshold(value=np.nan)


def test_the_model_asset_is_told_once_of_each_change_that_no_task_announces(home):
    (watcher,) = lvad_ops.model_asset("parts", store=home / "store").watchers
    trigger = type(watcher.trigger)(**watcher.trigger.serialize()[1] | {"poll_seconds": 0.01})

    async def watch():
        events = trigger.run()
        seen = [(await anext(events)).payload]
        for change in (("threshold", "--value", 3), ("rollback",)):
            waiting = asyncio.ensure_future(anext(events))
            assert not (await asyncio.wait([waiting], timeout=0.1))[0]
            command(*change)
            seen.append((await waiting).payload)
        return [(each["version"], each["reason"]) for each in seen]

    assert asyncio.run(watch()) == [("v1", "promotion"), ("v2", "threshold"), ("v1", "rollback")]
