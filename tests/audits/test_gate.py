"""What the gate must stop with default settings, and what it must let through."""

import shutil

import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from lvad_ops.audits.result import AuditResult
from lvad_ops.audits.review import decide as review
from lvad_ops.audits.review.accept import accept, undo
from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.steps.gate import gate
from lvad_ops.audits.stored import last_audit
from lvad_ops.errors import InputError
from lvad_ops.report.records import Report
from lvad_ops.settings import GateSettings
from tests.pictures import blue, encoded, green, many, noisy, put, red, scene
from tests.pipelines import accepted


def batch(prefix, kind, count, first):
    return many(prefix, lambda seed: kind(first + seed), count)


def spoil(source, count, how):
    for path in sorted(source.glob("*.png"))[:count]:
        path.unlink() if how == "delete" else path.write_bytes(path.read_bytes()[:200])


def clean_names(store, result):
    paths = pq.read_table(store.folder.locate(result.step.clean))["path"].to_pylist()
    return {path.rpartition("/source/")[2] for path in paths}


@pytest.mark.parametrize(("how", "count"), [("delete", 54), ("truncate", 42), ("truncate", 24)])
@pytest.mark.release
def test_a_remnant_fails_and_is_not_trained_on_until_it_is_accepted(
    audit, store, source, choose, how, count
):
    whole = audit(put(source, many("", red, 60)))
    spoil(source, count, how)

    refused = audit(source)

    assert f"{count} of 60 accepted images are gone" in " ".join(refused.verdict.breaches)
    assert "lvad-ops accept --name set" in refused.page
    assert choose().audit == whole.verdict.location
    assert accepted(refused.stored).accepted
    assert audit(source).verdict.accepted


@pytest.mark.parametrize("audits_between", [0, 1])
@pytest.mark.release
def test_the_acceptance_of_a_loss_can_be_undone(audit, store, source, choose, audits_between):
    whole = audit(put(source, many("", red, 30)))
    spoil(source, 20, "delete")
    accept(audit(source).stored, "ana")
    for _ in range(audits_between):
        audit(source)

    undo(store, "set", "ana")

    assert choose().audit == whole.verdict.location
    assert not AuditResult(last_audit(store, "set")).accepted
    assert not audit(source).verdict.accepted
    assert audit(source, max_lost_share=1).verdict.accepted


def test_small_losses_add_up(audit, source):
    audit(put(source, many("", red, 50)))

    passed = [spoil(source, 6, "delete") or audit(source).verdict.accepted for _ in range(3)]

    assert passed == [True, True, False]


def test_a_class_that_is_gone_is_not_hidden_by_the_growth_of_another(audit, source):
    audit(put(source, many("a/", red, 30) | many("b/", blue, 10)))
    shutil.rmtree(source / "b")

    (breach,) = audit(put(source, batch("a/new", red, 40, 100))).verdict.breaches

    assert "Most of the accepted images of b are gone" in breach
    assert audit(source, max_lost_share=1).verdict.accepted


def test_flagged_copies_do_not_dilute_a_loss(audit, source):
    burst = {f"stuck/{n}.png": scene(0).resize((64 + n, 64 + n)) for n in range(35)}
    audit(put(source, {f"stuck/{n}-real.png": scene(1 + n) for n in range(20)} | burst))
    for path in sorted(source.rglob("*-real.png"))[:9]:
        path.unlink()

    assert audit(source).summary.loss.large


def test_a_replaced_folder_cannot_dwindle_away(audit, source):
    passed = []
    for night, size in enumerate([100, 36, 13]):
        shutil.rmtree(source, ignore_errors=True)
        passed.append(audit(put(source, batch("", red, size, 1000 * night))).verdict.accepted)

    assert passed == [True, True, False]


def test_accepting_unreadable_files_waives_those_files_alone(audit, source):
    def day(number):
        cut = {f"cut{n}.png": encoded(red(100 * number + n))[:200] for n in range(20)}
        return audit(put(source, many("", red, 10) | cut))

    accept(day(1).stored, "ana")

    assert day(1).verdict.accepted
    assert "Most of the source is unreadable" in day(2).verdict.breaches[0]


