import math

import numpy as np
import pytest
from PIL import Image

from lvad_ops.storage.folder import Folder
from tests.pictures import blue, encoded, green, many, put, red


def test_each_class_has_its_own_idea_of_normal(audit, source):
    put(source, many("train/red/", red, 20) | many("train/blue/", blue, 20))
    put(source, {"test/red/odd.png": blue(50), "test/blue/odd.png": red(50)})

    result = audit(source)

    assert result.flagged == {"test/red/odd.png", "test/blue/odd.png"}
    odd = result.rows["test/red/odd.png"]
    assert (odd["split"], odd["label"], odd["issues"]) == ("test", "red", ["label", "outlier"])
    assert result.rows["train/blue/000.png"]["issues"] == []
    assert result.summary.layout == "splits and classes"


def test_small_classes_are_scored_and_named_but_not_judged(audit, source):
    put(source, many("big/", red, 100) | many("two/", blue, 2) | many("one/", green, 1))

    result = audit(source, threshold=-100)

    assert all(math.isfinite(score) for score in result.column("score").values())
    assert result.flagged == set(many("big/", red, 100))
    assert "too small to judge" in result.rows["one/000.png"]["reason"]
    assert "distinct images: one, two." in result.page


def test_five_images_are_ranked(audit, source):
    result = audit(put(source, many("", red, 4) | {"odd.png": blue(0)}))

    assert next(iter(result.rows)) == "odd.png"
    assert not result.flagged
    assert "Too small to judge" in result.page


def test_copies_do_not_make_each_other_look_normal(audit, source):
    same_bytes = {f"copy{n}.png": blue(0) for n in range(20)}
    same_pixels = {f"saved{n}.png": encoded(blue(0), dpi=(n + 1, n + 1)) for n in range(20)}

    result = audit(put(source, many("", red, 15) | same_bytes | same_pixels))

    assert result.flagged == {*same_bytes, *same_pixels}


@pytest.mark.parametrize("picture", [lambda _: red(0), lambda n: Image.new("L", (9 + n, 9))])
def test_equal_or_black_images_are_no_outliers(audit, source, picture):
    result = audit(put(source, many("", picture, 30)))

    assert set(result.column("score").values()) == {0}
    assert set(result.summary.issues) <= {"duplicate", "near_duplicate"}
    assert result.summary.clean == 1


@pytest.mark.parametrize("white", [4095, 65535])
def test_a_high_bit_depth_set_scores_as_its_8_bit_copy_and_dark_stays_dark(audit, tmp_path, white):
    greys = {name: np.asarray(image)[..., 0] for name, image in many("", red, 12).items()}
    greys["dark.png"] = greys["000.png"] // 16
    eight_bit = {name: Image.fromarray(grey) for name, grey in greys.items()}
    high_bit_depth = {
        n: Image.fromarray(np.rint(g * (white / 255)).astype("u2")) for n, g in greys.items()
    }

    expected = audit(put(tmp_path / "eight_bit", eight_bit))
    result = audit(put(tmp_path / "high_bit_depth", high_bit_depth))

    assert result.column("score") == expected.column("score")
    assert result.flagged == {"dark.png"}
    assert result.summary.bit_depth == white.bit_length()
    assert audit(tmp_path / "high_bit_depth", bit_depth=14).summary.embedded == 13


def test_names_shards_and_storage_change_no_score(audit, source, tmp_path):
    files = many("", red, 70) | {"odd.png": blue(0)}
    expected = audit(put(source, files), max_fit_images=60)

    bucket = Folder.at(f"memory://{tmp_path}/bucket")
    for name, image in files.items():
        bucket.write(f"{name[::-1]}.png", encoded(image))
    result = audit(bucket, store=f"memory://{tmp_path}/store", shard_size=25, max_fit_images=60)

    scores = {name[:-4][::-1]: score for name, score in result.column("score").items()}
    assert scores == expected.column("score")
    assert result.summary.embedded == 71


@pytest.mark.parametrize(
    ("limits", "breaches"),
    [
        ({}, []),
        ({"max_flagged_share": 0.05}, []),
        (
            {"max_flagged_share": 0.04},
            ["1 of 20 readable images are flagged (5%), over the limit of 4%."],
        ),
        (
            {"max_unreadable_share": 0},
            ["1 of 21 images are unreadable (4.76%), over the limit of 0%."],
        ),
    ],
)
def test_the_gate_says_which_limit_was_exceeded_and_by_how_much(audit, source, limits, breaches):
    put(source, many("", red, 19) | {"odd.png": blue(0), "empty.png": b""})

    result = audit(source, **limits)

    assert result.verdict.breaches == breaches
    assert ("The gate failed" in result.page) == bool(breaches)


def red_channel(image, white, kind="u2"):
    return (np.asarray(image)[..., 0] * (white / 255)).astype(kind)


def test_stuck_pixels_do_not_darken_a_set(audit, source):
    frames = {name: red_channel(image, 4095) for name, image in many("", red, 10).items()}
    for frame in frames.values():
        frame[3, 3] = 65535

    result = audit(put(source, {name: Image.fromarray(frame) for name, frame in frames.items()}))

    assert result.summary.bit_depth == 12


def test_a_dark_floating_point_frame_stays_dark(audit, source):
    frames = {f"{n}.tif": red_channel(red(n), 4000 if n else 1, "f4") for n in range(12)}
    put(source, {name: encoded(Image.fromarray(frame), "TIFF") for name, frame in frames.items()})

    assert audit(source).flagged == {"0.tif"}


def test_bit_depth_is_not_inherited_from_another_source_or_a_refused_batch(audit, tmp_path):
    wide, narrow = (
        {"a.png": Image.fromarray(red_channel(red(0), white))} for white in (65535, 4095)
    )
    audit(put(tmp_path / "other", wide))
    assert audit(put(tmp_path / "set", narrow)).summary.bit_depth == 12

    audit(put(tmp_path / "set", wide | {"empty.png": b""}), max_unreadable_share=0)

    assert audit(put(tmp_path / "set", narrow)).summary.bit_depth == 12
