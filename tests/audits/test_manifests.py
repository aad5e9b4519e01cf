import io
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.errors import InputError
from lvad_ops.settings import SourceSettings
from lvad_ops.sources import spreadsheet
from lvad_ops.sources.source import open_source
from lvad_ops.storage.folder import Folder
from tests.pictures import blue, encoded, many, part, put, red

EXPECTED = {"a/1.png": ("007", "train"), "a/é, x.png": ("NA", "test"), "2.png": (None, None)}
CLEAN = 'path,label,split\na/1.png,007,train\n"a/é, x.png",NA,test\n2.png,,\n'
SEMICOLONS = "path;label;split\na/1.png;007;train\na/é, x.png;NA;test\n2.png;;\n"


@pytest.fixture
def listed(source):
    put(source, dict.fromkeys(EXPECTED, red(0)))

    def run(content, name="list.csv"):
        (source / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        files = list(open_source(Folder.at(source / name), SourceSettings()).files)
        assert {found.status for found in files} == {"ok"}
        return {found.path: (found.label, found.split) for found in files}

    return run


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        SEMICOLONS.replace(";", " ; "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("path,label,split", "File Name,LABEL, Split").replace("train", "Train"),
        SEMICOLONS.replace("\n", "\n;;\n\n"),
        "sep=;\nImages, March 2026;;\n\n" + SEMICOLONS,
        CLEAN.replace("a/", ".\\a\\"),
        CLEAN.replace("2.png,,", "path,label,split\n2.png"),
        "".join(f";{line};note\n" for line in SEMICOLONS.splitlines()),
    ],
)
def test_a_csv_as_spreadsheets_save_it_reads_like_a_clean_one(listed, text):
    assert listed(text) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), 'Save it as "CSV UTF-8"'),
        (CLEAN.encode("utf-16"), 'Save it as "CSV UTF-8"'),
        ("a/1.png,cat\n", "needs a header with `path`"),
        ("", "needs a header with `path`"),
        ("path,label\n", "lists no images"),
        (CLEAN.replace('"', ""), "line 3: it has more cells than the header"),
        (CLEAN.replace('png"', "png"), "quote"),
        ("path,label\n\n,cat\n", "line 3: it has no path"),
        ("path,label,Label\n2.png,a,b\n", "two columns for the label"),
        ("path\nC:\\data\\1.png\n", "is on a Windows drive"),
        ("path\nhttp://example.invalid/1.png\n", "cannot list http:// URLs"),
        ("path\n2.png\ns3://bucket/1.png\n", "two storages"),
    ],
)
def test_an_ambiguous_manifest_gets_a_message_that_names_the_cause(listed, content, cause):
    with pytest.raises(InputError, match=cause):
        listed(content)


def test_parquet_labels_become_text(listed):
    table, buffer = pa.table({"x": [b"\xff"], "Path": ["2.png"], "label": [7]}), io.BytesIO()
    pq.write_table(table, buffer)

    assert listed(buffer.getvalue(), "list.parquet") == {"2.png": ("7", None)}
    with pytest.raises(InputError, match="not Parquet"):
        listed(CLEAN, "other.parquet")


@given(st.lists(st.text("'=+-@\t\r\n,;\"a é", min_size=1).map(str.lstrip), min_size=1))
def test_any_text_survives_the_csv_and_none_starts_a_formula(cells):
    buffer = io.BytesIO()
    spreadsheet.write(buffer, ["path", "x"], ({"path": cell, "x": "1"} for cell in cells))
    buffer.seek(0)

    _, *rows = spreadsheet.read(buffer, "it", lambda row: "path" in row)

    assert [row[0] for _, row in rows] == cells


def test_a_manifest_is_audited_with_its_own_labels(audit, source):
    files = many("photos/", red, 12) | {"photos/odd.png": blue(0), "photos/unlisted.png": blue(1)}
    rows = [f"../{path},007" for path in [*list(files)[:-1], "photos/gone.png", "photos/000.png"]]
    put(source, files | {"lists/all.csv": "\n".join(["path,label", *rows]).encode()})

    result = audit(source / "lists/all.csv")

    assert set(result.column("label").values()) == {"007"}
    assert (result.summary.images, result.flagged) == (13, {"odd.png"})
    assert result.rows["gone.png"]["reason"] == "listed, but not found"
    assert "1 class, from the manifest" in result.page
    assert audit(source / "lists/all.csv").scan.files_read == 0


def test_one_file_with_two_labels_is_refused(audit, source):
    put(source, {"1.png": red(0), "list.csv": b"path,label\n1.png,a\n./1.png,b\n"})

    with pytest.raises(InputError, match=r"1\.png more than one label or split, in the rows 2, 3"):
        audit(source / "list.csv")


def test_a_manifest_in_a_bucket_reaches_its_images_but_no_local_file(audit, tmp_path):
    bucket = Folder.at(f"memory://{tmp_path}/bucket")
    bucket.write("a/1.png", encoded(red(0)))
    bucket.write("list.csv", b"path\na/1.png\n")
    assert list(audit(Folder.at(f"{bucket.url}/list.csv")).rows) == ["a/1.png"]

    for local in (tmp_path / "1.png", (tmp_path / "1.png").as_uri()):
        bucket.write("list.csv", f"path\n{local}\n".encode())
        with pytest.raises(InputError, match="line 2"):
            audit(Folder.at(f"{bucket.url}/list.csv"))


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.release
def test_the_clean_manifest_is_a_source_to_audit_and_train_on(
    audit, store, source, candidate, kind
):
    names = [
        "l'església, #1 [50%].png",
        "=1+1.png",
        "a\\b.png",
        "日本.png",
        os.fsdecode(b"\xe9.png"),
    ]
    awkward = {f"train/-1/{name}": part(50 + n) for n, name in enumerate(names)}
    first = audit(put(source, many("train/-1/", part, 20) | awkward | {"train/-1/x.png": blue(0)}))

    second = audit(store.folder.locate(first.step.clean.replace("parquet", kind)))

    def images(result):
        rows = result.rows.values()
        return {(r["content_id"], r["label"], r["split"]) for r in rows if not r["flagged"]}

    assert len(second.rows) == 25
    assert images(second) == images(first)
    assert second.summary.embedded == 0
    assert candidate().accepted
