import numpy as np
import pytest
from PIL import Image

from lvad_ops import DefectDetector
from lvad_ops.errors import NothingToDo
from lvad_ops.stages.promote import promote
from lvad_ops.store.models import Models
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
    def deep(seed, gain=16):
        return Image.fromarray(np.asarray(part(seed).convert("L")).astype("u2") * gain)

    audit(put(source, many("", deep, 30)))
    promote(store, candidate())

    assert inspection(put(tmp_path / "incoming", {"dark.png": deep(0, gain=1)})).flagged
