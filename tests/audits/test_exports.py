import json
from dataclasses import replace

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from torchvision.datasets import ImageFolder

from benchmarks.writers import as_coco, as_yolo, write_zip
from lvad_ops.audits.exports.destination import RECORD, UniqueNames, safe_name
from lvad_ops.audits.result import AuditResult
from lvad_ops.errors import InputError
from lvad_ops.storage.folder import Folder
from tests.detection import faulty_samples, sound_samples
from tests.pictures import blue, encoded, green, many, put, red


@pytest.fixture
def audited(audit):
    return lambda source, **settings: AuditResult(audit(source, **settings).stored)


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_class_folders_load_with_the_decisions_applied(audited, source, tmp_path):
    files = many("train/red/", red, 12) | many("train/green/", green, 12)
    files |= {"train/red/odd.png": blue(0), "train/red/wrong.png": green(40)}
    files |= {"train/red/deep/000.png": red(41), "train/red/no_suffix": red(42)}
    files |= {"train/red/x.gif": encoded(red(43), "GIF"), "test/1.png": red(44)}
    result = audited(put(source, files), ignore=["blurry"])
    result.decide("relabel", "train/red/wrong.png", label="../gr/een")
    result.decide("remove", "train/green/000.png")
    result.decide("keep", "train/red/x.gif")
    (source / "train/green/001.png").unlink()

    facts = result.export(out := tmp_path / "out", format="folders", link=True)

    train = ImageFolder(out / "train")
    assert train.classes == ["_._gr_een", "green", "red"]
    assert [train.targets.count(n) for n in range(3)] == [1, 10, 15]
    assert all(image.size == (48, 48) for image, _ in train)
    assert len(ImageFolder(out / "test")) == 1
    assert (out / "train/red/000-2.png").readlink() == source / "train/red/deep/000.png"
    assert (facts["images"], facts["missing"]) == (27, 1)
    assert "Left out: 1 flagged image." in facts["notes"][0]


def test_an_export_touches_neither_the_source_nor_files_that_it_did_not_make(
    audited, source, tmp_path
):
    result = audited(put(source, many("a/", red, 9) | many("b/", red, 1) | {"b/000.png": red(20)}))
    before, out = files_in(source), tmp_path / "out"
    (tmp_path / "link").symlink_to(source)

    def refused(folder, message, **options):
        with pytest.raises(InputError, match=message):
            result.export(folder, **{"format": "folders", "overwrite": True} | options)

    for folder in (source, source / "clean", tmp_path / "link/clean", tmp_path):
        refused(folder, "overlaps the source")
    refused(put(tmp_path / "mine", {"notes.txt": b"mine"}), "files that no export made")
    refused(out, "no boxes to write as coco", format="coco")
    result.export(out, format="folders", link=True)
    refused(out, "pass --overwrite", overwrite=False)

    result.decide("relabel", "b/000.png", label="c")
    put(out, {"notes.txt": b"mine", "c/000.png": b"mine"})
    (out / RECORD).write_text((out / RECORD).read_text() + "\n../source/a/000.png")
    refused(out, r"c/000\.png is in the way")
    (out / "c").rename(tmp_path / "c")
    (out / "c").symlink_to(source / "a")
    refused(out, "is a link")
    (out / "c").unlink()
    result.export(out, format="folders", overwrite=True)

    assert sorted(p.name for p in out.iterdir()) == [RECORD, "a", "c", "metadata.csv", "notes.txt"]
    assert not (out / "a/000.png").is_symlink()
    assert files_in(source) == before

    exported = files_in(out)
    (source / "a/003.png").unlink()
    refused(out, r"a/003\.png can no longer be read")
    assert files_in(out) == exported


