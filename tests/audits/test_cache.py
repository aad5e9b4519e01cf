import json
import os
import shutil

import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileOpener, LocalFileSystem
from safetensors.torch import load_file, save_file

from lvad_ops import LVAD, AuditSettings
from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.steps import extract
from lvad_ops.errors import InputError, Unavailable
from lvad_ops.settings import JOINED, RESNET
from lvad_ops.storage.folder import Folder
from tests.pictures import blue, encoded, many, put, red
from tests.pipelines import run_audit


def parts(tmp_path):
    return sorted(tmp_path.glob("store/cache/features/*/*.parquet"))


def test_an_unchanged_set_is_neither_read_nor_embedded(audit, source, monkeypatch):
    first = audit(put(source, many("", red, 10) | {"cut.jpg": encoded(red(0), "JPEG")[:800]}))
    monkeypatch.setattr(extract, "load_backbone", lambda *_: pytest.fail("loaded the backbone"))

    second = audit(source)

    assert (second.scan.files_read, second.summary.embedded) == (0, 0)
    assert second.rows == first.rows


def test_a_rerun_pays_only_for_what_changed(audit, source):
    audit(put(source, many("", red, 10)))
    put(source, {"added.png": red(20), "001.png": red(21)})
    (source / "002.png").rename(source / "renamed.png")
    (source / "003.png").unlink()

    result = audit(source)

    assert (result.scan.files_read, result.summary.embedded) == (3, 2)
    assert result.rows.keys() == {path.name for path in source.iterdir()}


