import numpy as np
import pytest
from PIL import Image

from lvad_ops import DefectDetector, RetrainSettings
from lvad_ops.defects.detectors import classifier, patch, scorer
from lvad_ops.errors import InputError
from lvad_ops.methods import cutpaste
from lvad_ops.samples.parts import DEFECTS, draw_part
from lvad_ops.storage.checkpoints import StoredCheckpoints
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from tests.pictures import encoded, many, put

SIDE = 128


def tall(seed, defect=None):
    """Draw two parts, one above the other. Only the lower one has the defect."""
    return np.vstack([draw_part(seed, side=SIDE), draw_part(seed + 500, defect, side=SIDE)])


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """A detector with the real backbone, whose training images include three defective ones."""
    files = many("", lambda seed: Image.fromarray(tall(seed)), 60)
    files |= {
        f"{defect}.png": Image.fromarray(tall(70 + n, defect)) for n, defect in enumerate(DEFECTS)
    }
    folder = put(tmp_path_factory.mktemp("good"), files)
    return DefectDetector.train(
        folder.iterdir(), RetrainSettings(image_size=176, samples=300, steps=300)
    )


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
    was_native = scorer.has_bfloat16(scorer.best_device())
    monkeypatch.setattr(scorer, "has_bfloat16", lambda _: not was_native)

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


@pytest.mark.parametrize("kind", ["patch", "classifier"])
def test_training_is_seeded_and_resumes_to_the_same_model(kind, small, tmp_path, monkeypatch):
    monkeypatch.setattr(classifier, "STEPS_PER_CHECKPOINT", 4)
    frames = np.stack([draw_part(seed, side=64) for seed in range(20)])
    samples = cutpaste.conditional(frames[:14], 40, 0).samples
    settings = RetrainSettings(**small | {"detector": kind, "steps": 10})

    def train(checkpoints=None, settings=settings):
        return DefectDetector.from_samples(frames[:14], samples, frames[14:], settings, checkpoints)

    unbroken, losses = train()
    reseeded, _ = train(settings=settings.model_copy(update={"seed": 1}))
    checkpoints = DiesAfterSaving(Store(Folder.at(tmp_path)), "key")
    for _ in range(2):
        with pytest.raises(Killed):
            train(checkpoints)
    monkeypatch.setattr(patch, "_embed_pastes", lambda *_: pytest.fail("started again"))
    # An attempt that started again would save, and die, a third time.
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
