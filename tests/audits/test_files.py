"""Every file found has a row, and one bad file never ends a run."""

import errno
import hashlib
import os
import shutil
import time
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from fsspec.implementations.local import LocalFileSystem

from lvad_ops.errors import InputError, Unavailable
from lvad_ops.images import memory
from lvad_ops.sources import listing
from lvad_ops.sources.reading import content_id
from lvad_ops.storage.folder import Folder
from tests.pictures import blue, encoded, many, put, red, scene
from tests.tiffs import tiff

ODD_NAMES = [
    "l'església, #1 [50%].jpg",
    "<b>.png",
    "=1+1.jpg",
    "写真.JPG",
    "{{ x }}*?.png",
    "a\nb.png",
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.pictures, self.attributes = "", [], set()
        self.feed(html)

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attrs):
        self.attributes |= {name for name, _ in attrs}
        if tag == "img":
            self.pictures.append(dict(attrs))


def test_bad_files_get_a_row_with_the_reason_and_a_line_in_the_report(audit, source):
    bad = {"cut.jpg": encoded(red(0), "JPEG")[:800], "empty.png": b"", "page.jpg": b"<html>"}
    put(source, many("", red, 9) | bad | {"gif.jpg": encoded(red(9), "GIF"), "0a1b": red(10)})
    (source / "dead.jpg").symlink_to("nowhere")
    (source / "self.jpg").symlink_to("self.jpg")

    result = audit(source)

    reasons = {p: r["reason"] for p, r in result.rows.items() if r["status"] == "unreadable"}
    assert reasons.keys() == {*bad, "dead.jpg", "self.jpg"}
    assert "truncated" in reasons["cut.jpg"]
    assert "dead link" in reasons["dead.jpg"]
    assert all(path in result.page and reason in result.page for path, reason in reasons.items())
    assert (result.summary.images, result.summary.unreadable) == (11, 5)
    assert result.rows["page.jpg"]["content_id"] == hashlib.sha256(b"<html>").hexdigest()


def test_clutter_is_skipped_and_makes_no_class(audit, source):
    clutter = [".DS_Store", "a/Thumbs.db", "a/._x.jpg", "notes.txt", "LICENSE", "docs/a.pdf"]
    copies = {"__MACOSX/a/x.png": red(0), "a/.ipynb_checkpoints/x.png": red(1)}
    put(source, many("a/", red, 3) | dict.fromkeys(clutter, b"text") | copies)
    os.mkfifo(source / "pipe.jpg")

    result = audit(source)

    skipped = {path for path, status in result.column("status").items() if status == "skipped"}
    assert skipped == {*clutter, *copies, "pipe.jpg"}
    assert [group.label for group in result.summary.classes] == ["a"]


def test_odd_names_work_and_stay_text(audit, tmp_path):
    label = '<img src=x onerror="alert(1)">\' OR 1=1'
    names = [*ODD_NAMES, os.fsdecode(b"caf\xe9.png")]
    source = tmp_path / os.fsdecode(b"50% [a]::b \xff")
    put(source, {f"{label}/{name}": red(seed) for seed, name in enumerate(names)})

    result = audit(source, store=tmp_path / "the [store] #1")

    expected = {f"{label}/{name}" for name in [*ODD_NAMES, "caf\\xe9.png"]}
    assert result.column("status") == dict.fromkeys(expected, "ok")
    assert set(result.column("label").values()) == {label}
    page = Page(result.page)
    assert all(path in page.text for path in expected)
    assert "onerror" not in page.attributes


def test_the_report_needs_no_other_file_and_shows_the_worst_first(audit, source):
    put(source, many("", red, 20) | {"outlier.png": blue(0)})

    page = Page(audit(source).page)

    assert page.pictures[0]["alt"] == "outlier.png"
    assert page.pictures[1]["alt"].startswith("Typical")
    assert all(picture["src"].startswith("data:image/jpeg") for picture in page.pictures)
    assert "href" not in page.attributes


def test_links_are_followed_but_loops_end(audit, source, tmp_path):
    put(source, many("a/", red, 2))
    (source / "b").symlink_to(put(tmp_path / "elsewhere", many("", blue, 2)))
    (source / "a/up").symlink_to("..")
    (source / "b/back").symlink_to(source)
    (source / "out").symlink_to(tmp_path)

    statuses = audit(source).column("status")

    images = {f"{label}/{number:03}.png": "ok" for label in "ab" for number in range(2)}
    assert statuses == images | dict.fromkeys(["a/up", "b/back", "out"], "skipped")


@pytest.mark.parametrize("inside", ["store", "."])
def test_a_store_inside_the_source_is_never_audited(audit, source, inside):
    put(source, many("", red, 3))
    audit(source, store=source / inside)

    assert len(audit(source, store=source / inside).rows) == 3


def test_a_file_past_the_size_limit_is_not_read(audit, source):
    put(source, many("", red, 2) | {"huge.tif": b""})
    os.truncate(source / "huge.tif", listing.MAX_FILE_BYTES + 1)

    result = audit(source)

    assert "limit of 2,147,483,648 bytes" in result.rows["huge.tif"]["reason"]
    assert result.scan.files_read == 2


def test_files_deleted_or_changed_mid_run_are_unreadable_for_that_run_only(audit, source):
    files = many("", red, 4) | {"copy.png": red(2)}
    audit(put(source, files))

    def interfere(*_):
        (source / "000.png").unlink()
        (source / "002.png").unlink()
        put(source, {"001.png": blue(0)})

    # At another size, the files that the first audit has hashed must be read again.
    reasons = audit(source, meanwhile=interfere, image_size=40).column("reason")
    assert reasons["000.png"] == "deleted during the run"
    assert reasons["001.png"] == "changed during the run"

    restored = audit(put(source, files), image_size=40)
    assert (restored.summary.unreadable, restored.summary.embedded) == (0, 2)


