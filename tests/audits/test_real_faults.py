"""Edited copies, noisy and alike classes, backdrops and odd sizes, from files to results."""

import pytest
from PIL import Image

from lvad_ops.methods import edits
from tests.pictures import EDITS, blue, form, green, many, part, put, red, scene


@pytest.fixture
def edited(source):
    copies = {f"test/a/{name}.png": edit(scene(n)) for n, (name, edit) in enumerate(EDITS.items())}
    return put(source, many("train/a/", scene, 30) | copies)


def test_edited_copies_are_leaks_and_the_explanation_says_how_they_differ(audit, edited):
    result = audit(edited)

    originals = {f"train/a/{n:03}.png" for n in range(len(EDITS))}
    assert result.having("leak") == result.having("near_duplicate") == originals
    told = result.column("explanation")
    assert "as test/a/mirror.png. They differ by a mirror flip." in told["train/a/000.png"]
    assert "as test/a/border.png. They differ by a border." in told["train/a/004.png"]
    switched_off = audit(edited, checks={"duplicates": {"max_mismatch": 0}})
    assert "train/a/000.png" not in switched_off.having("leak")


def test_a_later_audit_compares_only_the_new_pairs(audit, edited, monkeypatch):
    before, compared, compare = audit(edited), [], edits.compare
    monkeypatch.setattr(edits, "compare", lambda *pair: compared.append(pair) or compare(*pair))

    again = audit(edited)
    assert not compared
    assert again.column("duplicate_group") == before.column("duplicate_group")

    grown = audit(put(edited, {"test/a/late.png": EDITS["mirror"](scene(20))}))
    assert grown.having("leak") - before.having("leak") == {"train/a/020.png"}
    assert 0 < len(compared) < 25


def test_the_untouched_picture_is_kept_although_its_copies_are_larger_or_better_named(
    audit, source
):
    twice_edited = EDITS["mirror"](EDITS["crop"](scene(1)))
    copies = {"a.png": EDITS["border"](scene(0)), "b.png": EDITS["grey"](scene(0))}

    result = audit(put(source, many("", scene, 12) | copies | {"c.png": twice_edited}))

    assert result.having("near_duplicate") == {"a.png", "b.png", "c.png"}
    assert "differ by a mirror flip and a crop or shift." in result.rows["c.png"]["explanation"]


def fade(step):
    return Image.blend(scene(0), scene(1), step / 40)


@pytest.mark.parametrize(("kind", "count"), [(form, 2), (form, 5), (form, 25), (part, 40)])
def test_documents_on_one_form_and_parts_on_a_line_are_no_copies(audit, source, kind, count):
    result = audit(put(source, many("x", kind, count) | many("", scene, 10)))

    assert set(result.column("duplicate_group").values()) == {None}


def test_the_ends_of_a_slow_fade_stay_distinct(audit, source):
    group = audit(put(source, many("", fade, 41))).column("duplicate_group")

    assert group["000.png"] is None or group["000.png"] != group["040.png"]


def test_the_summary_has_the_error_rates_the_confused_pairs_and_the_alike_classes(audit, source):
    misfiled = {f"red/wrong{n}.png": green(100 + n) for n in range(9)}
    navy = {f"navy/{n}.png": blue(100 + n) for n in range(30)}
    put(source, many("red/", red, 21) | many("green/", green, 30) | many("blue/", blue, 30))

    result = audit(put(source, misfiled | navy))

    assert result.having("label") == set(misfiled)
    rates = {group.label: group.error_rate for group in result.summary.classes}
    assert rates == pytest.approx({"red": 0.3, "green": 0, "blue": 0, "navy": 0}, abs=0.02)
    assert [dict(pair) for pair in result.summary.confused_pairs] == [
        {"label": "red", "suggested_label": "green", "images": 9}
    ]
    assert result.summary.alike_classes == [["blue", "navy"]]
    assert result.page.count("The classes blue and navy cannot be told apart.") == 1


def on(backdrop, subject, side):
    page = Image.new("RGB", (200, 200), backdrop)
    page.paste(subject.resize((side, side * 3 // 4)), ((200 - side) // 2, 25))
    return page


@pytest.mark.parametrize(
    ("backdrop", "issue", "spoil"),
    [("white", "bright", lambda v: 190 + v / 4), ("black", "dark", lambda v: v / 4)],
)
def test_only_the_subject_on_a_backdrop_has_an_exposure(audit, source, backdrop, issue, spoil):
    shots = {f"{side}.png": on(backdrop, scene(side), side) for side in (32, 60, 120, 200)}
    spoilt = {"spoilt.png": on(backdrop, scene(99).point(spoil), 120)}

    result = audit(put(source, many("", scene, 30) | shots | spoilt))

    assert result.having("bright") | result.having("dark") == result.having(issue) == set(spoilt)


def test_odd_sizes_and_shapes_are_flagged_but_not_a_second_cameras(audit, source):
    sizes = {"tiny": (12, 12), "huge": (2000, 1500), "wide": (400, 40), "tall": (40, 400)}
    odd = {f"{name}.png": scene(50 + n, size) for n, (name, size) in enumerate(sizes.items())}

    result = audit(put(source, many("", scene, 30) | odd))

    assert result.having("odd_size") == {"tiny.png", "huge.png"}
    assert result.having("odd_aspect") == {"wide.png", "tall.png"}
    assert "At 12 x 12 pixels, it is far smaller" in result.rows["tiny.png"]["explanation"]
    # Another setting asks for a fresh judgement.
    put(source, many("small", lambda seed: scene(100 + seed, (16, 16)), 6))
    assert audit(source, checks={"sizes": {"min_class_size": 8}}).having("odd_size") == {"huge.png"}


def test_a_recoloured_copy_has_the_label_of_its_original(audit, source):
    def reddish(seed):
        return scene(seed, colour=(190, 70, 70))

    greenish = many("green/", lambda seed: scene(100 + seed, colour=(70, 190, 70)), 20)
    r, g, b = reddish(0).resize((128, 96)).split()
    tinted = r.point(lambda level: level * 0.4), g.point(lambda level: level * 0.6 + 150), b
    copy = {"red/copy.png": Image.merge("RGB", tinted)}

    result = audit(put(source, many("red/", reddish, 20) | greenish | copy))

    assert (result.having("near_duplicate"), result.having("label")) == (set(copy), set())
