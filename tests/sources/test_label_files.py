"""Manifests with other columns, imagefolders, and the files that are not used."""

import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lvad_ops.audits.exports.export import export
from lvad_ops.errors import InputError
from lvad_ops.storage.folder import Folder
from tests.pictures import many, put, red


def test_a_kaggle_table_is_read_once_its_column_and_folder_are_named(scan, source):
    put(source, {"train/a1.jpg": red(0), "train/1.2.840.png": red(1), "test/c3.jpg": red(2)})
    put(source, {"train.csv": b"id,breed\na1,pug\n1.2.840,husky\ngone,pug\n"})

    assert (
        "train.csv. To take labels from such a table, give it as the source" in scan(source).notes
    )
    with pytest.raises(InputError, match=r"has: id, breed.*--path-column.*--image-folder"):
        scan(source / "train.csv")
    with pytest.raises(InputError, match=r"not found.*--image-folder"):
        scan(source / "train.csv", path_column="id")
    with pytest.raises(InputError, match="no column 'kind' for --label-column"):
        scan(source / "train.csv", path_column="id", label_column="kind")

    with pytest.raises(InputError, match="Give the table itself as the source"):
        scan(source, path_column="id")
    unlabelled = scan(source / "train.csv", path_column="id", image_folder="train")
    assert "another (breed), name it with --label-column" in unlabelled.notes

    found = scan(source / "train.csv", path_column="id", label_column="breed", image_folder="train")

    assert found.places == {"train/a1.jpg": (None, "pug"), "train/1.2.840.png": (None, "husky")}
    assert found.reasons("unreadable") == {"train/gone": "listed, but not found"}


def test_an_id_that_fits_two_files_is_not_guessed(scan, source):
    put(source, {"1.jpg": red(0), "1.png": red(1), "2.png": red(2), "list.csv": b"path\n1\n2\n"})

    assert scan(source / "list.csv").reasons("unreadable") == {"1": "it may be any of 1.jpg, 1.png"}


@pytest.mark.parametrize(("on_disk", "listed"), [("NFD", "NFC"), ("NFC", "NFD")])
@pytest.mark.parametrize("table", ["list.csv", "metadata.csv"])
def test_a_name_in_another_unicode_form_is_found(scan, source, on_disk, listed, table):
    name, text = (unicodedata.normalize(form, "été/café.png") for form in (on_disk, listed))
    put(source, {name: red(0), table: f"file_name,label\n{text},a\n".encode()})

    found = scan(source / table if table == "list.csv" else source)

    assert (found.places, found.reasons("unreadable")) == ({name: (None, "a")}, {})


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_an_imagefolder_takes_its_labels_from_its_metadata(scan, source, kind):
    rows = [("batch/000.png", "cat"), ("batch/001.png", 7), ("gone.png", "cat")]
    texts = {
        "csv": "file_name,label\n" + "".join(f"{name},{label}\n" for name, label in rows),
        "jsonl": "\n".join(json.dumps({"file_name": n, "label": label}) for n, label in rows),
    }
    put(source, many("train/batch/", red, 3) | {f"train/metadata.{kind}": texts[kind].encode()})

    found = scan(source)

    assert found.step.layout == "imagefolder"
    assert [*found.places.values()] == [("train", "cat"), ("train", "7"), ("train", None)]
    assert found.reasons("unreadable") == {"train/gone.png": "listed, but not found"}
    assert not found.reasons("skipped")


def test_metadata_without_labels_leaves_the_classes_to_the_folders(scan, source):
    put(source, {"cat/1.png": red(0), "metadata.csv": b"file_name,mood\ncat/1.png,calm\n"})

    assert scan(source).places == {"cat/1.png": (None, "cat")}
    assert "(mood), name it with --label-column" in scan(source).notes
    assert scan(source, label_column="mood").places == {"cat/1.png": (None, "calm")}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"file_name": "1.png", "label": }', r"metadata\.jsonl, line 2, column 33"),
        ('{"file_name": "1.png", "label": [1, 2]}', "line 2: its label holds several values"),
        ('{"label": "a"}', "line 2: it has no path"),
        ('{"file_name": "1.png", "label": "b"}', r"more than once: .*line 1 and by .*line 2"),
    ],
)
def test_malformed_metadata_is_named_with_its_line(scan, source, line, message):
    text = f'{{"file_name": "1.png", "label": "a"}}\n{line}'
    with pytest.raises(InputError, match=message):
        scan(put(source, {"1.png": red(0), "metadata.jsonl": text.encode()}))


