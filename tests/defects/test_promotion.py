import math

import pyarrow.parquet as pq
import pytest

from lvad_ops import DefectDetector
from lvad_ops.defects.records import PseudoDefects
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.versions import Models
from lvad_ops.errors import InputError, NothingToDo
from lvad_ops.samples.parts import DEFECTS, draw_part
from tests.pictures import blue, broken_part, many, part, put


@pytest.fixture
def models(store, audit, source):
    audit(put(source, many("", part, 40)))
    return Models(store, "set")


@pytest.mark.release
def test_an_equal_candidate_is_accepted_a_worse_one_refused_and_rollback_undoes(
    store, models, candidate, tmp_path
):
    flawed = many("flaw/", lambda n: draw_part(200 + n, DEFECTS[n % 3], side=96), 30)
    validation = put(tmp_path / "validation", flawed | many("good/", lambda n: part(100 + n), 30))
    real = {
        "backbone": "resnet18.tv_in1k",
        "weights": None,
        "image_size": 128,
        "samples": 200,
        "steps": 200,
    }

    promote(store, candidate(validation, **real))
    equal = candidate(validation, **real, seed=1)
    promote(store, equal)
    assert (equal.live_version, models.live().version) == ("v1", "v2")

    worse = candidate(validation, detector="classifier", steps=1)
    assert "lower by more than the tolerance of 0.02" in worse.breaches[0]
    assert worse.live == equal.candidate
    with pytest.raises(InputError, match="v3 was refused"):
        promote(store, worse)
    assert [change.version for change in models.changes()] == ["v1", "v2"]

    assert models.roll_back("someone").version == "v1"
    assert (
        DefectDetector.live("set", store.folder.url).threshold
        == models.version("v1").calibration.threshold
    )
    with pytest.raises(InputError, match="no earlier live version"):
        models.roll_back("someone")
    assert models.roll_back("someone", to="v2").version == "v2"


@pytest.mark.release
def test_without_labels_pseudo_defects_tell_a_worse_candidate(store, models, candidate):
    promote(store, candidate(backbone="resnet18.tv_in1k", weights=None, image_size=96))

    worse = candidate(detector="classifier", steps=1)

    assert "AUROC on pseudo-defects" in worse.breaches[0]


def test_validation_without_defects_has_no_auroc_and_a_sane_threshold(models, candidate, tmp_path):
    evaluation = candidate(put(tmp_path / "validation", many("good/", lambda n: part(100 + n), 8)))

    assert evaluation.accepted
    assert (evaluation.candidate.auroc, evaluation.candidate.recall) == (None, None)
    assert math.isfinite(models.version("v1").calibration.threshold)


def test_a_candidate_that_flags_good_parts_is_refused_though_it_ranks_well(
    models, candidate, tmp_path
):
    files = many("good/", broken_part, 20) | many("bad/", blue, 5)

    (breach,) = candidate(put(tmp_path / "validation", files)).breaches

    assert "flags 20 of 20 held-out good images" in breach


def test_nothing_is_trained_until_images_or_settings_change(
    store, models, candidate, choose, audit, source
):
    promote(store, candidate())
    (source / "000.png").rename(source / "renamed.png")
    audit(source)

    with pytest.raises(NothingToDo, match="v1"):
        choose()
    assert choose(seed=1)
    audit(put(source, {"new.png": part(77)}))
    assert choose()


def test_of_two_candidates_compared_with_one_model_only_the_first_goes_live(
    store, models, candidate
):
    first, second = candidate(), candidate(seed=1)

    promote(store, first)
    promote(store, first)

    with pytest.raises(InputError, match="v1 went live in the meantime"):
        promote(store, second)
    assert len(models.changes()) == 1


def test_a_promotion_repeated_after_a_rollback_does_not_undo_it(store, models, candidate):
    promote(store, candidate())
    second = candidate(seed=1, tolerance=1)
    promote(store, second)
    models.roll_back("someone")

    with pytest.raises(InputError, match="not made live"):
        promote(store, second)
    assert models.live().version == "v1"


def test_samples_persist_with_origin_and_box_and_checkpoints_do_not(store, models, candidate):
    step = store.step(models.version(candidate().version).samples, PseudoDefects)

    rows = pq.read_table(store.folder.locate(step.samples)).to_pylist()

    assert len(rows) == 60
    assert all(len(r["target"]) == len(r["donor"]) == 64 and r["height"] > 0 for r in rows)
    assert all(r["pair_ssim"] >= step.t1 and r["paste_ssim"] < step.t2 for r in rows)
    assert store.folder.read(step.contact_sheet).startswith(b"\xff\xd8")
    assert not store.folder.fs.find(store.folder.full("cache/checkpoints"))


@pytest.mark.release
def test_a_rollback_never_returns_to_a_version_that_was_withdrawn(store, models, candidate):
    for seed in range(3):
        promote(store, candidate(seed=seed, tolerance=1))
        if seed == 1:
            models.roll_back("someone")

    assert models.live().version == "v3"
    assert models.roll_back("someone").version == "v1"


def test_a_run_that_died_before_its_promotion_is_not_skipped_for_ever(store, models, candidate):
    promote(store, candidate())
    candidate(seed=1, tolerance=1)

    promote(store, candidate(seed=1, tolerance=1))

    assert models.live().settings.seed == 1
