"""The gate through whole pipelines. Where a case needs exact figures, the scores are scripted."""

import json

import numpy as np
import pytest

from lvad_ops import DefectDetector
from lvad_ops.defects.records import Evaluation
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.versions import Models
from lvad_ops.errors import InputError
from tests.pictures import blue, broken_part, encoded, many, part, put, red

COUNT = 100


@pytest.fixture
def models(store, audit, source):
    audit(put(source, many("", part, 40)))
    return Models(store, "set")


@pytest.fixture(scope="module")
def small(tiny):
    """Settings with the default floor and hardly any training, as these tests set the scores."""
    return {**tiny, "detector": "patch", "image_size": 64, "samples": 10, "steps": 2}


@pytest.fixture
def scripted(store, models, candidate, tmp_path, monkeypatch):
    """Trains a candidate that will have the given figures, and promotes it if it is accepted."""

    def numbered(picture):
        def draw(number):
            image = picture(number)
            image.paste((2 * number,) * 3, (0, 0, 16, 16))
            return image

        return draw

    files = many("good/", numbered(blue), COUNT) | many("bad/", numbered(red), COUNT)
    validation, scripts, figures = put(tmp_path / "validation", files), {}, []

    def score_frames(detector, frames):
        # Each model keeps the figures that it was first scored with.
        auroc, recall, alarms = scripts.setdefault(detector.threshold, figures[-1])
        number, is_defect = frames[:, 2, 2, 0] // 2, frames[:, 32, 32, 0] > 120
        good = np.where(number < alarms, 1, -2)
        defect = np.select(
            [number < round(COUNT * recall), number < round(COUNT * auroc)], [2, -1], -3
        )
        return detector.threshold + np.where(is_defect, defect, good), None

    def run(auroc, recall=0.5, alarms=0, **overrides):
        figures.append((auroc, recall, alarms))
        evaluation = candidate(validation, seed=len(figures), **overrides)
        if evaluation.accepted:
            promote(store, evaluation)
        return evaluation

    monkeypatch.setattr(DefectDetector, "score_frames", score_frames)
    return run


def forget_new_fields(store):
    """Leaves the records as they were written before the gate had a floor and references."""
    for path in store.folder.fs.find(store.folder.full("")):
        if path.endswith(".json") and ("/retrain/" in path or "/versions/" in path):
            record = json.loads(store.folder.fs.cat(path))
            for fields in (record, record.get("settings", {})):
                for name in ("min_auroc", "references", "best"):
                    fields.pop(name, None)
            store.folder.fs.pipe(path, json.dumps(record).encode())


def test_a_first_model_that_ranks_defects_backwards_is_refused(store, models, candidate, tmp_path):
    files = many("good/", broken_part, 3) | many("bad/", lambda n: part(100 + n), 10)
    files |= many("good/a", lambda n: part(200 + n), 2)

    evaluation = candidate(put(tmp_path / "validation", files))

    assert "under the minimum of 0.6" in evaluation.breaches[0]
    with pytest.raises(InputError, match="v1 was refused"):
        promote(store, evaluation)


def test_the_floor_admits_a_weak_model_and_can_be_lowered(scripted):
    assert not scripted(0.55).accepted
    assert scripted(0.55, min_auroc=0).accepted
    assert scripted(0.69).accepted


def test_without_labels_the_floor_applies_to_pseudo_defects(models, candidate, monkeypatch):
    monkeypatch.setattr(DefectDetector, "score_frames", lambda _, f: (np.full(len(f), -1e9), None))

    (breach,) = candidate().breaches

    assert "AUROC on pseudo-defects is 0.500, under the minimum" in breach


def test_too_few_labelled_images_do_not_clear_the_floor_alone(
    models, candidate, tmp_path, monkeypatch
):
    def bluest_first(_, frames):
        return (frames[..., 2].min(axis=(1, 2)) > 150) - 1e9, None

    monkeypatch.setattr(DefectDetector, "score_frames", bluest_first)
    files = many("good/", lambda n: part(100 + n), 2) | many("bad/", blue, 1)

    evaluation = candidate(put(tmp_path / "validation", files))

    assert evaluation.candidate.auroc == 1
    assert "too few to show that it is better than chance" in evaluation.breaches[0]


@pytest.mark.parametrize("damaged", [b"not an image", encoded(broken_part(0), "JPEG")[:900]])
def test_unreadable_labelled_defects_are_an_error(models, candidate, tmp_path, damaged):
    files = many("good/", lambda n: part(100 + n), 4) | {"bad/0.jpg": damaged}

    with pytest.raises(InputError, match="None of the defective validation images"):
        candidate(put(tmp_path / "validation", files))


def test_small_losses_of_auroc_do_not_add_up_until_a_rollback(models, scripted):
    assert all(scripted(auroc).accepted for auroc in (0.95, 0.94))

    refused = scripted(0.92, tolerance=0.025)

    assert "0.920, against the earlier v1's 0.950" in refused.breaches[0]
    assert "rollback --to v2" in refused.breaches[1]
    models.roll_back("someone", to="v2")
    assert scripted(0.92, tolerance=0.025).accepted


@pytest.mark.release
def test_losses_of_recall_do_not_add_up_while_auroc_rises(scripted):
    assert scripted(0.95, recall=0.9).accepted
    assert scripted(0.96, recall=0.7).accepted

    assert "the earlier v1 can flag 90%" in scripted(0.97, recall=0.5).breaches[0]


def test_one_false_alarm_fewer_does_not_excuse_a_collapse_of_recall(scripted):
    assert scripted(0.99, recall=0.9, alarms=1).accepted

    assert "the live model can flag 90%" in scripted(0.99, recall=0.1).breaches[0]


@pytest.mark.release
def test_a_stricter_false_alarm_rate_may_cost_recall_once(scripted):
    assert scripted(0.95, recall=0.9, false_alarm_rate=0.4).accepted
    assert scripted(0.95, recall=0.5).accepted
    assert scripted(0.95, recall=0.3).accepted

    assert "the earlier v2 can flag 50%" in scripted(0.95, recall=0.1).breaches[0]


def test_a_missing_reference_is_an_error(store, models, scripted):
    scripted(0.95)
    scripted(0.94)
    store.folder.delete(models.version("v1").model)

    with pytest.raises(InputError, match="cannot be compared with v1"):
        scripted(0.94)


@pytest.mark.release
def test_a_history_without_references_is_continued(store, scripted):
    assert all(scripted(auroc, tolerance=0.025).accepted for auroc in (0.95, 0.93))
    forget_new_fields(store)

    assert next(store.steps("set", "retrain", Evaluation)).best is None
    assert "the earlier v1" in scripted(0.91, tolerance=0.025).breaches[0]


def test_the_default_floor_retrains_nothing_and_another_does(models, choose, monkeypatch):
    with monkeypatch.context() as before_the_floor:
        added_since = ("min_auroc", "device", "preset")
        dump = RetrainSettings.model_dump_json
        before_the_floor.setattr(
            RetrainSettings,
            "model_dump_json",
            lambda settings, exclude: dump(settings, exclude={"weights", *added_since}),
        )
        digest = choose().digest

    assert choose().digest == digest
    assert choose(min_auroc=0.55).digest != digest
