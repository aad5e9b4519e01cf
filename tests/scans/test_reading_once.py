"""A new file is read by the step that decodes it, and the cache is searched only where it pays."""

import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import Plan
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.steps import extract
from lvad_ops.audits.steps.plan import plan
from lvad_ops.audits.steps.scan import scan_for_audit
from lvad_ops.defects.training.promote import promote
from lvad_ops.images import opening
from lvad_ops.scans import cached
from lvad_ops.scans.bit_depth import IMAGE_ID, image_id
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.tables import Workspace
from tests.pictures import blue, encoded, green, many, part, put, red, scene
from tests.pipelines import ORIGIN, run_audit
from tests.tiffs import tiff


@pytest.fixture
def reads(monkeypatch):
    """Counts how often each file is read, by its path in its folder."""
    counts, read = Counter(), Folder.read
    monkeypatch.setattr(Folder, "read", lambda f, path: counts.update([path]) or read(f, path))
    return counts


def planned(store, source, **settings):
    settings = AuditSettings(**settings)
    run = store.start_run("set", "audit", ORIGIN)
    return plan(store, scan_for_audit(store, run, Folder.at(source), settings), settings)


def test_audits_and_inspections_read_each_new_file_once(
    store, audit, candidate, inspection, source, tmp_path, reads
):
    audit(put(source, many("", part, 20)))
    added = {f"new{n}.png": part(20 + n) for n in range(10)} | {"broken.png": b"no image"}

    assert audit(put(source, added), shard_size=4).summary.embedded == 10
    assert {reads[path] for path in added} == {1}

    promote(store, candidate())
    batch = {"a.png": part(40), "same.png": part(40), "seen.png": part(41), "empty.png": b""}
    inspection(put(tmp_path / "earlier", {"first.png": part(41)}))
    summary = inspection(put(tmp_path / "batch", batch)).summary
    assert (summary.images, summary.scored, summary.unreadable) == (3, 1, 1)
    assert {reads[path] for path in batch} == {1}


def test_a_high_bit_depth_image_is_decoded_once(audit, source, monkeypatch):
    audit(put(source, many("", red, 2)))
    decoded, read = [], opening._read_png
    monkeypatch.setattr(opening, "_read_png", lambda data: decoded.append(1) or read(data))

    audit(put(source, {"deep.png": encoded(red(5).convert("L").convert("I;16"))}))

    assert len(decoded) == 1


def frame(seed, white):
    return tiff(np.rint(np.asarray(red(seed).convert("L")) * (white / 100)).astype("u2"))


@pytest.mark.parametrize("shard_size", [1, 100])
def test_dark_frames_that_are_read_first_get_the_depth_of_the_whole_set(audit, source, shard_size):
    dark = {f"a{n}.tif": frame(n, 700) for n in range(2)}
    lit = {f"b{n}.tif": frame(2 + n, 3000) for n in range(4)}

    result = audit(put(source, dark | lit), shard_size=shard_size)

    assert {image.split("@")[1] for image in result.column("image_id").values()} == {"12"}
    assert result.summary.embedded == result.summary.images == 6
    assert audit(source).summary.embedded == 0


def test_dark_frames_keep_the_earlier_depth_although_a_run_died_in_between(
    store, audit, source, tiny, reads
):
    audit(put(source, {f"{n}.tif": frame(n, 3000) for n in range(4)}))
    planned(store, put(source, {f"{n}.tif": frame(n, 200) for n in range(4)}), **tiny)
    reads.clear()

    result = audit(source)

    assert {image.split("@")[1] for image in result.column("image_id").values()} == {"12"}
    assert reads["0.tif"] == 1


def test_an_attempt_that_ends_late_does_not_replace_a_part(store):
    features = FeatureCache(store, "key")
    for ids in ("ab", "ba"):
        features.write("part", [{"image_id": image, "passing": False} for image in ids])

    assert [row["image_id"] for row in features.rows("part", [0, 1])] == ["a", "b"]


def test_a_file_that_changes_between_two_attempts_is_still_audited(audit, source):
    def attempt_that_dies_before_its_identities(store, plan):
        extract.extract(store, plan, 0, Folder.at(source))
        shutil.rmtree(store.folder.full(plan.identities))
        put(source, {"000.png": blue(0)})

    result = audit(put(source, many("", red, 3)), meanwhile=attempt_that_dies_before_its_identities)

    assert result.summary.images == 3