def test_an_edit_that_keeps_size_and_mtime_is_seen(audit, source):
    audit(put(source, {"a.bmp": encoded(red(0), "BMP")}))
    before = (source / "a.bmp").stat()
    put(source, {"a.bmp": encoded(blue(0), "BMP")})
    os.utime(source / "a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))

    assert audit(source).summary.embedded == 1


def test_a_changed_backbone_never_meets_old_vectors(audit, source, tiny, tmp_path):
    weights = shutil.copy(tiny["weights"], tmp_path / "weights.safetensors")
    audit(put(source, many("", red, 3)))
    assert audit(source, weights=weights).summary.embedded == 0

    save_file({k: v * 2 for k, v in load_file(tiny["weights"]).items()}, weights)

    for change in ({"weights": weights}, {"image_size": 40}, {"precision": "float32"}):
        assert audit(source, **change).summary.embedded == 3


def test_a_worker_follows_the_precision_of_the_cache(audit, source, tmp_path):
    in_int8 = audit(put(source, many("", red, 5)), store=tmp_path / "other", precision="int8")
    (record,) = tmp_path.glob("other/cache/features/*/extractor.json")

    def claim_first(store, plan):
        store.folder.write(f"cache/features/{plan.cache_key}/extractor.json", record.read_bytes())

    assert audit(source, meanwhile=claim_first).column("score") == in_int8.column("score")
    assert audit(source, store=tmp_path / "third").column("score") != in_int8.column("score")


def test_published_weights_that_changed_are_refused(audit, source, tmp_path):
    audit(put(source, many("", red, 3)))
    (record,) = tmp_path.glob("store/cache/features/*/extractor.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"weights_digest": "older"}))

    with pytest.raises(InputError, match="weights differ"):
        audit(put(source, {"new.png": blue(0)}))


def test_a_retry_keeps_the_parts_that_were_finished(audit, source, tmp_path, monkeypatch):
    monkeypatch.setattr(FeatureCache, "images_per_part", 4)
    finished = {}

    def attempt_that_dies_in_its_last_part(store, plan):
        extract.extract(store, plan, 0, Folder.at(source))
        parts(tmp_path)[-1].unlink()
        finished.update({part: part.stat().st_ino for part in parts(tmp_path)})

    result = audit(put(source, many("", red, 10)), meanwhile=attempt_that_dies_in_its_last_part)

    assert len(finished) == 2
    assert finished == {part: part.stat().st_ino for part in parts(tmp_path)[:2]}
    assert result.summary.embedded == result.summary.images == 10


def test_a_truncated_cache_file_is_rebuilt(audit, source, tmp_path):
    first = audit(put(source, many("", red, 10)))
    os.truncate(parts(tmp_path)[0], 500)

    assert audit(source).rows == first.rows


def flip_a_bit_of_a_vector(part):
    columns = pq.read_metadata(part).row_group(0)
    vectors = columns.column(columns.num_columns - 1)
    data = bytearray(part.read_bytes())
    data[vectors.data_page_offset + 200] ^= 1
    part.write_bytes(data)


def test_a_part_that_was_overwritten_is_rebuilt_by_the_same_run(audit, source, tmp_path):
    first = audit(put(source, many("", red, 10)))
    audit(source)
    flip_a_bit_of_a_vector(parts(tmp_path)[0])

    assert audit(source).column("score") == first.column("score")


@pytest.mark.parametrize("pattern", ["lvad/*", "features/*/extractor.json"])
def test_other_damaged_cache_files_are_rebuilt(audit, source, tmp_path, pattern):
    audit(put(source, many("red/", red, 10)))
    (damaged,) = tmp_path.glob(f"store/cache/{pattern}")
    sound = damaged.read_bytes()
    damaged.write_bytes(sound[:-2] + b"??")

    assert audit(put(source, {"blue/a.png": blue(0)})).summary.embedded == 1
    assert damaged.read_bytes() == sound


def test_only_a_class_that_changed_is_fitted_again(audit, source, monkeypatch):
    first = audit(put(source, many("red/", red, 10) | many("blue/", blue, 10) | many("", red, 9)))
    fitted, fit = [], LVAD.fit
    monkeypatch.setattr(
        LVAD, "fit", lambda model, rows: fitted.append(len(rows)) or fit(model, rows)
    )

    assert audit(source).column("score") == first.column("score")
    audit(put(source, {"blue/new.png": blue(10)}))
    assert fitted == [11]
    audit(source, n_clusters=2)
    assert len(fitted) == 4


def test_a_bit_that_rots_in_the_cache_is_never_scored(audit, source, tmp_path):
    first = audit(put(source, many("", red, 10)))
    flip_a_bit_of_a_vector(parts(tmp_path)[0])
    os.utime(parts(tmp_path)[0], (1, 1))

    with pytest.raises(Unavailable, match="damaged"):
        audit(source)
    assert audit(source).rows == first.rows


def test_an_outage_deletes_no_cache_file(audit, source, tmp_path, monkeypatch):
    audit(put(source, many("", red, 3)))
    read = LocalFileOpener.read

    def failing(file, *arguments):
        if "/cache/features/" in file.path:
            raise OSError("connection lost")
        return read(file, *arguments)

    with monkeypatch.context() as outage:
        outage.setattr(LocalFileOpener, "read", failing)
        outage.setattr(LocalFileSystem, "cat_file", lambda fs, path: fs.open(path).read())
        with pytest.raises(Unavailable, match="connection lost"):
            audit(source)

    assert audit(source).summary.embedded == 0


def test_a_name_that_began_with_resnet_as_the_default_keeps_it_until_a_preset_is_named(
    store, source
):
    def audited(**settings):
        return run_audit(store, source, AuditSettings(**settings))

    put(source, many("", red, 3))
    # The first release's records lack this field.
    manifest = f"{audited(backbone=RESNET).stored.fit.location}/manifest.json"
    record = json.loads(store.folder.read(manifest))
    del record["keeps_resnet"]
    store.folder.write(manifest, json.dumps(record).encode())

    for settings in ({}, {"backbone": RESNET}, {}):
        kept = audited(**settings).summary
        assert (kept.embedded, kept.threshold) == (0, 4.5)
        assert "The preset balanced is more accurate" in kept.notes[-1]
    moved = audited(preset="balanced").summary
    assert (moved.embedded, moved.threshold, moved.notes) == (3, 4, [])
    assert audited().stored.fit.backbone == JOINED
