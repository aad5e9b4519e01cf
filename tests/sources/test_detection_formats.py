import json
from dataclasses import replace

import pytest
from PIL import ExifTags, Image

from benchmarks import writers
from benchmarks.writers import Sample, coco_document, write_zip
from lvad_ops.errors import InputError
from tests.pictures import encoded, noisy, put

NAMES = ["cat", "dog"]
BOXES = (("cat", 10.5, 20, 30, 20), ("dog", 50, 0, 50, 50))


def photo(seed):
    return encoded(noisy((128, 128, 128), seed, (100, 50)))


SAMPLES = [
    Sample(f"{n}.png", photo(n), split, boxes=BOXES) for n, split in enumerate(["train", "val"])
]
LINES = b"0 0.255 0.6 0.3 0.4\r\n\r\n1 0.75 0.5 0.5 1\r\n"


def document(samples=SAMPLES[:1], **changes):
    return json.dumps(coco_document(samples, NAMES) | changes, indent=1).encode()


def boxes_of(found):
    keys = ("split", "label", "x", "y", "width", "height")
    return sorted(tuple(box[key] for key in keys) for box in found.boxes.values())


EXPECTED = sorted((split, *box) for split in ("train", "val") for box in BOXES)
NAMED = b"names: [cat, dog]\n"
SAME_NAME = [replace(sample, name="1.png") for sample in SAMPLES]
LAYOUTS = {
    "coco as published": {
        "train2017/1.png": photo(0),
        "val2017/1.png": photo(1),
        "annotations/instances_train2017.json": document(SAME_NAME[:1]),
        "annotations/instances_val2017.json": b"\xef\xbb\xbf" + document(SAME_NAME[1:]),
        "annotations/person_keypoints_val2017.json": document(SAME_NAME[1:]),
    },
    "coco with one folder, and paths from another machine": {
        "images/0.png": photo(0),
        "images/1.png": photo(1),
        "train.json": document([replace(SAMPLES[0], name="C:\\work\\pictures\\0.png")]),
        "val.json": document([replace(SAMPLES[1], name="../images/1.png")]),
    },
    "yolo by split": {
        **{f"{s.split}/images/{s.name}": s.data for s in SAMPLES},
        **{f"{s.split}/labels/{s.stem}.txt": LINES for s in SAMPLES},
        "data.yaml": b"names:\n  0: cat\n  1: dog\n",
    },
    "yolo with folders that only its configuration calls splits": {
        **{f"images/set{n}/{n}.png": photo(n) for n in range(2)},
        **{f"labels/set{n}/{n}.txt": LINES for n in range(2)},
        "my.yml": NAMED + b"train: ../images/set0\nval: [images/set1]\ntest:\n",
    },
    "yolo with lists": {
        **{f"images/{n}.png": photo(n) for n in range(2)},
        **{f"labels/{n}.txt": LINES for n in range(2)},
        "a.txt": b"./images/0.png\n",
        "b.txt": b"/home/me/set/images/1.png\n",
        "data.yaml": NAMED + b"train: a.txt\nval: b.txt\n",
    },
    "yolo from CVAT": {
        **{f"obj_{s.split.title()}_data/{s.name}": s.data for s in SAMPLES},
        **{f"obj_{s.split.title()}_data/{s.stem}.txt": LINES for s in SAMPLES},
        "obj.names": b"cat\ndog\n",
        "Train.txt": b"data/obj_Train_data/0.png\n",
    },
    "yolo as Darknet has it": {
        **{f"{s.split}/{s.name}": s.data for s in SAMPLES},
        **{f"{s.split}/{s.stem}.txt": LINES for s in SAMPLES},
        "train/classes.txt": b"cat\ndog\n",
    },
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_arrangement_gives_the_same_boxes(scan, source, name):
    found = scan(put(source, LAYOUTS[name]))

    assert found.step.layout == name[:4]
    assert boxes_of(found) == EXPECTED
    assert not found.notes
    assert sorted(found.places.values()) == [("train", None), ("val", None)]


@pytest.mark.parametrize("kind", writers.DETECTION)
def test_a_zipped_detection_set_is_read_like_its_folder(scan, source, tmp_path, kind):
    writers.DETECTION[kind](SAMPLES, source)
    files = [(f"set/{p.relative_to(source)}", p.read_bytes()) for p in source.rglob("*.*")]
    plain, zipped = scan(source), scan(write_zip(tmp_path / "set.zip", files))

    assert boxes_of(plain) == boxes_of(zipped) == EXPECTED
    assert not plain.reasons("skipped")
    assert [b["content_id"] for b in plain.boxes.values()] == [
        b["content_id"] for b in zipped.boxes.values()
    ]


def test_a_named_coco_file_is_the_data_set(scan, source):
    put(source, LAYOUTS["coco as published"])

    found = scan(source / "annotations/instances_val2017.json")

    assert (list(found.rows), found.step.files_read) == (["val2017/1.png"], 1)


def test_an_image_in_two_splits_files_gets_a_row_in_each(scan, source):
    put(source, {"0.png": photo(0), "train.json": document(), "val.json": document()})

    found = scan(source)

    assert found.places == {"0.png": ("train", None), "0.png (val)": ("val", None)}
    assert boxes_of(found) == EXPECTED


def test_what_is_ambiguous_names_the_option(scan, source):
    put(source, {"a/0.png": photo(0), "b/0.png": photo(1), "boxes.json": document()})
    with pytest.raises(InputError, match=r"any of: a, b.*--image-folder"):
        scan(source)
    assert list(scan(source, image_folder="b").boxes) == ["b/0.png#1", "b/0.png#2"]

    put(source, {"boxes-v2.json": document()})
    with pytest.raises(InputError, match=r"more than once.*boxes-v2.json, images\[0\].*--exclude"):
        scan(source, image_folder="b")

    writers.as_yolo(SAMPLES, source)
    with pytest.raises(InputError, match="--layout coco or --layout yolo"):
        scan(source, image_folder="b")
    assert boxes_of(scan(source, layout="yolo")) == EXPECTED
    assert not scan(source, layout="folders").boxes
    with pytest.raises(InputError, match=r"not laid out as imagefolder: it has no metadata\.csv"):
        scan(source, layout="imagefolder")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (document().replace(b'"width": 100', b'"width" 100'), r"line 19, column \d+: JSON is mal"),
        (document()[:400], r"line \d+, column \d+: Input data was truncated"),
        (b"", "line 1, column 1"),
        (document(images=[{"id": 0}]), r"field `file_name` - at `\$\.images\[0\]`"),
        (document(images=[{"id": 0, "file_name": "0.png"}] * 2), r"images\[1\]: an earlier one"),
    ],
    ids=range(5),
)
def test_a_malformed_coco_file_is_named_with_the_place(scan, source, content, message):
    with pytest.raises(InputError, match=rf"_annotations\.coco\.json.*{message}"):
        scan(put(source, {"0.png": photo(0), "_annotations.coco.json": content}))