def test_members_are_exported_under_safe_names_to_a_bucket(audited, source):
    names = ["a/../../up.png", "a/x:y.png", "a/X.png", "a/x.png"]
    archive = write_zip(
        source / "set.zip", [(name, encoded(red(n))) for n, name in enumerate(names)]
    )
    result, bucket = audited(archive), Folder.at(f"memory://{source}/out")

    result.export(bucket.url, format="folders")
    result.export(source / "beside", format="folders")

    assert bucket.names("a") == ["X.png", "x-2.png", "x_y.png"]
    assert bucket.read("a/x-2.png") == (source / "beside/a/x-2.png").read_bytes() == encoded(red(3))
    with pytest.raises(InputError, match="Leave --link out"):
        result.export(source / "links", format="folders", link=True)


@given(st.lists(st.text("aA./\\ -2\0é")))
def test_any_names_become_distinct_and_harmless(texts):
    unique = UniqueNames()
    names = [unique.claim(safe_name(text)) for text in texts]

    assert len({name.casefold() for name in names}) == len(names)
    assert not any(name.startswith(".") or {"/", "\\", "\0"} & set(name) for name in names)


def test_coco_with_nothing_removed_has_the_sources_annotations(audited, source, tmp_path):
    path = as_coco(faulty_samples(), source) / "train/_annotations.coco.json"
    document = json.loads(path.read_text())
    document["licenses"], document["images"][0]["camera"] = [{"id": 1}], "é"
    document["annotations"][0] |= {"attributes": {"hidden": True}, "segmentation": [[1, 2.5, 3]]}
    path.write_text(json.dumps(document))
    result = audited(source)

    result.export(tmp_path / "all", format="coco", keep_flagged=True)

    exported = files_in(tmp_path / "all")
    for name, data in files_in(source).items():
        assert exported[name] == data or json.loads(exported[name]) == json.loads(data)

    result.decide("relabel", "train/00.png#2", label="green")
    result.decide("relabel", "train/04.png#1", label="pink")
    result.decide("remove", "train/05.png#1")
    facts = result.export(tmp_path / "clean", format="coco")

    coco = COCO(tmp_path / "clean/train/_annotations.coco.json")
    labels = {
        image["file_name"]: [coco.cats[a["category_id"]]["name"] for a in coco.imgToAnns[number]]
        for number, image in coco.imgs.items()
    }
    assert "leak.png" not in labels
    assert [labels[f"0{n}.png"] for n in (0, 1, 2, 4, 5)] == [
        ["red", "green"],
        ["red", "green"],
        ["red", "green", "green"],
        ["pink", "green"],
        ["green"],
    ]
    assert coco.anns[0] == document["annotations"][0]
    assert "1 flagged image, 5 flagged boxes" in facts["notes"][0]


def test_yolo_keeps_its_lines_and_converts_both_ways(audited, source, tmp_path):
    samples = sound_samples()
    samples[0] = replace(samples[0], boxes=(("red", 9, 9, 0, 20),))
    as_yolo(samples, source)
    (source / "labels/train/01.txt").write_text("1 0.031 0.1 0.231 0.1 0.231 0.425 0.031 0.425\n")
    (source / "data.yaml").write_text("names: [green, 'red ', unused]\nflip_idx: [1, 0]\n")
    result = audited(source)

    result.export(same := tmp_path / "same", format="yolo", keep_flagged=True)
    result.export(coco := tmp_path / "coco", format="coco")

    assert files_in(same / "labels") == files_in(source / "labels")
    assert yaml.safe_load((same / "data.yaml").read_text()) == {
        "train": "images/train",
        "val": "images/val",
        "nc": 3,
        "names": {0: "green", 1: "red ", 2: "unused"},
        "flip_idx": [1, 0],
    }
    loaded = COCO(coco / "train/_annotations.coco.json")
    # With its only box left out, the first image would pass for a background.
    assert loaded.imgs[1]["file_name"] == "01.png"
    assert loaded.annToMask(loaded.anns[1]).sum() == pytest.approx(32 * 39, rel=0.05)

    audited(coco).export(back := tmp_path / "back", format="yolo")

    columns = ["path", "number", "label", "x", "y", "width", "height"]
    before, after = (
        r.objects().sort_values("box")[columns].round(1) for r in (result, audited(back))
    )
    assert after.to_numpy().tolist() == before[1:].to_numpy().tolist()
