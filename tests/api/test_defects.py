"""`train`, `inspect` and `DefectDetector`, as a user calls them."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import lvad_ops
from lvad_ops import DefectDetector, InputError
from lvad_ops.home import Home
from tests.pictures import broken_part, encoded, part


@pytest.fixture(scope="module")
def detector(trained):
    return trained.detector()


@pytest.fixture(scope="module")
def inspected(trained, parts, parts_home):
    return lvad_ops.inspect(parts / "incoming", home=parts_home)


def test_a_first_training_goes_live_and_a_repeat_trains_nothing(trained, parts, parts_home, small):
    assert (trained.version, trained.live_version, trained.promoted) == ("v1", "v1", True)
    roles = trained.to_pandas().role.value_counts().to_dict()
    assert roles == json.loads(json.dumps(trained.to_dict()))["images"]
    assert "data:image/jpeg" in trained._repr_html_()

    again = lvad_ops.train(parts / "good", name="parts", settings=small, home=parts_home)
    assert (again.version, again.trained, again.promoted) == ("v1", False, False)
    assert again.accepted
    assert repr(again).startswith("Nothing has changed")


def test_training_obeys_the_limits_of_the_last_audit(parts, tiny, small):
    lvad_ops.audit(parts / "good", name="parts", settings={**tiny, "max_flagged_share": 0})
    result = lvad_ops.train(parts / "good", name="parts", settings=small)
    assert (result.accepted, result.trained, result.version) == (False, False, None)
    assert result.breaches == result.audit.breaches
    assert "The gate failed" in result._repr_html_()
    with pytest.raises(InputError, match="Nothing was trained"):
        result.detector()
    with pytest.raises(InputError, match="model"):
        lvad_ops.inspect(parts / "incoming")


def test_a_failed_training_saves_no_training_settings(parts, small, default_home):
    with pytest.raises(InputError):
        lvad_ops.train(parts / "good", validation=parts / "mistyped", settings=small)
    assert not list(default_home.glob("**/dags/retrain_*.json"))


def test_both_ways_to_train_give_the_same_model(trained, parts, small):
    files = sorted((parts / "good").iterdir(), reverse=True)
    assert DefectDetector.train(files, small).to_bytes() == trained.detector().to_bytes()


def test_training_on_files_names_what_is_wrong(parts, small):
    files = list((parts / "good").iterdir())
    for good, message in [
        (parts / "good", "not one path"),
        (files[:3], "not 3"),
        ([*files, parts / "nowhere.png"], "nowhere.png"),
        ([*files, parts / "incoming"], "incoming"),
        ([*files, parts / "incoming/cut.png"], "cut.png"),
    ]:
        with pytest.raises(InputError, match=message):
            DefectDetector.train(good, lvad_ops.RetrainSettings(**small))


def test_an_inspection_agrees_with_the_detector(inspected, detector, parts):
    table = inspected.to_pandas().set_index("path")
    assert table.status.to_dict() == {"broken.png": "ok", "fine.png": "ok", "cut.png": "unreadable"}
    detection = detector.inspect(parts / "incoming/broken.png")
    assert table.score["broken.png"] == pytest.approx(detection.score, abs=1e-3)
    assert table.flagged["broken.png"] == detection.flagged
    assert np.allclose(inspected.heatmap("broken.png"), detection.heatmap, rtol=0.02, atol=0.02)
    assert json.loads(json.dumps(inspected.to_dict()))["version"] == "v1"
    assert inspected._repr_html_().count("data:image/png") == 2
    with pytest.raises(InputError, match="no readable image"):
        inspected.heatmap("cut.png")


def test_one_file_is_inspected_alone(inspected, parts, parts_home, tmp_path):
    home = shutil.copytree(parts_home, tmp_path / "copy")
    result = lvad_ops.inspect(parts / "incoming/broken.png", home=home)
    (row,) = result.to_pandas().itertuples()
    assert (row.path, row.score) == ("broken.png", inspected.to_pandas().score[0])
    assert result.heatmap(row.path).shape == (96, 96)
    assert (home / "store/runs/parts/latest/inspection.html").exists()
    assert "broken.png" not in (Home.at(home).jobs / "inspect_parts.json").read_text()


def test_every_form_of_an_image_gets_the_same_score(detector, tmp_path):
    image = broken_part(1).crop((0, 0, 96, 80))
    image.save(file := tmp_path / "image.png")
    array = np.asarray(image)
    forms = [
        *(file, str(file), file.read_bytes(), image, Image.open(file), image.convert("RGBA")),
        *(array, np.asfortranarray(array), np.asarray(image.convert("RGBA"))),
        *(array.astype(np.uint16) * 257, array / 255, array.astype(np.float32)),
    ]
    expected = detector.inspect(file)
    assert expected.heatmap.shape == (80, 96)
    for detections in ([detector.inspect(form) for form in forms], detector.inspect(forms)):
        scores = [detection.score for detection in detections]
        assert scores == pytest.approx([expected.score] * len(forms), abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "mode"),
    [
        *[("PNG", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "1", "I;16")],
        *[("TIFF", mode) for mode in ("RGB", "CMYK", "I;16", "I;16B", "I", "F")],
        *[("JPEG", "RGB"), ("JPEG", "CMYK"), ("WEBP", "RGB")],
    ],
)
def test_an_opened_file_is_seen_as_the_file_is(detector, kind, mode):
    image = broken_part(2).crop((0, 0, 96, 80))
    if mode.startswith("I"):
        samples = np.asarray(image.convert("L"), np.uint16) * 16
        image = Image.fromarray(samples.astype({"I;16": "<u2", "I;16B": ">u2", "I": "i4"}[mode]))
    else:
        image = image.convert(mode)
    if "A" in mode:
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was turned by a quarter.
    data = encoded(image, kind, exif=exif)

    expected, found = detector.inspect(data), detector.inspect(Image.open(io.BytesIO(data)))
    assert found.heatmap.shape == expected.heatmap.shape == (96, 80)
    assert found.score == pytest.approx(expected.score, abs=1e-3)


@pytest.mark.parametrize("mode", ["YCbCr", "HSV", "RGBX", "RGBa"])
def test_modes_that_files_seldom_have_are_converted(detector, mode):
    image = broken_part(3).convert("RGBA" if mode == "RGBa" else "RGB").convert(mode)
    expected = detector.inspect(image.convert("RGBA" if mode == "RGBa" else "RGB"))
    assert detector.inspect(image).score == pytest.approx(expected.score, abs=1e-3)


def test_a_batch_keeps_its_order_even_from_a_camera_that_reuses_its_buffer(detector):
    frames = np.stack([part(600), broken_part(4), part(601)])

    def camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    expected = pytest.approx([detector.inspect(frame).score for frame in frames], abs=1e-3)
    assert [detection.score for detection in detector.inspect(frames)] == expected
    assert [detection.score for detection in detector.inspect(camera())] == expected
    assert detector.inspect([]) == []


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 40, 40), np.uint8), "shape"),
        (np.zeros((40, 40), np.int64), "int64"),
        (None, "Expected a path"),
        ([7], "Expected a path"),
    ],
)
def test_what_is_no_image_is_explained(detector, image, message):
    with pytest.raises(InputError, match=message):
        detector.inspect(image)


def test_a_saved_detector_keeps_an_assigned_threshold(trained, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    detector = trained.detector()
    detector.threshold = -1000
    detector.save("~/model.safetensors")
    assert DefectDetector.load("~/model.safetensors").inspect(part(0)).flagged
    for data in (b"text", lvad_ops.LVAD().fit(np.eye(9)).to_bytes()):
        with pytest.raises(InputError, match="not a defect detector"):
            DefectDetector.from_bytes(data)
