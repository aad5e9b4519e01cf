"""Each high-bit-depth image is shown at the depth of its own kind, whatever else is in the set."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lvad_ops import DefectDetector, RetrainSettings
from lvad_ops.defects.training.promote import promote
from tests.pictures import encoded, many, part, put, scene
from tests.tiffs import tiff


def grey(seed):
    return part(seed).convert("L")


def at(white, kind="u2", first=0):
    def draw(seed):
        samples = np.asarray(grey(first + seed)) * (white / 255)
        return tiff((np.rint(samples) if kind == "u2" else samples).astype(kind))

    return draw


def depths(result, prefix=""):
    ids = [i for path, i in result.column("image_id").items() if path.startswith(prefix)]
    return {int(image.split("@")[1]) for image in ids}


def delete(folder, pattern):
    for file in folder.glob(pattern):
        file.unlink()


@pytest.mark.parametrize("trained_on", [grey, at(4095), at(1, "f4")], ids=["8", "12", "float"])
@pytest.mark.release
def test_two_16_bit_files_change_no_score_of_12_bit_parts(
    store, audit, candidate, inspection, source, tmp_path, trained_on
):
    audit(put(source, many("", trained_on, 30)))
    promote(store, candidate())
    incoming = put(tmp_path / "incoming", many("part", at(4095, first=100), 10))
    before = inspection(incoming)

    beside = inspection(put(incoming, many("wide", at(65535, first=200), 2)))
    delete(incoming, "wide*")
    after = inspection(incoming)

    assert len(before.flagged) < 5
    assert before.column("score").items() <= beside.column("score").items()
    assert after.column("score") == before.column("score")


@pytest.mark.parametrize("wide_from_the_start", [False, True])
@pytest.mark.release
def test_a_depth_does_not_outlast_the_files_that_raised_it(audit, source, wide_from_the_start):
    put(source, many("old", at(4095), 10))
    if not wide_from_the_start:
        audit(source)
    lenient = {"max_drift": 1}
    assert depths(audit(put(source, many("wide", at(65535, first=20), 8)), **lenient)) == {16}
    audit(put(source, many("new", at(4095, first=40), 5)), **lenient)

    delete(source, "wide*")

    assert depths(audit(source)) == {12}


@pytest.mark.release
def test_dark_frames_that_come_later_stay_dark(audit, source):
    audit(put(source, many("lit", at(4095), 10)))
    put(source, many("dark", at(255, first=20), 30))
    assert depths(audit(source, max_drift=1)) == {12}

    delete(source, "lit*")

    assert depths(audit(source, max_drift=1)) == {12}
    assert depths(audit(source, max_drift=1)) == {12}


@pytest.mark.parametrize("setting", [None, 16, 1])
def test_floats_and_integers_in_one_set_are_each_as_they_would_be_alone(audit, source, setting):
    put(source, many("byte", grey, 5) | many("float", at(1, "f4", 10), 5))

    mixed = audit(put(source, many("wide", at(65535, first=20), 12)), bit_depth=setting)
    delete(source, "wide*")

    assert (depths(mixed, "float"), depths(mixed, "wide")) == ({1}, {16})
    assert not mixed.having("blank")
    assert depths(audit(source, bit_depth=setting), "float") == {1}


def test_the_setting_applies_to_floats_that_hold_counts(audit, source):
    assert depths(audit(put(source, many("", at(255, "f4"), 3)), bit_depth=12)) == {12}


@pytest.mark.parametrize("in_python", [False, True])
def test_a_model_reads_each_sample_type_at_its_own_depth(
    store, audit, candidate, small, source, in_python
):
    put(source, many("int", at(4095), 20) | many("float", at(1023, "f4", 20), 20))
    put(source, many("wide", at(65535, first=50), 2))
    if in_python:
        trained = DefectDetector.train(source.iterdir(), RetrainSettings(**small))
        detector = DefectDetector.from_bytes(trained.to_bytes())
    else:
        audit(source)
        promote(store, candidate())
        detector = DefectDetector.live("set", store.folder.url)

    good = detector.inspect(encoded(grey(0))).score

    assert detector.inspect(at(4095)(0)).score == detector.inspect(at(1023, "f4")(0)).score == good
    assert detector.inspect(at(100)(0)).flagged
    assert detector.inspect(at(100, "f4")(0)).flagged


def test_a_models_depth_leaves_another_sample_type_alone(
    store, audit, candidate, inspection, source, tmp_path
):
    audit(put(source, many("", at(4095), 30)))
    promote(store, candidate())
    files = {"int.tif": at(4095)(99), "unit.tif": at(1, "f4")(99)}

    scores = inspection(put(tmp_path / "incoming", files)).column("score")

    assert scores["unit.tif"] == pytest.approx(scores["int.tif"], rel=1e-3)
    detector = DefectDetector.live("set", store.folder.url)
    assert detector.inspect(at(255, "f4")(99)).score == detector.inspect(files["int.tif"]).score


def test_a_scan_of_the_first_release_is_continued(store, audit, source):
    rgb = np.asarray(scene(0)).astype("u2") * 16
    planar = tiff(np.moveaxis(rgb, 2, 0), photometric="rgb", planarconfig="separate")
    put(source, many("byte", grey, 9) | {"planar.tif": planar, "meta.png": scene(1)})
    scan = audit(put(source, {"wide.png": Image.fromarray(rgb[..., 0])})).scan
    # That release took an uncompressed planar TIFF for 8 bits, and some PNG files for damaged.
    wrong = {"planar.tif": {"depth_needed": None}, "meta.png": {"status": "unreadable"}}
    table = pq.read_table(store.folder.full(scan.files))
    table = table.drop_columns(["size", "sample_type", "revision", "depth_floor"])
    rows = [row | wrong.get(row["path"], {}) for row in table.to_pylist()]
    pq.write_table(pa.Table.from_pylist(rows, table.schema), store.folder.full(scan.files))
    record = scan.model_dump_json(exclude={"bit_depths", "probe"})
    store.folder.write(scan.file("manifest.json"), record.encode())

    result = audit(source)

    assert (result.scan.files_read, result.summary.embedded) == (3, 0)
    assert set(result.column("status").values()) == {"ok"}
    ids = {path: image.split("@")[1:] for path, image in result.column("image_id").items()}
    assert (ids["byte000.png"], ids["wide.png"], ids["planar.tif"]) == ([], ["12"], ["12", "r1"])