def test_a_first_audit_of_mostly_missing_files_fails_with_a_small_report(audit, store, source):
    listed = ["path", *many("", red, 10), *(f"lost/{n}.png" for n in range(5000))]
    put(source, many("", red, 10) | {"list.csv": "\n".join(listed).encode()})

    refused = audit(source / "list.csv")

    assert "Most of the source is unreadable: 5,000 of 5,010" in refused.verdict.breaches[0]
    assert "first 200 of 5,000" in refused.page
    assert len(refused.page) < 150_000
    accept(refused.stored, "ana")
    assert all(audit(source / "list.csv").verdict.accepted for _ in range(2))


def test_a_limit_on_unreadable_files_replaces_the_default_rule(audit, source):
    put(source, many("", red, 10) | {f"{n}.jpg": bytes(n) for n in range(20)})

    assert audit(source, max_unreadable_share=0.9).verdict.accepted


def test_replacing_a_folder_or_naming_another_each_day_is_no_loss(audit, source, tmp_path):
    audit(put(source, many("", red, 60)))
    shutil.rmtree(source)
    assert audit(put(source, batch("", red, 35, 100))).verdict.accepted

    other = audit(put(tmp_path / "sunday", batch("", red, 9, 200)))

    assert other.verdict.accepted
    assert f"The source has changed: the last accepted audit read {source}." in other.page


def test_a_folder_that_is_replaced_by_a_handful_fails(audit, source):
    audit(put(source, many("", red, 60)))
    shutil.rmtree(source)

    assert "no new ones replace" in audit(put(source, batch("", red, 9, 100))).verdict.breaches[0]


def test_deleting_flagged_and_removed_files_is_no_loss(audit, store, source):
    files = many("", red, 30) | many("copy", red, 30) | many("odd", blue, 6)
    first = audit(put(source, files))
    removed = list(many("", red, 30))[:12] + list(many("copy", red, 30))[:12]
    review.decide(first.stored, "remove", review.Choice(removed), "ana")

    for path in first.flagged | set(removed):
        (source / path).unlink()

    assert audit(source).summary.loss.missing == 0


def test_another_folder_under_the_same_name_is_said_to_be_that(audit, source, tmp_path):
    audit(put(source, many("", red, 30)))

    (breach,) = audit(put(tmp_path / "other", many("", blue, 30))).verdict.breaches

    assert f"The source has changed: the last accepted audit read {source}." in breach


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("change", ["image_size", "cache"])
@pytest.mark.release
def test_a_refused_batch_stays_refused_with_other_features(audit, store, source, replaced, change):
    audit(put(source, many("", red, 30)))
    if replaced:
        shutil.rmtree(source)
    assert not audit(put(source, many("new", blue, 30))).verdict.accepted
    if change == "cache":
        shutil.rmtree(store.folder.full("cache"))

    for _ in range(2):
        again = audit(source, image_size=48 if change == "image_size" else 32)
        assert "lvad-ops accept" in again.verdict.drift
        assert not any(name.startswith("new") for name in clean_names(store, again))


def test_drift_that_cannot_be_tested_is_no_pass(audit, store, source):
    audit(put(source, many("", red, 30)))
    shutil.rmtree(source)

    untested = audit(put(source, many("", blue, 30)), image_size=48)

    assert "Drift could not be tested: 30 images" in untested.verdict.breaches[0]
    assert untested.summary.clean == 0
    assert accepted(untested.stored).summary.clean == 30


@pytest.mark.parametrize("folder", ["a/", "new class/"])
@pytest.mark.release
def test_small_batches_add_up_and_none_of_them_gets_through(audit, store, source, folder):
    audit(put(source, many("a/", red, 40)))
    passed, flagged = [], set()

    for night in range(4):
        result = audit(put(source, batch(f"{folder}{night}-", blue, 6, 10 * night)))
        passed.append(result.verdict.accepted)
        assert flagged <= result.flagged
        flagged = result.flagged

    assert passed == [True] + [False] * 3
    assert clean_names(store, result) == set(many("a/", red, 40))
    review.decide(result.stored, "remove", review.Choice(drifted=True), "ana")
    after = audit(source)
    assert (after.verdict.accepted, after.summary.images) == (True, 40)


@pytest.mark.parametrize("size", [2, 9])
def test_a_small_batch_that_is_all_there_is_fails(audit, source, tmp_path, size):
    audit(put(source, many("", red, 60)))

    assert audit(put(tmp_path / "tuesday", many("", blue, size))).summary.drift.large


