"""Which images a retraining may use."""

import pytest
from PIL import ImageOps

from lvad_ops.defects.training.selected import selected
from lvad_ops.errors import InputError
from tests.pictures import blue, broken_part, encoded, many, part, put


@pytest.fixture
def roles(store, choose):
    """Select the images for a training, and return the role of each path."""

    def run(validation=None, **overrides):
        selection = choose(validation, **overrides)
        return {
            path.decode(): role
            for role in ("train", "calibration", "gate")
            for row in selected(store, selection, role)
            for path in row["paths"]
        }

    return run


def others(prefix, count, start=100):
    return many(prefix, lambda seed: part(start + seed), count)


def test_only_good_images_of_the_train_split_that_passed_the_audit_are_used(audit, source, roles):
    good = many("train/good/", part, 20)
    unfit = {"train/good/outlier.png": blue(0), "train/good/empty.png": b""}
    elsewhere = many("train/bad/", broken_part, 3) | others("test/good/", 3)
    put(source, good | unfit | elsewhere | {"test/good/leak.png": part(0)})
    # The tiny network's scores are small, so the threshold goes just under the outlier's.
    threshold = audit(source).rows["train/good/outlier.png"]["score"] - 0.01

    assert audit(source, threshold=threshold).having("outlier") == {"train/good/outlier.png"}
    assert roles().keys() == good.keys() - {"train/good/000.png"}


def test_a_rare_variant_trains_although_the_audit_flags_it(audit, source, roles):
    def painted(seed):
        return ImageOps.colorize(part(200 + seed).convert("L"), "black", "white", "darkorange")

    variant = many("rare", painted, 5)
    put(source, many("", part, 50) | variant | {"stray.png": blue(0)})
    scores = audit(source).column("score")
    threshold = min(scores[path] for path in [*variant, "stray.png"]) - 0.01

    assert audit(source, threshold=threshold).having("outlier") >= {*variant, "stray.png"}
    assert roles().keys() & {*variant, "stray.png"} == variant.keys()


def test_the_label_is_the_only_one_or_the_named_one_or_an_error_lists_them(audit, source, roles):
    audit(put(source, many("ok/", part, 12)))
    assert len(roles()) == 12

    audit(put(source, others("scrap/", 12) | {"loose.png": part(50)}))
    for label in (None, "nope"):
        with pytest.raises(InputError, match=r"labels are: ok, scrap, \(no label\)"):
            roles(label=label)
    assert roles(label="scrap").keys() == others("scrap/", 12).keys()


def test_a_source_without_a_train_split_is_refused(audit, source, roles):
    audit(put(source, many("test/good/", part, 12)))

    with pytest.raises(InputError, match="no train split, only: test"):
        roles()


def test_validation_images_and_their_copies_never_train(audit, source, tmp_path, roles):
    good = many("", part, 30)
    copies = {"good/same.png": part(0), "good/resaved.jpg": encoded(part(1), "JPEG", quality=85)}
    validation = put(tmp_path / "validation", copies | others("good/", 3))
    audit(put(source, good), threshold=1000)

    assert roles(validation).keys() == good.keys() - {"000.png", "001.png"}
    assert [roles()[path] for path in ("000.png", "001.png")] == ["gate", "gate"]


def test_with_every_photo_saved_twice_no_copy_of_a_held_out_one_trains(audit, source, roles):
    twins = {f"train/good/{n:03}.jpg": encoded(part(n), "JPEG", quality=90) for n in range(30)}
    audit(
        put(
            source,
            many("train/good/", part, 30) | twins | {"test/good/x.bmp": encoded(part(0), "BMP")},
        )
    )

    trained, held_out = (
        {p[:-4] for p, role in roles().items() if (role == "train") == wanted}
        for wanted in (True, False)
    )

    assert len(trained) > 5
    assert not trained & (held_out | {"train/good/000"})


def test_a_validation_folder_inside_the_source_is_no_training_label(audit, source, roles):
    inside = others("check/good/", 3) | many("check/crack/", broken_part, 3)
    audit(put(source, many("", part, 12) | inside))

    assert roles(source / "check").keys() == many("", part, 12).keys()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.png": part(99)}, r"a\.png is in no such folder"),
        ({"ok/a.png": part(99)}, "labels are: ok"),
    ],
)
def test_ambiguous_validation_folders_are_explained(audit, source, tmp_path, roles, files, message):
    audit(put(source, many("", part, 12)))

    with pytest.raises(InputError, match=message):
        roles(put(tmp_path / "validation", files))


def test_an_image_stays_held_out_as_the_set_grows(audit, source, roles):
    audit(put(source, many("", part, 16)), threshold=1000)
    held_out = {path: role for path, role in roles().items() if role != "train"}

    audit(put(source, others("new", 150)), threshold=1000)

    assert len(held_out) >= 6
    assert held_out.items() <= roles().items()


def test_a_batch_that_the_audits_gate_refused_does_not_train(audit, source, roles):
    with pytest.raises(InputError, match="No audit of set has passed"):
        roles()
    audit(put(source, many("", part, 12)))

    audit(put(source, others("new", 5) | {"empty.png": b""}), max_unreadable_share=0)

    assert roles().keys() == many("", part, 12).keys()


def test_identical_images_are_too_few(audit, source, roles):
    audit(put(source, many("", lambda _: part(0), 20)))

    with pytest.raises(InputError, match=r"has 1\. Of its 20 files, 19 are identical"):
        roles()
