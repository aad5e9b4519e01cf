import gzip
import json
import tarfile
import zipfile
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks import writers
from benchmarks.writers import Sample, write_tar, write_zip
from lvad_ops.errors import InputError, Unavailable, UnreadableImage
from lvad_ops.settings import SourceSettings
from lvad_ops.sources.archives import base, open_archive
from lvad_ops.sources.archives.base import DamagedArchive, member_path
from lvad_ops.sources.reading import SourceReader, content_id
from lvad_ops.storage.folder import Folder
from tests.pictures import encoded, many, put, red

PNGS = [encoded(red(n)) for n in range(12)]
FILES = [(f"{'ab'[n % 2]}/{n}.png", data) for n, data in enumerate(PNGS)]
SAMPLES = [Sample(f"{n}.png", data, "train", "ab"[n % 2]) for n, data in enumerate(PNGS)]
PACKED = ["Parquet", "WebDataset", "zip", "tar", "tar.gz"]


class Watched(LocalFileSystem):
    cachable = False

    def __init__(self, fails=False):
        super().__init__()
        self.fails, self.bytes_read = fails, 0

    def cat_file(self, path, **options):
        if self.fails:
            raise ConnectionError("the network is down")
        self.bytes_read += len(data := super().cat_file(path, **options))
        return data


def write_parquet(path, columns, features=None, **options):
    metadata = features and {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), path, **options)
    return path


@pytest.mark.parametrize("kind", PACKED)
def test_members_are_read_in_place_in_any_order_and_only_once(scan, source, kind, monkeypatch):
    monkeypatch.setattr(writers, "ROWS_PER_GROUP", 5)
    place = Folder.at(writers.CLASSIFICATION[kind](SAMPLES, source))

    found = scan(place)

    labels = {row["content_id"]: (row["split"], row["label"]) for row in found.rows.values()}
    assert labels == {content_id(s.data): (s.split, s.label) for s in SAMPLES}
    reader = SourceReader(Folder.at(source))
    for row in sorted(found.rows.values(), key=lambda row: row["content_id"]):
        assert content_id(reader.read(row["raw_path"])) == row["content_id"]
    again = scan(replace(place, fs=(watched := Watched())))
    assert (watched.bytes_read, again.step.files_read, again.rows) == (0, 0, found.rows)


@pytest.mark.parametrize("kind", PACKED)
def test_a_storage_fault_is_not_taken_for_damage(scan, source, kind):
    place = Folder.at(writers.CLASSIFICATION[kind](SAMPLES, source))

    with pytest.raises(Unavailable, match="the network is down"):
        scan(replace(place, fs=Watched(fails=True)))


def test_only_a_changed_shard_is_read_again(scan, source):
    write_tar(source / "0.tar", FILES[:6])
    write_tar(source / "1.tar", FILES[6:9])
    scan(source)

    write_tar(source / "1.tar", FILES[6:])
    found = scan(source)

    assert (found.step.files_read, len(found.places), found.step.archives) == (6, 12, 2)


@pytest.mark.parametrize("mode", ["w:bz2", "w:xz", "w:gz"])
def test_a_compressed_tar_is_known_by_its_content(scan, source, mode):
    found = scan(write_tar(source / "set.tar", FILES, mode))

    assert found.places["b/1.png"] == (None, "b")
    assert SourceReader(Folder.at(source)).read(found.rows["b/1.png"]["raw_path"]) == PNGS[1]


def test_a_backup_beside_the_images_is_read_only_on_request(scan, source):
    write_zip(put(source, many("a/", red, 8)) / "backup.zip", FILES)

    found = scan(source)

    assert len(found.places) == 8
    assert "backup.zip. To read archives beside a folder's own images, pass --layout" in found.notes
    assert len(scan(source, layout="archives").places) == 20


def test_odd_members_are_kept_apart_and_write_nothing(scan, source, tmp_path):
    names = [
        "../../up.png",
        "/etc/root.png",
        "a\\b.png",
        "twice.png",
        "twice.png",
        "__MACOSX/x.png",
    ]
    path = write_tar(source / "set.tar", zip(names, PNGS, strict=False))
    with tarfile.open(path, "a") as tar:
        link = tarfile.TarInfo("link.png")
        link.type, link.linkname = tarfile.SYMTYPE, "/etc/passwd"
        tar.addfile(link)

    found = scan(path)

    assert set(found.places) == {"up.png", "etc/root.png", "a/b.png", "twice.png", "twice (2).png"}
    assert found.reasons("skipped").keys() == {"link.png", "__MACOSX/x.png"}
    assert not list(tmp_path.rglob("*.png"))