def test_slight_drift_in_a_replaced_folder_does_not_move_the_baseline(audit, source):
    audit(put(source, many("", red, 60)))
    shutil.rmtree(source)
    slight = audit(put(source, batch("", red, 42, 100) | many("odd", blue, 18)), max_drift=0.5)
    shutil.rmtree(source)

    after = audit(put(source, batch("", red, 60, 200)))

    assert (slight.verdict.accepted, slight.summary.drift.creeping) == (True, True)
    assert after.summary.drift.since == slight.summary.drift.since


@pytest.mark.parametrize("accident", ["swapped", "merged"])
def test_known_images_in_the_wrong_folders_are_drift(audit, source, accident):
    first = many("a/", red, 30) | many("b/b", blue, 30)
    audit(put(source, first))
    shutil.rmtree(source)
    put(source, many("a/b", blue, 30) | many("b/" if accident == "swapped" else "a/", red, 30))

    assert "restore any files that were moved" in audit(source).verdict.drift
    shutil.rmtree(source)
    assert audit(put(source, first)).summary.clean == 60


def test_moving_mislabelled_images_to_their_class_is_no_drift(audit, source):
    audit(put(source, many("a/", red, 60) | many("b/", blue, 30) | batch("a/x", blue, 12, 100)))
    for path in source.glob("a/x*"):
        path.rename(source / "b" / path.name)

    mended = audit(source)

    assert (mended.verdict.accepted, mended.summary.clean) == (True, 102)


def test_a_finding_outlasts_the_arrival_of_its_kind_even_where_drift_is_allowed(audit, source):
    audit(put(source, many("", red, 30) | many("odd", blue, 3)), max_drift=1)

    later = audit(put(source, batch("more", blue, 30, 100)), max_drift=1)

    assert later.having("outlier") >= set(many("odd", blue, 3))
    assert "This was found in the audit of 20" in later.rows["odd000.png"]["explanation"]
    assert audit(source, max_drift=1).column("explanation") == later.column("explanation")
    assert not audit(source, max_drift=1, threshold=1000).having("outlier")


def test_a_finding_lapses_once_the_images_that_it_was_compared_with_are_gone(audit, source):
    assert audit(put(source, many("", red, 40) | many("b", blue, 9))).summary.flagged == 9
    spoil(source, 40, "delete")

    assert not audit(source).flagged


@pytest.mark.release
def test_a_finding_lapses_when_those_images_go_a_few_at_a_time(audit, source):
    assert audit(put(source, many("", red, 40) | many("b", blue, 9))).summary.flagged == 9

    for count in (16, 10, 6, 3, 2, 1, 1, 1):
        spoil(source, count, "delete")
        last = audit(source, max_lost_share=1)

    assert (last.summary.images, last.flagged) == (9, set())


def test_a_limit_that_unjudged_classes_might_exceed_is_an_error(audit, source):
    put(source, many("a/", red, 40) | many("b/", blue, 4))

    assert audit(source, max_issue_shares={"outlier": 0.1}).verdict.accepted
    with pytest.raises(InputError, match="smaller classes hold 4 images"):
        audit(source, max_issue_shares={"outlier": 0.05})


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"max_issue_shares": {"leak": 0}}, "no two splits"),
        ({"max_issue_shares": {"label": 0}}, "no two classes"),
        ({"max_issue_shares": {"blurry": 0}}, "fewer than 8"),
        ({"max_flagged_share": 0.5}, "no class has 8"),
    ],
)
def test_a_limit_that_cannot_be_checked_is_an_error(audit, source, choose, limits, cause):
    with pytest.raises(InputError, match=f"cannot be checked, because .*{cause}"):
        audit(put(source, many("", red, 5)), **limits)
    with pytest.raises(InputError, match="No audit of set has passed"):
        choose()


def test_a_limit_on_an_ignored_issue_is_refused_at_once():
    with pytest.raises(ValidationError, match="leak is ignored"):
        AuditSettings(ignore=["leak"], max_issue_shares={"leak": 0})