def test_one_bad_coco_annotation_costs_only_itself(scan, source):
    good = {"image_id": "0", "category_id": 1.0, "bbox": ["1", 2, 30, 40]}
    annotations = [
        good,
        good | {"bbox": [1, 2, float("nan"), 4]},
        good | {"category_id": 9},
        good | {"image_id": 5},
        7,
        good | {"bbox": [0.1, 0.1, 0.7, 0.7]},
    ]
    images = [{"id": 0, "file_name": "0.png"}, {"id": 1, "file_name": "gone.png"}]

    found = scan(
        put(source, {"0.png": photo(0), "a.json": document(images=images, annotations=annotations)})
    )

    assert [box["fault"] for box in found.boxes.values()] == [
        None,
        "a.json, annotations[1]: its bbox is not four numbers.",
        "a.json, annotations[2]: no category has its category_id, 9.",
        "a.json, annotations[5]: its bbox seems to be in shares of the image, but COCO's are in "
        "pixels.",
    ]
    assert "a.json has 2 annotations of no listed image, such as annotations[3]" in found.notes
    assert found.reasons("unreadable") == {"gone.png": "listed, but not found"}


def test_yolo_lines_of_every_kind(scan, source):
    lines = ["0 .1 .2 .5 .2 .3 .8", "1.0 .5 .5 .2 .4 0.93", "0 0,5 0,5 0,1 0,1", "2 .5 .5 .1 .1"]
    files = {"images/0.png": photo(0), "images/background.png": photo(1), "labels/9.txt": b""}
    files |= {"labels/0.txt": "\n".join(lines).encode(), "data.yaml": b"names: [no, 007]"}

    found = scan(put(source, files))

    polygon, scored, commas, unknown = found.boxes.values()
    assert (polygon["label"], polygon["crop"]) == ("no", [10, 10, 50, 40])
    assert (scored["label"], scored["crop"]) == ("007", [40, 15, 60, 35])
    assert commas["fault"].startswith("labels/0.txt, line 3: it is not")
    assert unknown["fault"] == "labels/0.txt, line 4: no class has the number 2."
    assert "No image was found for 1 label file, such as labels/9.txt." in found.notes
    assert len(found.places) == 2

    put(source, {"labels/background.txt": b"0 .1 .1 .5 .1 .5 .5 .1 .5 .93"})
    assert "line 1: it is not" in scan(source).boxes["images/background.png#1"]["fault"]
    put(source, {"labels/background.txt": "0 .5 .5 .1 .1".encode("utf-16")})
    assert scan(source).boxes["images/background.png#1"]["fault"].endswith("not UTF-8 text.")
    put(source, {"data.yaml": b"kpt_shape: [1, 2]\nnames: [a, b]"})
    assert scan(source).boxes["images/0.png#1"]["width"] == 50
    put(source, {"data.yaml": b"nc: 2\nnames: [a, b"})
    with pytest.raises(InputError, match=r"data\.yaml is not YAML.*line 2"):
        scan(source)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_boxes_are_on_the_upright_image(scan, source, kind):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned = encoded(noisy((128, 128, 128), 0, (100, 50)), kind, exif=exif)
    put(source, {"images/0.png": turned, "labels/0.txt": b"0 .5 .5 1 1", "a.json": document()})

    assert scan(source, layout="yolo").boxes["images/0.png#1"]["crop"] == [0, 0, 50, 100]
    assert scan(source, layout="coco").boxes["images/0.png#1"]["fault"] == (
        "It was drawn on an image of 100 x 50 pixels, but this one has 50 x 100, perhaps as its "
        "EXIF tag turns it."
    )


def test_a_split_whose_images_are_not_there_takes_no_others(scan, source):
    put(source, LAYOUTS["coco as published"])
    assert boxes_of(scan(source, exclude="val2017")) == EXPECTED[:2]

    (source / "val2017/1.png").unlink()
    found = scan(source)

    assert boxes_of(found) == EXPECTED[:2]
    assert "Not used: annotations/instances_val2017.json" in found.notes
