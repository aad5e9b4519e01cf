"""`audit`, `last_audit` and their result, as a user calls them."""

import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lvad_ops
from lvad_ops import InputError
from tests.pictures import blue, many, put, red


def test_an_audit_and_its_result_never_import_airflow(photos, tiny):
    script = """
import json, sys
import lvad_ops
result = lvad_ops.audit(sys.argv[1], settings=json.loads(sys.argv[2]))
result.to_pandas(), result.embeddings(), result.similar(0), repr(result), result._repr_html_()
assert lvad_ops.last_audit().summary.images == 43
assert not [name for name in sys.modules if name.startswith("airflow")]
"""
    command = [sys.executable, "-c", script, photos, json.dumps(tiny, default=str)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_the_table_has_every_file_worst_first(audited):
    table = audited.to_pandas()
    issues = table.set_index("path").issues
    assert table.status.value_counts().to_dict() == {"ok": 43, "unreadable": 1, "skipped": 1}
    assert table.flagged.is_monotonic_decreasing
    assert table.query("flagged").score.is_monotonic_decreasing
    assert "outlier" in issues["red/odd.png"]
    assert "label" in issues["red/misfiled.png"]
    assert "duplicate" in issues["red/copy-of-000.png"]
    assert set(audited.findings().path) == set(table.query("flagged").path)
    assert json.loads(json.dumps(audited.to_dict()))["flagged"] == table.flagged.sum()


def test_embeddings_follow_the_readable_rows(audited):
    paths = audited.to_pandas().query("status == 'ok'").path
    vectors = dict(zip(paths, audited.embeddings(), strict=True))
    assert np.array_equal(vectors["red/000.png"], vectors["red/copy-of-000.png"])
    distance = {p: np.linalg.norm(v - vectors["red/misfiled.png"]) for p, v in vectors.items()}
    assert all(path.startswith("green/") for path in sorted(distance, key=distance.get)[1:21])


def test_similar_leaves_out_an_image_of_the_data_set_and_indexes_the_table(audited, photos):
    nearest = audited.similar("red/000.png", k=3)
    assert nearest.path.iloc[0] == "red/copy-of-000.png"
    assert nearest.similarity.is_monotonic_decreasing
    assert list(audited.to_pandas().path[nearest.index]) == list(nearest.path)
    assert list(audited.similar(photos / "red/000.png", k=3).path) == list(nearest.path)
    assert len(audited.similar(0, k=1000)) == 42


def test_similar_takes_any_other_image(audited, photos, tmp_path):
    file = shutil.copy(photos / "green/004.png", tmp_path)
    for image in (file, np.asarray(Image.open(file))):
        best = audited.similar(image, k=1).iloc[0]
        assert (best.path, best.similarity) == ("green/004.png", pytest.approx(1, abs=1e-3))


def test_similar_explains_what_it_cannot_use(audited, tmp_path):
    unreadable = int(audited.to_pandas().query("status == 'unreadable'").index[0])
    for image, message in [
        ("red/nowhere.png", "neither an image of the audit nor a file"),
        (tmp_path, "neither an image of the audit nor a file"),
        (b"text", "cannot be read"),
        (1000, "no row 1000"),
        (unreadable, "red/cut.png has no embedding"),
        ("red/cut.png", "red/cut.png has no embedding"),
    ]:
        with pytest.raises(InputError, match=message):
            audited.similar(image)
    with pytest.raises(InputError, match="at least 1"):
        audited.similar(0, k=0)


def test_a_decision_warns_of_what_else_it_does(photos, tiny, caplog):
    result = lvad_ops.audit(photos, settings=tiny)

    result.decide("keep", issue="label")
    result.decide("relabel", ["red/001.png", "red/002.png"], label="gren")

    assert "also drops their other findings: outlier" in caplog.text
    assert "gren is a new class" in caplog.text
    with pytest.raises(InputError, match="list of paths is empty"):
        result.decide("remove", [], issue="outlier")


def test_decisions_reach_the_export_at_once_and_the_next_audit(photos, tiny, tmp_path):
    result = lvad_ops.audit(photos, settings=tiny)
    result.decide("keep", photos / "red/odd.png")
    result.decide("relabel", "red/misfiled.png", label="green")
    result.decide("remove", issue="duplicate")
    for action, message in [("delete", "keep, remove or relabel"), ("relabel", "label")]:
        with pytest.raises(InputError, match=message):
            result.decide(action, "red/001.png")

    exported = result.export(tmp_path / "out")
    clean = pd.read_parquet(tmp_path / "out/clean.parquet").set_index("path").label
    assert exported["clean"] == len(clean)
    assert clean[str(photos / "red/odd.png")] == "red"
    assert clean[str(photos / "red/misfiled.png")] == "green"
    with pytest.raises(InputError, match="overwrite=True"):
        result.export(tmp_path / "out")
    assert result.export(tmp_path / "out", overwrite=True) == exported

    again = lvad_ops.audit(photos, settings=tiny)
    assert (again.summary.embedded, again.summary.removed) == (0, 1)
    assert set(again.to_pandas().decision.dropna()) == {"keep", "relabel", "remove"}


def test_the_latest_clean_manifest_is_that_of_the_last_audit_to_pass(source, tiny, default_home):
    latest = default_home / "store/runs/set/latest"

    def rows():
        return [len(pd.read_parquet(latest / f"{name}.parquet")) for name in ("audit", "clean")]

    put(source, many("", red, 20) | {"again.png": red(0)})
    refused = lvad_ops.audit(source, name="set", settings={**tiny, "max_flagged_share": 0})
    assert not refused.accepted
    assert (latest / "audit.html").exists()
    assert not (latest / "clean.parquet").exists()

    passed = lvad_ops.audit(source, name="set", settings=tiny)
    assert rows() == [21, passed.summary.clean]
    assert "runs/set/latest/clean.parquet" in repr(passed)
    with pytest.raises(InputError, match="nothing to accept"):
        passed.accept()

    drifted = lvad_ops.audit(put(source, many("blue", blue, 15)), name="set", settings=tiny)
    assert not drifted.accepted
    assert rows() == [36, passed.summary.clean]
    assert "clean.parquet" not in repr(drifted)
    assert drifted.breaches[0] in repr(drifted)

    accepted = drifted.accept()
    assert accepted.accepted
    assert accepted.summary.clean > passed.summary.clean
    assert rows() == [36, accepted.summary.clean]
    assert lvad_ops.last_audit().to_dict() == accepted.to_dict()


def test_a_failed_call_saves_no_settings_and_hides_no_result(source, tiny, default_home):
    def saved():
        return {file.name: file.read_bytes() for file in default_home.glob("**/dags/*.json")}

    first = lvad_ops.audit(put(source, many("", red, 10)), name="set", settings=tiny)
    before = saved()
    assert list(before) == ["audit_set.json"]
    for folder, name, changes in [
        (source / "mistyped", "set", {}),
        (source / "mistyped", "other", {}),
        (source, "set", {"checks": ["no_such_module.Check"]}),
    ]:
        with pytest.raises(InputError):
            lvad_ops.audit(folder, name=name, settings=tiny | changes)
    assert lvad_ops.last_audit().to_dict() == first.to_dict()
    with pytest.raises(InputError, match="cannot be checked"):
        lvad_ops.audit(source, name="set", settings={**tiny, "max_issue_shares": {"leak": 0}})
    assert saved() == before


def test_last_audit_opens_a_store_and_creates_nothing(audited, default_home):
    store = audited.report.partition("/runs/")[0]
    assert lvad_ops.last_audit("photos", store=store).to_pandas().equals(audited.to_pandas())
    with pytest.raises(InputError, match="one of: photos"):
        lvad_ops.last_audit("fotos", store=store)
    with pytest.raises(InputError, match="no audit"):
        lvad_ops.last_audit()
    assert not default_home.exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"name": "../up"}, "cannot be a name"), ({"home": "memory://home"}, "local folder")],
)
def test_bad_arguments_are_refused_before_any_work(photos, default_home, arguments, message):
    with pytest.raises(InputError, match=message):
        lvad_ops.audit(photos, **arguments)
    assert not default_home.exists()


def test_the_notebook_summary_shows_hostile_names_as_text(tmp_path, tiny):
    hostile = "\"'><img src=x onerror=alert(1)><script>"
    source = put(tmp_path / hostile, many(f"{hostile}/{hostile}", red, 14))
    tags, text = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed(lvad_ops.audit(source, settings=tiny)._repr_html_())

    images = [attributes for tag, attributes in tags if tag == "img"]
    assert {tag for tag, _ in tags} <= {"div", "p", "b", "span", "img"}
    assert {name for _, attributes in tags for name in attributes} <= {"style", "src", "alt"}
    assert [image["src"][:15] for image in images] == ["data:image/jpeg"] * 12
    assert f"{hostile}/{hostile}" in "".join(text)
