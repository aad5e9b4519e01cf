import os
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

from lvad_ops import DefectDetector, RetrainSettings
from lvad_ops.backbones.onnx_runtime import open_session
from lvad_ops.defects.detectors import classifier, patch, torch_scorer
from lvad_ops.defects.detectors.detector import train_detector
from lvad_ops.defects.detectors.ensemble import training
from lvad_ops.defects.detectors.scorer import TrainingImages
from lvad_ops.errors import InputError
from lvad_ops.methods import cutpaste
from lvad_ops.samples.parts import DEFECTS, draw_part
from lvad_ops.storage.checkpoints import StoredCheckpoints
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from tests.docs.test_markdown import blocks
from tests.pictures import broken_part, encoded, many, put

SIDE = 128


def tall(seed, defect=None):
    """Draw two parts, one above the other. Only the lower one has the defect."""
    return np.vstack([draw_part(seed, side=SIDE), draw_part(seed + 500, defect, side=SIDE)])


@pytest.fixture(scope="module", params=[None, "fast"])
def detector(tmp_path_factory, request):
    """A detector with the real backbones, whose training images include three defective ones."""
    files = many("", lambda seed: Image.fromarray(tall(seed)), 60)
    files |= {
        f"{defect}.png": Image.fromarray(tall(70 + n, defect)) for n, defect in enumerate(DEFECTS)
    }
    folder = put(tmp_path_factory.mktemp("good"), files)
    settings = RetrainSettings(preset=request.param, image_size=176, samples=300, steps=300)
    return DefectDetector.train(folder.iterdir(), settings)


def test_defects_are_flagged_and_good_parts_mostly_not(detector):
    def flagged(defect, seeds):
        return [detector.inspect(encoded(Image.fromarray(tall(n, defect)))).flagged for n in seeds]

    assert sum(flagged(None, range(100, 120))) <= 4
    assert all(flag for defect in DEFECTS for flag in flagged(defect, range(200, 203)))


@pytest.mark.parametrize("colour", ["black", "grey", "white", (35, 45, 60)])
def test_a_dead_camera_or_a_missing_part_is_flagged(detector, colour):
    assert detector.inspect(encoded(Image.new("RGB", (SIDE, 2 * SIDE), colour))).flagged


@pytest.mark.parametrize("stored_sideways", [False, True])
def test_the_heatmap_lies_on_a_defect_at_the_edge_of_a_tall_image(detector, stored_sideways):
    image = Image.fromarray(tall(300)).resize((768, 1536))
    image.paste("white", (700, 1470, 768, 1536))
    exif = Image.Exif()
    if stored_sideways:
        image, exif[274] = image.transpose(Image.Transpose.ROTATE_90), 6

    detection = detector.inspect(encoded(image, "JPEG", exif=exif, quality=95))

    row, column = np.unravel_index(detection.heatmap.argmax(), detection.heatmap.shape)
    assert detection.flagged
    assert detection.heatmap.shape == (1536, 768)
    assert row > 1430
    assert column > 660
    assert detection.mask[row, column]
    assert detection.boxes[0].x > 550
    assert detection.boxes[0].y > 1300


