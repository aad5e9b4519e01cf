import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.sources.folder_names import assign, describe, note_hidden_levels
from lvad_ops.sources.spellings import merge_spellings
from tests.pictures import put, red

NOTHING = (None, None)


@pytest.mark.parametrize(
    "expected",
    [
        {"": NOTHING},
        {"cat": (None, "cat"), "dog/2024": (None, "dog")},
        {"bus": (None, "bus"), "train": (None, "train")},
        {"train": ("train", None), "Test": ("Test", None)},
        {"train/a": ("train", "a"), "train/b": ("train", "b"), "docs": (None, "docs")},
        {"train/007": ("train", "007")},
        {"good/batch1": (None, "good"), "good/batch2": (None, "good")},
        {"train2017": ("train", None), "val2017": ("val", None)},
        {"seg_train/seg_train/sea": ("train", "sea"), "seg_test/seg_test/sea": ("test", "sea")},
        {"test1": (None, "test1"), "test2": (None, "test2")},
        {name: (None, name) for name in ("bus", "car", "train", "test1")},
        {"asl_train/a": ("train", "a"), "asl_val/a": ("val", "a")},
        {"train_station": (None, "train_station"), "test_tube": (None, "test_tube")},
        {"export/train/a": ("train", "a"), "export/test/a": ("test", "a")},
        {"cat/train": ("train", "cat"), "cat/test": ("test", "cat"), "dog/train": ("train", "dog")},
        # Folders that only hold files.
        {"images": NOTHING},
        {"images/cat": (None, "cat"), "images/dog": (None, "dog")},
        {"images/train": ("train", None), "images/val": ("val", None)},
        {"train/cat/images": ("train", "cat"), "val/images": ("val", None), "test": ("test", None)},
        {"data/raw/cat": (None, "cat"), "data/raw/dog": (None, "dog")},
        {"photos": (None, "photos"), "sketches": (None, "sketches")},
        # Dates.
        {"2026-11-03": NOTHING, "2026_11_04T0930": NOTHING, "20261105": NOTHING},
        {"2026/11/03": NOTHING, "2026/11/04": NOTHING, "2026/12": NOTHING, "03.11.2026": NOTHING},
        {"dt=2026-11-03": NOTHING, "year=2026/month=11/label=cat": (None, "cat")},
        {"2026-11-03/good": (None, "good"), "2026/11/04/bad": (None, "bad")},
        {"train/2026-11-03": ("train", None), "test/2026-11-03": ("test", None)},
        {"2019": (None, "2019"), "2020": (None, "2020")},
        {"20101012": (None, "20101012"), "48572910": (None, "48572910")},
        {name: (None, name) for name in ("1999-1", "2010-1", "3001-1")},
        {f"{name}/1": (None, name) for name in ("1899", "1900", "2001")},
        # Archives.
        {"a.zip/Pets/cat": (None, "cat"), "a.zip/Pets/dog": (None, "dog"), "": NOTHING},
        {"shard-000.tar": NOTHING, "shard-001.tar": NOTHING},
        {"train.zip/train/a": ("train", "a"), "test.zip/a": ("test", "a")},
        {"cat.zip/cat": (None, "cat"), "dog.zip/dog": (None, "dog")},
        {"part1.zip/part1/cat": (None, "cat"), "part2.zip/part2/dog": (None, "dog")},
        {"data/train/train-0.parquet": ("train", None), "data/test-0.parquet": ("test", None)},
    ],
    ids=lambda expected: next(iter(expected)),
)
def test_folders_give_splits_and_labels(expected):
    assert assign(list(expected)) == expected


def test_an_archives_own_top_folder_is_no_class():
    assert assign(["pets/cat", "pets/dog"], in_one_archive=True) == {
        "pets/cat": (None, "cat"),
        "pets/dog": (None, "dog"),
    }
    assert assign(["good"], in_one_archive=True) == {"good": (None, "good")}


def test_a_layout_is_named_by_what_it_gives():
    places = [[NOTHING], [NOTHING, (None, "a")], [("train", None)], [("train", None), (None, "a")]]
    assert [*map(describe, places)] == ["flat", "classes", "splits", "splits and classes"]


def test_the_user_can_say_that_folders_are_not_classes(scan, source):
    put(source, {"train/camera1/1.png": red(0), "test/camera2/1.png": red(1)})

    assert set(scan(source, layout="flat").places.values()) == {("train", None), ("test", None)}


@pytest.mark.parametrize(
    ("folders", "told"),
    [
        (
            ["Pets/cat", "Pets/dog"],
            "Pets/ is taken as one class. If its folders (cat, dog) are the c",
        ),
        (["set/train/a", "set/test/a", "papers"], "(test, train) are the splits"),
        (["good/2026-11-03", "good/2026-11-04"], None),
        (["cat/old", "cat/new", "dog"], None),
    ],
)
def test_a_class_that_may_be_the_data_sets_own_folder_is_named(folders, told):
    notes = list(note_hidden_levels(assign(folders)))

    assert [told in note for note in notes] == ([True] if told else [])


def test_spellings_of_a_class_are_merged_and_named(scan, source):
    decomposed = unicodedata.normalize("NFD", "säge")
    folders = ["train/Player", "train/Player/more", "train/player", "test/player/images"]
    folders += ["train/church", "test/church ", "train/säge", f"test/{decomposed}"]
    folders += ["train/A", "train/a", "test/a", "train/x", "test/X"]
    put(source, {f"{folder}/{n}.png": red(n) for n, folder in enumerate(folders)})

    found = scan(source)

    labels = [found.places[f"{folder}/{n}.png"][1] for n, folder in enumerate(folders)]
    assert labels == [*["Player"] * 4, "church", "church", "säge", "säge", "A", "a", "a", "X", "X"]
    assert '"Player" = "player"' in found.notes
    assert '"church" = "church "' in found.notes
    assert "(in Unicode NFD)" in found.notes

    # A class keeps its name when another spelling becomes the commoner one.
    put(source, {f"train/player/new{n}.png": red(20 + n) for n in range(5)})
    assert scan(source).places["train/player/new0.png"] == ("train", "Player")
    assert scan(source, keep_spellings=True).places["train/player/new0.png"][1] == "player"


@given(st.dictionaries(st.tuples(st.text("aAb ", min_size=1), st.sampled_from("xy")), st.just(1)))
def test_only_labels_that_differ_in_case_or_outer_spaces_are_merged(counts):
    merged = merge_spellings(counts, (), keep_apart=False)

    assert merged.keys() == {label for label, _ in counts}
    assert all(label.strip().lower() == name.strip().lower() for label, name in merged.items())