class TestAccepting:
    @pytest.fixture
    def refused(self, audit, source):
        audit(put(source, many("a/", red, 65) | many("b/", green, 30)))
        good = batch("b/new", green, 20, 100)
        return audit(put(source, many("a/new", blue, 12) | good | {"a/new-copy.png": blue(0)}))

    def test_the_batch_is_clean_at_once_and_stays_so(self, audit, store, source, refused, tmp_path):
        assert refused.summary.clean == 95

        done = accepted(refused.stored)

        summary = done.summary
        assert (done.accepted, summary.clean, summary.flagged) == (True, 127, 1)
        assert summary.drifted_issues == {"duplicate": 1}
        assert pq.read_table(done.to_dict()["clean_manifest"]).num_rows == 127
        assert done.accept().to_dict() == done.to_dict()
        later = audit(put(source, batch("a/later", blue, 12, 100)))
        assert (later.verdict.accepted, later.summary.clean) == (True, 139)

    @pytest.mark.parametrize("audits_between", [0, 1])
    def test_it_can_be_undone(self, audit, store, source, refused, choose, audits_between):
        accept(refused.stored, "ana")
        for _ in range(audits_between):
            assert audit(source).verdict.accepted

        undo(store, "set", "ana")

        assert last_audit(store, "set").checks.summary.clean in (95, 115)
        assert sum(choose(label="a").roles.values()) == 65
        again = audit(source)
        assert not again.verdict.accepted
        assert not any(name.startswith("a/new") for name in clean_names(store, again))
        assert accepted(again.stored).summary.clean == 127

    def test_an_undo_also_stops_what_got_in_because_of_the_batch(
        self, audit, store, source, refused, choose
    ):
        accept(refused.stored, "ana")
        between = audit(put(source, batch("a/later", blue, 12, 100)))
        audit(source)

        undo(store, "set", "ana")

        assert sum(choose(label="a").roles.values()) == 65
        cleared = gate(store, store.step(between.verdict.report, Report), GateSettings())
        assert "relied on decision 1, which has been undone" in cleared.breaches[0]
        review.decide(audit(source).stored, "remove", review.Choice(drifted=True), "ana")
        assert audit(source).summary.clean == 115

    def test_an_undo_holds_even_if_it_was_interrupted(self, store, refused, choose):
        verdict = accept(refused.stored, "ana")

        Decisions(store, "set").undo("ana")

        assert sum(choose(label="a").roles.values()) == 65
        assert not gate(store, store.step(verdict.report, Report), GateSettings()).accepted

    def test_keeping_the_batch_can_be_undone_too(self, audit, store, source, refused):
        review.decide(refused.stored, "keep", review.Choice(drifted=True), "ana")
        assert audit(source).verdict.accepted

        undo(store, "set", "ana")

        assert not AuditResult(last_audit(store, "set")).accepted
        assert audit(source).summary.drift.large

    def test_removing_the_batch_spares_other_classes_and_rules_out_accepting(
        self, audit, store, source, refused
    ):
        made = review.decide(refused.stored, "remove", review.Choice(drifted=True), "ana")

        assert {t.path for t in made.targets} == {*many("a/new", blue, 12), "a/new-copy.png"}
        with pytest.raises(InputError, match="has been removed"):
            accept(refused.stored, "ana")
        assert audit(source).summary.clean == 115

    def test_only_the_last_audit_can_be_accepted(self, audit, store, source, refused):
        audit(source)

        with pytest.raises(InputError, match="audited again since"):
            accept(refused.stored, "ana")


def test_an_accepted_majority_does_not_turn_the_earlier_images_into_outliers(audit, store, source):
    audit(put(source, many("", red, 20)))
    accept(audit(put(source, many("new", blue, 90))).stored, "ana")

    assert audit(source).summary.clean == 110


def test_a_stray_image_in_an_accepted_new_class_stays_flagged(audit, store, source):
    audit(put(source, many("a/", red, 30)))
    refused = audit(put(source, many("b/", blue, 30) | {"b/x.png": noisy((220, 220, 30), 99)}))

    assert accepted(refused.stored).summary.drifted_issues == {"outlier": 1}


def test_a_stray_image_that_was_never_judged_is_flagged_once_its_class_fills(audit, source):
    stray = {"b/x.png": noisy((20, 160, 120), 0)}
    audit(put(source, many("a/", red, 40)))
    assert audit(put(source, many("b/", blue, 4) | stray)).verdict.accepted

    accept(audit(put(source, batch("b/new", blue, 30, 100))).stored, "ana")

    assert audit(source).having("outlier") == set(stray)