def test_a_new_file_is_audited_as_it_is_when_its_shard_reads_it(audit, source):
    def interfere(*_):
        (source / "000.png").unlink()
        put(source, {"001.png": blue(0)})

    rows = audit(put(source, many("", red, 4)), meanwhile=interfere).rows

    assert rows["000.png"]["reason"] == "deleted during the run"
    assert rows["001.png"]["content_id"] == content_id(encoded(blue(0)))
    assert audit(put(source, many("", red, 4))).summary.embedded == 2


def test_a_source_that_vanishes_mid_run_fails_the_task(audit, source):
    with pytest.raises(Unavailable, match="disappeared"):
        audit(put(source, many("", red, 3)), meanwhile=lambda *_: shutil.rmtree(source))


class FailingDisk(LocalFileSystem):
    cachable = False
    failures = 0

    def cat_file(self, path, **options):
        if path.endswith("001.png") and self.failures:
            self.failures -= 1
            raise OSError(errno.EIO, "Input/output error")
        return super().cat_file(path, **options)


def test_a_storage_fault_is_retried_then_fails_and_never_blames_the_image(audit, source):
    disk = FailingDisk()
    folder = replace(Folder.at(put(source, many("", red, 3))), fs=disk)

    disk.failures = 3
    with pytest.raises(Unavailable, match="Input/output error"):
        audit(folder)
    with pytest.raises(Unavailable, match="Input/output error"):
        audit(folder, meanwhile=lambda *_: setattr(disk, "failures", 3))
    disk.failures = 2
    assert audit(folder).summary.images == 3


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (None, "does not exist"),
        ({}, "it is empty"),
        ({"notes.txt": b"x"}, "not an image file"),
        ({"cut.jpg": encoded(red(0), "JPEG")[:800]}, "truncated"),
    ],
)
def test_nothing_to_audit_is_an_error_that_names_folder_and_cause(audit, source, files, cause):
    folder = source / "missing" if files is None else put(source, files)

    with pytest.raises(InputError, match=f"{folder}.*{cause}"):
        audit(folder)


def test_the_store_does_not_take_over_a_class_folder(audit, source):
    put(source, many("runs/", red, 2))

    with pytest.raises(InputError, match="folder of its own"):
        audit(source, store=source)
    assert audit(source).summary.images == 2


def test_a_folder_that_cannot_be_listed_is_an_error_unless_hidden(audit, source, monkeypatch):
    put(source, many("a/", red, 2) | many("b/", red, 2) | many("lost+found/", red, 1))
    locked, listdir = {"lost+found"}, os.listdir

    # File modes do not bind root, who may be running the tests.
    def guarded(path):
        if str(path).rpartition("/")[2] in locked:
            raise PermissionError(errno.EACCES, "Permission denied")
        return listdir(path)

    monkeypatch.setattr(os, "listdir", guarded)
    assert audit(source).rows["lost+found"]["status"] == "skipped"
    locked.add("b")
    with pytest.raises(InputError, match="b/ cannot be listed"):
        audit(source)


def test_every_encoding_of_a_picture_is_audited_as_that_picture(audit, source):
    picture = scene(0).convert("L").convert("RGB")
    rgb = np.asarray(picture).astype("u2") * 257
    pair = np.dstack([rgb[..., 0], np.full_like(rgb[..., 0], 65535)])
    planar = {"photometric": "rgb", "planarconfig": "separate"}
    encodings = {
        "plain.png": picture,
        "profile.png": encoded(picture, icc_profile=bytes(2_000_000)),
        "planar.tif": tiff(np.moveaxis(rgb, 2, 0), **planar),
        "planar-lzw.tif": tiff(np.moveaxis(rgb, 2, 0), compression="lzw", **planar),
        "bands.tif": tiff(rgb, photometric="minisblack", planarconfig="contig"),
        "alpha.tif": tiff(pair, photometric="minisblack", extrasamples=["unassalpha"]),
        "float32.tif": tiff((rgb / 65535).astype("f4"), photometric="rgb"),
        "float64.tif": tiff(rgb[..., 0] / 65535),
    }

    result = audit(put(source, encodings | {f"{n}.png": scene(n) for n in range(1, 10)}))

    assert result.summary.unreadable == 0
    (group,) = {result.rows[name]["duplicate_group"] for name in encodings}
    assert group is not None


def test_an_image_past_the_memory_limit_is_refused_by_the_scan(audit, source, monkeypatch):
    monkeypatch.setattr(memory, "MAX_DECODING_BYTES", 1_000_000)
    large = tiff(np.zeros((500, 500, 3), "u2"), photometric="rgb", compression="zlib")

    row = audit(put(source, many("", red, 3) | {"large.tif": large})).rows["large.tif"]

    assert (row["status"], row["image_id"]) == ("unreadable", None)
    assert "limit of 1,000,000 bytes of memory" in row["reason"]


def test_readers_hold_no_more_files_than_their_budget(audit, source, monkeypatch):
    put(source, {f"{n}.bmp": encoded(red(n), "BMP") for n in range(40)})
    monkeypatch.setattr(memory, "FILES", memory.Budget(2 * (source / "0.bmp").stat().st_size))
    reading, counts = set(), []

    class SlowDisk(LocalFileSystem):
        cachable = False

        def cat_file(self, path, **options):
            reading.add(path)
            counts.append(len(reading))
            time.sleep(0.005)
            reading.remove(path)
            return super().cat_file(path, **options)

    assert audit(replace(Folder.at(source), fs=SlowDisk())).summary.images == 40
    assert len(counts) >= 40
    assert max(counts) <= 2