@given(st.text("./\\a\0"))
def test_a_members_path_never_leads_out(name):
    assert not {"..", "."} & set(member_path(name).split("/"))
    assert not member_path(name).startswith("/")


def test_a_zips_names_are_read_as_utf_8_or_else_as_dos_wrote_them(scan, source):
    data = write_zip(source / "set.zip", [("caf__/1.png", PNGS[0])]).read_bytes()
    for name, label in [("café".encode(), "café"), (b"caf\x82s", "cafés")]:
        (source / "set.zip").write_bytes(data.replace(b"caf__", name))
        assert scan(source / "set.zip").places == {f"{label}/1.png": (None, label)}


def test_one_bad_member_of_a_zip_costs_only_itself(scan, source):
    path = write_zip(source / "set.zip", [*FILES, ("a/no.png", b"text")], zipfile.ZIP_STORED)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("a/lzma.png", PNGS[0], zipfile.ZIP_LZMA)
    path.write_bytes(path.read_bytes().replace(PNGS[3][-40:], bytes(40)))

    found = scan(path)

    assert len(found.places) == 11
    assert found.reasons("unreadable") == {
        "b/3.png": "damaged in its archive: its checksum is wrong",
        "a/no.png": "not an image in a supported format",
        "a/lzma.png": "compressed with another method than deflate; unpack its archive",
    }


@pytest.mark.parametrize(
    ("name", "damage", "readable", "place"),
    [
        ("1.tar", lambda data, start: data[: start + 700], 6, "from a/6.png on, at byte"),
        ("1.tar", lambda data, start: data[:start], 6, "it ends with no end marker"),
        ("1.tar", lambda d, start: d[:start] + b"x" * 512 + d[start + 512 :], 11, "header at byte"),
        ("1.tgz", lambda data, _: gzip.compress(data)[:-9], 12, "from b/11.png on"),
        ("1.zip", lambda data, _: data, 0, "in the directory at its end"),
        ("1.parquet", lambda data, _: data, 0, "in its footer"),
    ],
)
def test_a_damaged_shard_is_named_with_the_place(scan, source, name, damage, readable, place):
    whole = write_tar(source / "0.tar", FILES)
    with tarfile.open(whole) as tar:
        start = tar.getmember("a/6.png").offset
    (source / name).write_bytes(damage(whole.read_bytes(), start))

    found = scan(source)

    assert len(found.places) == 12 + readable
    assert name in found.reasons("unreadable")
    assert found.notes.startswith(f"{name} cannot be read")
    assert place in found.notes


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(at=st.floats(0, 1), junk=st.binary(min_size=1, max_size=8))
@pytest.mark.parametrize("kind", ["Parquet", "zip", "tar", "tar.gz"])
def test_any_damage_is_reported_as_such(source, kind, at, junk):
    small = [replace(s, data=encoded(red(0).resize((2, 2)))) for s in SAMPLES[:3]]
    writers.CLASSIFICATION[kind](small, source)
    (path,) = (path for path in source.rglob("*") if path.is_file())
    data = path.read_bytes()
    start = int(at * len(data))
    path.write_bytes(data[:start] + junk + data[start + len(junk) :])

    def read_all():
        for member in open_archive(Folder.at(path.parent), path.name).members(SourceSettings()):
            try:
                yield member.read()
            except UnreadableImage:
                yield b""

    try:
        assert len(list(read_all())) <= 3
    except (DamagedArchive, InputError) as error:
        assert str(error)  # noqa: PT017


