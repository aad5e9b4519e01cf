"""A user's own checks, and the settings of the built-in ones."""

from pathlib import Path

import pandas as pd
import pytest
from PIL import ImageEnhance

import lvad_ops
from lvad_ops import AuditSettings, InputError, LvadOpsError
from lvad_ops.report.gallery import Gallery
from tests.api.own_checks import Blue, Broken, Long, TooSmall
from tests.pictures import blue, many, put, red, scene

MODULE = "tests.api.own_checks"


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny):
    """Audits one folder. The runs share a cache, and those of one name a history."""
    small = {"small.png": red(50).resize((30, 30)), "smaller.png": blue(0).resize((20, 20))}
    source = put(tmp_path_factory.mktemp("source"), many("", red, 12) | small)
    home = tmp_path_factory.mktemp("home")
    return lambda name, **settings: lvad_ops.audit(
        source, name=name, settings=tiny | settings, home=home
    )


@pytest.fixture(scope="module")
def limited(run):
    return run("limited", checks=[TooSmall, Blue], max_issue_shares={"too_small": 0.1})


def having(result, issue):
    return list(result.findings().query("issue == @issue").path)


def test_its_issues_are_in_the_results_and_fail_the_gate(limited):
    row = limited.to_pandas().set_index("path").loc["smaller.png"]
    assert {"too_small", "blue"} <= set(row.issues)
    assert "Its side is <20> px." in row.explanation
    assert row.suggested_label == "blue"
    assert having(limited, "too_small") == ["smaller.png", "small.png"]
    assert limited.to_dict()["issues"]["too_small"] == 2
    assert limited.breaches[0].startswith("2 of 14 readable images have the issue too_small")


def test_its_issues_are_in_the_report_and_the_gallery(limited):
    page = Path(limited.report).read_text()
    assert "Too &lt;small&gt;" in page
    assert "<20>" not in page
    gallery = Gallery(limited._store, limited._report)
    tiles = gallery.tiles(gallery.span("too_small"))
    assert [tile["path"] for tile in tiles] == ["smaller.png", "small.png"]


def test_the_order_of_checks_changes_no_finding(run, limited):
    swapped = run("swapped", checks=[f"{MODULE}.Blue", f"{MODULE}:TooSmall"])
    pd.testing.assert_frame_equal(swapped.findings(), limited.findings())


def test_its_findings_can_be_reviewed(run):
    first = run("reviewed", checks=[TooSmall])
    first.decide("keep", "small.png")
    first.decide("remove", issue="too_small")
    second = run("reviewed", checks=[TooSmall], max_issue_shares={"too_small": 0})
    assert (second.accepted, second.summary.removed, second.summary.images) == (True, 1, 13)


def test_it_takes_settings_and_can_be_ignored(run):
    result = run("set", checks=[TooSmall(min_side=25), Blue], ignore=["blue"])
    assert (having(result, "too_small"), having(result, "blue")) == (["smaller.png"], [])
    with pytest.raises(InputError, match="No check raises the issue 'too_smal'"):
        run("set", checks=[TooSmall], max_issue_shares={"too_smal": 0})


def test_only_checks_that_need_no_pixels_run_on_embeddings(clusters):
    X, labels = clusters
    X[7] *= 100
    result = lvad_ops.audit_embeddings(X, labels, settings={"checks": [Long, TooSmall]})
    assert having(result, "long") == ["7"]
    assert result.to_pandas().suggested_label[7] == 1
    assert result.summary.unchecked["too_small"] == "embeddings have no pixels"


def test_a_built_in_check_takes_settings(source, tiny):
    put(source, many("", scene, 20) | {"dim.png": ImageEnhance.Brightness(scene(50)).enhance(0.6)})
    for share, expected in [(0.8, ["dim.png"]), (0.4, [])]:
        settings = AuditSettings(**tiny, checks={"quality": {"dark": share}})
        assert having(lvad_ops.audit(source, settings=settings), "dark") == expected


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ({"quality": {"dark": 2}}, "quality.dark is invalid"),
        ({"quality": {"drak": 0.5}}, "quality.drak is invalid"),
        ([TooSmall(min_side=1), TooSmall(min_side=2)], "more than once"),
    ],
)
def test_settings_that_cannot_work_are_refused_at_once(checks, message):
    with pytest.raises(ValueError, match=message):
        AuditSettings(checks=checks)


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ("qualty", "built-in checks: labels"),
        (f"{MODULE}.Missing", "cannot be imported"),
        ("pathlib.Path", "must be a subclass"),
        (f"{MODULE}.Untitled", "dict"),
        (f"{MODULE}.Unfinished", "must define the method `find`"),
        (f"{MODULE}.Taken", "cannot call an issue 'outlier'"),
        ({f"{MODULE}.TooSmall": {"min_side": "wide"}}, "TooSmall.min_side is invalid"),
    ],
)
def test_a_check_that_cannot_be_loaded_stops_the_audit_before_it_starts(
    source, default_home, checks, message
):
    with pytest.raises(InputError, match=message):
        lvad_ops.audit(source, settings={"checks": checks})
    assert not (default_home / "store/runs").exists()


def test_a_check_that_no_path_reaches_is_explained(source, monkeypatch):
    class Local(TooSmall):
        pass

    (source / "half_written.py").write_text("class Mine(")
    monkeypatch.syspath_prepend(source)
    for check, message in [(Local, "top level"), ("half_written.Mine", "SyntaxError")]:
        with pytest.raises(InputError, match=message):
            lvad_ops.audit(source, settings={"checks": [check]})


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("raises", "failed with ZeroDivisionError"),
        ("returns nothing", "must yield its findings"),
        ("yields a path", "must yield a Finding"),
        ("another issue", "one of its issues"),
        ("another path", "not an image's path"),
        ("the image for its path", "`path`"),
        ("no reason", "`reason`"),
        ("no strength", "`strength`"),
        ("reads pixels", "needs_pixels"),
    ],
)
def test_a_broken_check_fails_the_audit_with_its_name(clusters, mistake, message):
    with pytest.raises(LvadOpsError, match=message) as failure:
        lvad_ops.audit_embeddings(clusters[0][:10], settings={"checks": [Broken(mistake=mistake)]})
    assert f"{MODULE}.Broken" in str(failure.value)
