import numpy as np
import pytest
from PIL import Image

from lvad_ops import DefectDetector
from lvad_ops.defects.records import appearance_path
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.versions import Models
from lvad_ops.errors import NothingToDo
from tests.pictures import broken_part, encoded, many, part, put


def test_inspection_waits_for_a_model(inspection, source):
    with pytest.raises(NothingToDo, match="no live model"):
        inspection(put(source, many("", part, 1)))


def test_results_cover_every_file_and_each_model_scores_an_image_once(
    store, audit, candidate, inspection, source, tmp_path
):
    audit(put(source, many("", part, 30)))
    promote(store, candidate())
    files = {"<b>.png": broken_part(0), "fine.png": part(0), "notes.txt": b"x"}
    incoming = put(tmp_path / "incoming", files | {"cut.jpg": encoded(part(1), "JPEG")[:900]})

    first = inspection(incoming)
    assert list(first.column("status").values()) == ["ok", "ok", "unreadable", "skipped"]
    assert (first.flagged, first.rows["<b>.png"]["issues"]) == ({"<b>.png"}, ["defect"])
    assert "&lt;b&gt;.png" in first.page
    assert first.page.count('class="heat"') == 2
    from_python = DefectDetector.live("set", store.folder.url).inspect(incoming / "<b>.png")
    assert from_python.score == pytest.approx(first.rows["<b>.png"]["score"], abs=0.01)

    second = inspection(put(incoming, {"new.png": broken_part(1)}), max_flagged_share=0.5)
    assert (second.summary.scored, second.summary.images) == (1, 3)
    assert first.rows.items() <= second.rows.items()
    assert not second.verdict.accepted

    promote(store, candidate(seed=1, tolerance=1))
    assert inspection(incoming).summary.scored == 3
    Models(store, "set").roll_back("someone")
    assert inspection(incoming).summary.scored == 0


def test_a_batch_of_dark_frames_is_seen_at_the_models_bit_depth(
    store, audit, candidate, inspection, source, tmp_path
):
    def twelve_bit(seed, gain=16):
        return Image.fromarray(np.asarray(part(seed).convert("L")).astype("u2") * gain)

    audit(put(source, many("", twelve_bit, 30)))
    promote(store, candidate())

    assert inspection(put(tmp_path / "incoming", {"dark.png": twelve_bit(0, gain=1)})).flagged


def dimmed(seed):
    return part(500 + seed).point(lambda level: round(0.35 * level))


def reframed(seed, box):
    """The part as a camera sees it that shows `box` of the usual frame."""
    padded = np.pad(np.asarray(part(500 + seed)), ((48, 48), (48, 48), (0, 0)), mode="edge")
    return Image.fromarray(padded).resize((96, 96), box=tuple(48 + edge for edge in box))


@pytest.fixture
def live(store, audit, candidate, source, monkeypatch):
    """A model that flags whatever differs much from the usual picture, as a real one would."""

    def score_frames(detector, frames):
        usual = np.asarray(part(0).resize(detector.frame), float)
        differs = (np.abs(frames - usual).max(axis=3) > 60).mean(axis=(1, 2)) > 0.15
        differs |= (frames[..., 0].astype(int) - frames[..., 1] > 200).any(axis=(1, 2))
        return detector.threshold + np.where(differs, 1, -1), np.zeros((len(frames), 4, 4))

    audit(put(source, many("", part, 60)))
    promote(store, candidate(samples=10, steps=2))
    monkeypatch.setattr(DefectDetector, "score_frames", score_frames)
    return Models(store, "set").live()


def test_too_many_flags_get_a_warning_and_the_hint_that_fits(store, live, inspection, tmp_path):
    def warnings(name, files):
        return inspection(put(tmp_path / name, files)).step.warnings

    dark = inspection(put(tmp_path / "dark", many("", dimmed, 12)))
    warning, hint = dark.step.facts(store.folder)["warnings"]
    assert "12 of 12 images (100%) are flagged" in warning
    assert "lighting seems to have changed" in hint
    assert hint.replace("'", "&#39;") in dark.page
    assert dark.verdict.accepted
    assert inspection(tmp_path / "dark").step.warnings == [warning, hint]

    _, hint = warnings("shifted", many("", lambda n: reframed(n, (-16, 0, 80, 96)), 12))
    assert "of the width further right than" in hint
    _, hint = warnings("zoomed", many("", lambda n: reframed(n, (12, 12, 84, 84)), 12))
    assert "% larger than" in hint
    assert len(warnings("defective", many("", broken_part, 12))) == 1
    usual = many("", lambda n: part(600 + n), 20) | many("bad", broken_part, 3)
    assert warnings("usual", usual) == []

    store.folder.delete(appearance_path(live.model))
    assert inspection(tmp_path / "dark").step.warnings == [warning]


def test_earlier_images_do_not_hide_too_many_flags_among_the_new_ones(live, inspection, tmp_path):
    incoming = put(tmp_path / "incoming", many("", lambda n: part(600 + n), 120))
    assert inspection(incoming).step.warnings == []

    warning, _ = inspection(put(incoming, many("dark", dimmed, 6))).step.warnings

    assert "6 of 6 new images" in warning