@pytest.mark.parametrize("kind", ["zip", "tgz", "header", "parquet"])
def test_an_archive_that_expands_too_far_is_refused(scan, source, kind, monkeypatch):
    monkeypatch.setattr(base, "ALWAYS_ALLOWED_BYTES", 2**20)
    zeros = bytes(2**22)
    if kind == "zip":
        path = write_zip(source / "bomb.zip", [("1.png", zeros)])
    elif kind == "parquet":
        path = write_parquet(source / "bomb.parquet", {"image": PNGS[:1] * 3000})
    else:
        member = ("1.png", zeros) if kind == "tgz" else ("x" * 2**22, b"")
        path = write_tar(source / "bomb.tgz", [member], "w:gz")

    with pytest.raises(InputError, match=r"bomb\.\w+ expands to more than its limit"):
        scan(path)


def test_parquet_gives_its_classes_names_and_its_other_columns(scan, source, store):
    columns = {
        "img": [PNGS[0], PNGS[1], None, encoded(red(2), "JPEG")],
        "kind": [1, -1, 0, 0],
        "Split": ["Train", "test", "test", "test"],
        "age": [3, None, 5, 6],
    }
    features = {"kind": {"names": ["cat", "dog"], "_type": "ClassLabel"}}

    found = scan(write_parquet(source / "all.parquet", columns, features))

    assert found.places == {
        "0.png": ("train", "dog"),
        "1.png": ("test", None),
        "3.jpg": ("test", "cat"),
    }
    assert found.reasons("unreadable") == {"2.jpg": "its row has no image"}
    extras = pq.read_table(store.folder.full(found.step.extras))["extra"].to_pylist()
    assert json.loads(extras[0]) == {"age": 3}


def test_parquet_with_several_candidates_names_the_option(scan, source):
    features = {name: {"names": ["x", "y"], "_type": "ClassLabel"} for name in ("fine", "coarse")}
    columns = {"left": PNGS[:1], "right": PNGS[1:2], "fine": [0], "coarse": [1]}
    path = write_parquet(source / "all.parquet", columns, features)

    with pytest.raises(InputError, match=r"left, right.*--path-column"):
        scan(path)
    with pytest.raises(InputError, match=r"fine, coarse.*--label-column"):
        scan(path, path_column="right")
    (row,) = scan(path, path_column="right", label_column="coarse").rows.values()
    assert (row["content_id"], row["label"]) == (content_id(PNGS[1]), "y")


def test_a_parquet_manifest_with_thumbnails_stays_a_manifest(scan, source):
    path = write_parquet(source / "list.parquet", {"path": ["1.png"], "thumbnail": PNGS[:1]})
    assert list(scan(path).places) == ["0.png"]

    put(source, {"1.png": PNGS[1]})
    assert list(scan(path).places) == ["1.png"]


def test_a_damaged_row_group_costs_only_its_own_rows(scan, source):
    path = source / "all.parquet"
    write_parquet(path, {"image": PNGS}, row_group_size=4, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(PNGS[5][-60:-20], bytes(40)))

    found = scan(path)

    assert len(found.places) == 8
    assert "all.parquet cannot be read in rows 4 to 7" in found.notes


def test_webdataset_takes_labels_from_cls_or_json(scan, source):
    files = [("a.jpg", PNGS[0]), ("a.cls", b"3\n"), ("a.json", b'{"kind": "cat"}')]
    files += [("b.input.png", PNGS[1]), ("b.json", b'{"label": "dog", "kind": "dog"}')]
    files += [("c.jpg", PNGS[2]), ("c.json", b"{")]
    path = write_tar(source / "shard.tar", files)

    found = scan(path)

    assert [label for _, label in found.places.values()] == ["3", "dog", None]
    assert "1 file could not be used, such as c.json: Expecting" in found.notes
    assert [label for _, label in scan(path, label_column="kind").places.values()] == [
        "cat",
        "dog",
        None,
    ]


def test_a_member_that_has_changed_since_the_scan_is_unreadable(scan, source):
    row = scan(write_tar(source / "set.tgz", FILES, "w:gz")).rows["b/11.png"]
    (source / "set.tgz").write_bytes(gzip.compress(bytes(2000)))

    with pytest.raises(UnreadableImage):
        SourceReader(Folder.at(source)).read(row["raw_path"], row["content_id"])


def test_a_row_with_no_label_takes_none_from_its_shards_folder(scan, source):
    (source / "shards").mkdir()
    write_parquet(source / "shards/0.parquet", {"image": PNGS[:2], "label": ["a", None]})

    assert [label for _, label in scan(source).places.values()] == ["a", None]
