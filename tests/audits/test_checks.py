"""Wrong labels, copies and picture quality, from files to results."""

import csv
import io

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from tests.pictures import blue, encoded, green, many, part, put, red, scene


def test_a_wrong_label_comes_with_the_right_one(audit, source):
    put(source, many("red/", red, 20) | many("blue/", blue, 20) | many("green/", green, 20))

    result = audit(put(source, {"red/misfiled.png": green(77)}))

    assert result.flagged == result.having("label") == {"red/misfiled.png"}
    assert set(result.column("suggested_label").values()) == {"green", None}
    assert max(result.rows, key=result.column("label_score").get) == "red/misfiled.png"
    assert "more likely of the class green" in result.rows["red/misfiled.png"]["explanation"]
    assert "Wrong labels" in result.page


def test_each_group_of_copies_keeps_its_largest_and_plainest_named_file(audit, source):
    copies = {
        "003 (1).png": scene(3),
        "0.jpg": encoded(scene(3).resize((80, 60)), "JPEG", quality=90),
        "007-again.jpg": encoded(scene(7), "JPEG", quality=90),
    }

    result = audit(put(source, many("", scene, 20) | copies), ignore=["outlier"])

    assert result.having("duplicate") == {"003 (1).png"}
    assert result.having("near_duplicate") == {"0.jpg", "007-again.jpg"}
    assert result.flagged == set(copies)
    group = result.column("duplicate_group")
    assert group["003.png"] == group["0.jpg"] == group["003 (1).png"] != group["007.png"]
    assert sum(name is not None for name in group.values()) == 5
    assert result.rows["0.jpg"]["explanation"] == "Is 003.png at another size."


def test_a_leak_is_taken_out_of_training_and_not_out_of_the_test(audit, source):
    tested = {"test/a/x.jpg": encoded(scene(1).resize((120, 90)), "JPEG"), "test/a/y.png": scene(2)}

    result = audit(put(source, many("train/a/", scene, 12) | tested), ignore=["outlier"])

    assert result.flagged == result.having("leak") == {"train/a/001.png", "train/a/002.png"}
    assert result.summary.issues == {"leak": 2, "duplicate": 1, "near_duplicate": 1}


def test_of_one_image_in_two_classes_the_rightly_filed_is_kept(audit, source):
    put(source, many("red/", red, 15) | many("blue/", blue, 15) | {"red/x.png": blue(3)})

    result = audit(source)

    assert result.flagged == result.having("duplicate") == {"red/x.png"}


def test_parts_from_one_line_are_neither_copies_nor_bad_pictures(audit, source):
    assert not audit(put(source, many("", part, 60))).flagged


def test_resaved_copies_of_an_outlier_do_not_make_each_other_look_normal(audit, source):
    outlier = scene(0, (320, 240), (30, 60, 220))
    saved = {f"saved{q}.jpg": encoded(outlier, "JPEG", quality=q) for q in range(75, 95)}

    result = audit(put(source, many("", red, 15) | saved))

    assert result.having("outlier") == set(saved)
    assert len(result.having("near_duplicate")) == 19


def test_a_stuck_camera_gets_its_frames_flagged_and_not_the_other_photos(audit, source):
    alone = audit(put(source, many("", scene, 100)))
    pixels, rng = np.asarray(scene(4)), np.random.default_rng(0)
    shots = ((pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255) for _ in range(200))
    frames = {
        f"stuck{n}.jpg": encoded(Image.fromarray(shot.astype("u1")), "JPEG", quality=75 + n % 20)
        for n, shot in enumerate(shots)
    }

    result = audit(put(source, frames))

    assert result.having("near_duplicate") == set(frames)
    assert len({result.rows[path]["duplicate_group"] for path in ["004.png", *frames]}) == 1
    assert len(result.flagged - set(frames) - alone.flagged) <= 2


def test_a_bad_picture_gets_the_one_issue_that_explains_it(audit, source):
    bad = {
        "dark": ImageEnhance.Brightness(scene(50)).enhance(0.25),
        "bright": Image.blend(scene(51), Image.new("RGB", (160, 120), "white"), 0.75),
        "blurry": scene(52).filter(ImageFilter.GaussianBlur(2)),
        "blank": Image.new("RGB", (160, 120), "black"),
    }
    put(source, many("", scene, 20) | {f"{name}.png": image for name, image in bad.items()})

    result = audit(source, ignore=["outlier"])

    assert {path: result.rows[path]["issues"] for path in result.flagged} == {
        f"{name}.png": [name] for name in bad
    }


def test_darkness_is_judged_against_an_images_own_kind(audit, source):
    def night(seed):
        return ImageEnhance.Brightness(scene(100 + seed)).enhance(0.2)

    put(source, many("day/", scene, 30) | many("night/", night, 20) | {"day/x.png": night(50)})

    assert audit(source).having("dark") == {"day/x.png"}


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_a_sharp_plain_part_at_4000_pixels_is_not_blurry(audit, source, kind):
    plain = Image.new("RGB", (4000, 3000), (120, 120, 120))
    ImageDraw.Draw(plain).ellipse((1500, 1000, 2500, 2000), (60, 110, 170))

    result = audit(put(source, many("", scene, 12) | {"large.jpg": encoded(plain, kind)}))

    assert set(result.rows["large.jpg"]["issues"]) <= {"outlier", "odd_size"}


def test_the_gate_limits_each_issue(audit, source):
    put(source, many("", red, 19) | {"again.png": red(0)})

    result = audit(source, max_issue_shares={"duplicate": 0.01, "blurry": 0})

    assert result.verdict.breaches == [
        "1 of 20 readable images have the issue duplicate (5%), over the limit of 1%."
    ]


def test_exports_agree_as_parquet_and_csv_and_no_cell_is_a_formula(audit, store, source):
    result = audit(put(source, many("=A1/", red, 12) | {"=A1/=1+1.png": blue(0)}))

    def as_csv(path):
        text = store.folder.read(path.replace(".parquet", ".csv")).decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text)))

    (finding,) = pq.read_table(store.folder.locate(result.step.findings)).to_pylist()
    assert (finding["path"], finding["issue"]) == ("=A1/=1+1.png", "outlier")
    assert [(row["path"], row["label"]) for row in as_csv(result.step.findings)] == [
        ("'=A1/=1+1.png", "'=A1")
    ]
    clean = pq.read_table(store.folder.locate(result.step.clean))["path"].to_pylist()
    assert clean == [str(source / name) for name in many("=A1/", red, 12)]
    assert [row["path"] for row in as_csv(result.step.clean)] == clean