def test_label_files_that_are_not_used_are_named(scan, source):
    others = dict.fromkeys(["1.xml", "labels.xlsx", "labels.json", "README.txt"], b"{}")

    notes = scan(put(source, {"1.png": red(0)} | others)).step.notes

    assert [note.split(". ")[0] for note in notes] == [
        f"Not used: {name}" for name in ("labels.xlsx", "labels.json", "1.xml")
    ]


def test_exclusions_are_written_as_in_gitignore(scan, source):
    names = ["cat/1.png", "cat/old/2.png", "cat/3_thumb.png", "raw/4.png", "dog/raw/5.png"]
    put(source, {name: red(n) for n, name in enumerate(names)})

    found = scan(source, exclude=["old", "*_thumb.png", "raw/*"])

    assert list(found.places) == ["cat/1.png", "dog/raw/5.png"]
    assert set(found.reasons("skipped").values()) == {"excluded"}
    assert len(scan(source).places) == 5


def test_a_manifests_other_columns_reach_the_exports(audit, source, tmp_path):
    files = many("", red, 10) | {"copy.png": red(0)}
    rows = [f"{name},a,00{n},=1+1,x" for n, name in enumerate(files)]
    table = "\n".join(["path,label,patient,=note,reason", *rows])
    result = audit(put(source, files | {"list.csv": table.encode()}) / "list.csv")

    export(result.stored, Folder.at(tmp_path / "tables"))
    export(result.stored, Folder.at(tmp_path / "set"), format="folders")

    clean, findings = (
        pq.read_table(tmp_path / f"tables/{n}.parquet") for n in ("clean", "findings")
    )
    assert clean.column_names[4:] == ["patient", "=note", "source_reason"]
    assert clean["patient"].to_pylist() == [f"00{n}" for n in range(10)]
    assert findings["patient"].to_pylist() == ["0010"]
    header, first, *_ = (tmp_path / "set/metadata.csv").read_text("utf-8-sig").splitlines()
    assert header == "file_name,label,source_path,patient,'=note,reason"
    assert first == "a/000.png,a,000.png,000,'=1+1,x"


@pytest.mark.parametrize(
    "others",
    [
        {"index.json": b'{"images": [{"file_name": "cat/1.png"}]}'},
        {"index.json": b'{"images": [{"id": 1, "file_name": "cat/1.png"}], "annotations": []}'},
        {"metadata.csv": b"file_name,label\n1.png,dog\n"},
        {"metadata.csv": "site,author\nN\xeemes,me\n".encode("latin-1")},
        {"classes.txt": b"cat", "cat/1.txt": b"a cat on a red mat"},
    ],
    ids=range(5),
)
def test_a_file_that_only_resembles_a_label_file_takes_no_labels_away(scan, source, others):
    found = scan(put(source, {"cat/1.png": red(0)} | others))

    assert (found.places, found.reasons("unreadable")) == ({"cat/1.png": (None, "cat")}, {})


def test_an_image_added_to_an_exported_class_folder_has_that_class(scan, source):
    put(source, many("cat/", red, 2) | {"metadata.csv": b"file_name,label\ncat/000.png,cat\n"})

    assert scan(source).places["cat/001.png"] == (None, "cat")
    assert "No label file lists 1 image, such as cat/001.png." in scan(source).notes


@pytest.mark.parametrize(("label", "text"), [(True, "true"), (b"cat", "cat"), (7.0, "7")])
def test_a_parquet_manifest_has_labels_and_other_columns_of_any_type(
    scan, source, store, label, text
):
    others = {"meta": [{"size_bytes": 3}], "embedding": [[0.5] * 512], "blob": [[b"x"]]}
    pq.write_table(pa.table({"path": ["1.png"], "label": [label], **others}), source / "a.parquet")

    found = scan(put(source, {"1.png": red(0)}) / "a.parquet")

    assert found.places == {"1.png": (None, text)}
    (extra,) = pq.read_table(store.folder.full(found.step.extras))["extra"].to_pylist()
    assert json.loads(extra) == {"meta": {"size_bytes": 3}}
