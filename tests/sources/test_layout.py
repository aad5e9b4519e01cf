import pytest

from lvad_ops.sources.layout import assign, describe


@pytest.mark.parametrize(
    ("expected", "layout"),
    [
        ({(None, None): (None, None)}, "flat"),
        ({("cat", None): (None, "cat"), ("dog", "2024"): (None, "dog")}, "classes"),
        ({("bus", None): (None, "bus"), ("train", None): (None, "train")}, "classes"),
        ({("train", None): ("train", None), ("Test", None): ("Test", None)}, "splits"),
        (
            {
                ("train", "a"): ("train", "a"),
                ("train", "b"): ("train", "b"),
                ("docs", None): (None, "docs"),
            },
            "splits and classes",
        ),
        ({("train", "007"): ("train", "007")}, "splits and classes"),
        ({("cafe\u0301", None): (None, "caf\xe9")}, "classes"),
        (
            {
                ("train", "good"): ("train", "good"),
                ("test", "crack"): ("test", "crack"),
                ("ground_truth", "crack"): (None, "ground_truth"),
            },
            "splits and classes",
        ),
    ],
)
def test_folders_give_splits_and_labels(expected, layout):
    assert assign(list(expected)) == expected
    assert describe(expected.values()) == layout
