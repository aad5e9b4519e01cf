from PIL import Image, ImageDraw

from tests.pictures import encoded, many, put, red


def mask(seed, mode="L", value=255):
    image = Image.new(mode, (96, 64))
    ImageDraw.Draw(image).ellipse((seed, 10, seed + 20, 34), fill=value)
    return image


def test_masks_are_skipped_wherever_they_are_kept(scan, source):
    photos = many("train/good/", red, 3) | many("test/crack/images/", red, 2)
    photos |= {"test/crack/a.jpg": encoded(red(5), "JPEG"), "test/crack/b.png": red(6)}
    masks = {
        "ground_truth/crack/000_mask.png": mask(1),
        "ground_truth/crack/empty.png": Image.new("1", (96, 64)),
        "test/crack/masks/000.jpg": encoded(mask(2), "JPEG", quality=90),
        "test/crack/masks/001.png": mask(3, "I;16", 2),
        "train_labels/000_L.png": mask(6, "RGB", (0, 128, 0)),
        "test/crack/a.png": mask(4, "RGB", (128, 0, 0)),
        "test/crack/b_mask.png": mask(5, value=1),
    }

    found = scan(put(source, photos | masks))

    assert found.reasons("skipped") == dict.fromkeys(masks, "a segmentation mask")
    assert set(found.places.values()) == {("train", "good"), ("test", "crack")}
    assert "Skipped 7 masks" in found.notes
    assert found.step.bit_depth is None
    again = scan(source)
    assert (again.step.files_read, again.rows) == (0, found.rows)
    assert scan(source, keep_masks=True).places.keys() == (photos | masks).keys()


def test_photos_of_masks_and_drawings_are_read(scan, source):
    files = many("mask/", red, 3) | many("no_mask/", red, 3) | {"no_mask/with_mask.png": red(9)}
    on_white = Image.new("RGB", (160, 160), "white")
    on_white.paste(red(7), (50, 50))
    files |= {"face_masks/1.png": on_white}
    files |= many("drawings/", mask, 3) | {"drawings/000.jpg": encoded(mask(0), "JPEG")}

    assert scan(put(source, files)).places.keys() == files.keys()


def test_a_source_of_nothing_but_masks_is_read(scan, source):
    assert len(scan(put(source, many("masks/", mask, 3))).places) == 3