def test_the_documented_program_gives_the_same_verdicts_with_no_torch_and_no_airflow(
    detector, tmp_path
):
    (program,) = (block for block in blocks("docs/defects.md") if "onnxruntime" in block)
    image = Image.fromarray(tall(200, DEFECTS[0])).resize((300, 500))
    image.save(tmp_path / "part.png")
    detector.export(tmp_path / "parts.onnx")
    forbid = "import sys; sys.modules.update(torch=None, airflow=None, lvad_ops=None, onnx=None)\n"
    keep = "np.savez('found', score=score, flagged=flagged, heatmap=heatmap)"

    environment = {**os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run(
        [sys.executable, "-c", forbid + program + keep], cwd=tmp_path, env=environment, check=True
    )

    found, expected = np.load(tmp_path / "found.npz"), detector.inspect(image)
    assert found["score"] == pytest.approx(expected.score, rel=0.05)
    assert found["flagged"] == expected.flagged == True  # noqa: E712
    assert np.abs(found["heatmap"] - expected.heatmap).mean() < 0.05
    assert (tmp_path / "parts.onnx").stat().st_size < 100e6


@pytest.mark.parametrize("kind", ["ensemble", "patch", "classifier"])
@pytest.mark.parametrize("backbone", ["test_convnext", "test_efficientnet", "test_vit"])
def test_any_cnn_or_vit_trains_loads_and_exports(backbone, kind, tmp_path):
    torch.manual_seed(0)
    save_file(timm.create_model(backbone).state_dict(), weights := tmp_path / "weights.safetensors")
    frames = np.stack([draw_part(seed, side=64).resize((80, 64)) for seed in range(10)])
    images = TrainingImages(frames[:7], cutpaste.plain(frames[:7], 10, 0).samples, frames[7:])
    settings = RetrainSettings(detector=kind, backbone=backbone, weights=weights, steps=2)

    detector = DefectDetector.from_bytes(train_detector(images, settings)[0])
    detector.export(tmp_path / "model.onnx")

    image = np.asarray(broken_part(0).resize((80, 64)))
    score, _, heatmap = open_session((tmp_path / "model.onnx").read_bytes()).run(
        None, {"image": image}
    )
    assert heatmap.shape == (64, 80)
    assert score == pytest.approx(detector.inspect(image).score, rel=0.1, abs=0.05)


@pytest.mark.parametrize(
    ("given", "detector", "side"),
    [
        ({}, "ensemble", 392),
        ({"backbone": "convnext_tiny"}, "ensemble", 392),
        ({"preset": "fast"}, "patch", 320),
        ({"detector": "classifier"}, "classifier", 320),
        ({"weights": "resnet18.safetensors"}, "patch", 320),
    ],
)
def test_each_detector_has_its_own_defaults(given, detector, side):
    settings = RetrainSettings(**given)

    assert (settings.detector, settings.image_size) == (detector, side)
    assert RetrainSettings.model_validate_json(settings.model_dump_json()) == settings


def test_a_saved_model_and_another_batch_give_the_same_scores(detector, tmp_path):
    frames = np.stack([Image.fromarray(tall(n)).resize(detector.frame) for n in range(400, 411)])
    detector.save(tmp_path / "model.safetensors")

    loaded = DefectDetector.load(tmp_path / "model.safetensors")

    assert loaded.threshold == detector.threshold
    np.testing.assert_allclose(
        loaded.score_frames(frames[::-1])[0][::-1], detector.score_frames(frames)[0], atol=0.01
    )


def test_a_machine_with_another_precision_gives_nearly_the_same_scores(detector, monkeypatch):
    parts = (tall(n, DEFECTS[n % 3] if n % 2 else None) for n in range(400, 412))
    frames = np.stack([Image.fromarray(part).resize(detector.frame) for part in parts])
    was_native = torch_scorer.has_bfloat16(torch_scorer.best_device())
    monkeypatch.setattr(torch_scorer, "has_bfloat16", lambda _: not was_native)

    elsewhere = DefectDetector.from_bytes(detector.to_bytes())

    np.testing.assert_allclose(
        elsewhere.score_frames(frames)[0],
        detector.score_frames(frames)[0],
        rtol=0.1,
        atol=0.1 * detector.threshold,
    )


class Killed(Exception):
    pass


class DiesAfterSaving(StoredCheckpoints):
    def save(self, step, data):
        super().save(step, data)
        raise Killed


@pytest.mark.parametrize("kind", ["ensemble", "patch", "classifier"])
def test_training_is_seeded_and_resumes_to_the_same_model(kind, small, tmp_path, monkeypatch):
    monkeypatch.setattr(classifier, "STEPS_PER_CHECKPOINT", 4)
    frames = np.stack([draw_part(seed, side=64) for seed in range(20)])
    samples = cutpaste.conditional(frames[:14], 40, 0).samples
    settings = RetrainSettings(**small | {"detector": kind, "steps": 10})

    def train(checkpoints=None, settings=settings):
        images = TrainingImages(frames[:14], samples, frames[14:])
        model, _, trained = train_detector(images, settings, checkpoints)
        return DefectDetector.from_bytes(model), trained.losses

    unbroken, losses = train()
    reseeded, _ = train(settings=settings.model_copy(update={"seed": 1}))
    checkpoints = DiesAfterSaving(Store(Folder.at(tmp_path)), "key")
    for _ in range(1 if kind == "ensemble" else 2):
        with pytest.raises(Killed):
            train(checkpoints)
    for module, name in ((patch, "_embed_pastes"), (training, "embed_pastes")):
        monkeypatch.setattr(module, name, lambda *_: pytest.fail("started again"))
    # An attempt that started again would save, and die, once more.
    resumed, resumed_losses = train(checkpoints)

    assert resumed_losses == losses
    assert resumed.to_bytes() == unbroken.to_bytes() != reseeded.to_bytes()
    assert resumed.inspect(encoded(draw_part(0).resize((90, 50)))).heatmap.shape == (50, 90)


def test_a_bad_file_is_named(tmp_path, small):
    put(tmp_path, many("", draw_part, 12) | {"empty.png": b""})

    with pytest.raises(InputError, match=r"empty\.png: empty file"):
        DefectDetector.train(tmp_path.iterdir(), RetrainSettings(**small))


def test_an_assigned_threshold_is_saved_and_promises_no_rate(detector, tmp_path):
    tuned = DefectDetector.from_bytes(detector.to_bytes())
    tuned.threshold = tuned.threshold
    assert tuned.calibration == detector.calibration

    tuned.threshold = np.float32(-1000)
    tuned.save(tmp_path / "model.safetensors")
    loaded = DefectDetector.load(tmp_path / "model.safetensors")

    assert loaded.threshold == loaded.calibration.threshold == -1000
    assert loaded.inspect(encoded(Image.fromarray(tall(100)))).flagged
    assert (loaded.calibration.images, loaded.calibration.promised_rate) == (0, 1)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_threshold_must_be_finite(detector, value):
    with pytest.raises(InputError, match="finite"):
        detector.threshold = value