def test_a_retry_that_has_its_part_but_not_its_identities_embeds_nothing(
    audit, source, tmp_path, monkeypatch
):
    def attempt_that_dies_between_the_two(store, plan):
        extract.extract(store, plan, 0, Folder.at(source))
        shutil.rmtree(store.folder.full(plan.identities))
        monkeypatch.setattr(extract, "load_backbone", lambda *_: pytest.fail("loaded it again"))

    expected = audit(put(source, many("", red, 9)), store=tmp_path / "other").rows

    assert audit(source, meanwhile=attempt_that_dies_between_the_two).rows == expected


def test_the_run_after_one_that_died_embeds_only_the_rest(store, audit, source, tiny):
    first = planned(store, put(source, many("", red, 10)), **tiny, shard_size=5)
    extract.extract(store, first, 0, Folder.at(source))

    assert audit(source).summary.embedded == 5


def test_an_audit_reads_a_bounded_number_of_other_data_sets_parts(
    store, audit, source, tmp_path, tiny, monkeypatch
):
    audit(put(source, many("", red, 10)))
    other = put(tmp_path / "other", many("", blue, 12))
    run_audit(store, other, AuditSettings(**tiny, shard_size=1), name="other")
    monkeypatch.setattr(cached, "LEAST_PARTS_SEARCHED", 2)
    monkeypatch.setattr(cached, "PARTS_SEARCHED_PER_PART", 1)
    opened, read = set(), FeatureCache._read
    monkeypatch.setattr(
        FeatureCache, "_read", lambda cache, part, *a: opened.add(part) or read(cache, part, *a)
    )

    audit(source)
    assert len(opened) == 1

    result = audit(put(source, {"new.png": green(0), "shared.png": blue(11)}))
    assert (len(opened), result.summary.embedded) == (1 + 3 + 1, 1)


def test_merged_parts_are_found_however_much_else_the_store_has_gained(
    store, audit, source, monkeypatch
):
    features = audit(put(source, many("", red, 10))).stored.features
    (name,) = features.parts()
    features.write_merged(features.rows(name, list(range(10))))
    features.retire(name)
    for number in range(2):
        features.write(f"later-{number}-0", [{"image_id": str(number), "passing": False}])
    monkeypatch.setattr(cached, "LEAST_PARTS_SEARCHED", 1)
    monkeypatch.setattr(cached, "PARTS_SEARCHED_PER_PART", 0)

    assert audit(source).summary.embedded == 0


def test_a_plan_that_is_repeated_audits_the_files_that_the_run_has_read(store, audit, source, tiny):
    done = audit(put(source, many("", red, 3)))
    listed = store.step(store.latest(done.scan.run_location, Plan).scan, type(done.scan))

    again = plan(store, listed, AuditSettings(**tiny))

    assert (listed.unread, again.scan, again.images) == (3, done.scan.location, 0)


@pytest.mark.parametrize(
    ("small", "large", "settings", "side"),
    [
        (12, 8, {}, 112),
        (8, 12, {}, None),
        (20, 0, {"image_size": 224}, 224),
        (20, 0, {"preset": "accurate"}, 224),
        (20, 0, {"backbone": "resnet18.tv_in1k"}, None),
    ],
)
def test_the_input_size_follows_most_images(store, source, small, large, settings, side):
    sizes = [(240, 160)] * small + [(300, 200)] * large
    put(source, {f"{n}.jpg": encoded(scene(n, s), "JPEG") for n, s in enumerate(sizes)})

    assert planned(store, source, **settings).settings.image_size == side


def test_a_few_icons_do_not_outvote_frames_that_all_have_one_file_size(store, source):
    frames = {f"{n}.bmp": encoded(scene(n, (300, 200)), "BMP") for n in range(20)}

    assert planned(store, put(source, frames | many("", red, 2))).settings.image_size is None


def test_a_data_set_keeps_its_first_input_size(store, source):
    planned(store, put(source, many("", red, 3)))
    put(source, {f"large{n}.png": scene(n, (400, 300)) for n in range(9)})

    assert planned(store, source).settings.image_size == 112


@given(st.none() | st.integers(1, 32), st.none() | st.integers(0, 9))
def test_python_and_sql_give_an_image_the_same_id(bit_depth, revision):
    row = {"status": "ok", "content_id": "abc", "bit_depth": bit_depth, "revision": revision}
    with Workspace() as db:
        in_sql = db.value(f"SELECT {IMAGE_ID} FROM files", files=pa.Table.from_pylist([row]))

    assert in_sql == image_id("abc", bit_depth, revision)
