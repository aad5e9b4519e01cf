"""Concurrent runs, reviews and promotions, on a disk and on S3, and old tasks that run again."""

import json
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Lock

import pytest

from lvad_ops.audits.records import Extraction, Plan
from lvad_ops.audits.review.decisions import Decisions, Target
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.stored import last_audit
from lvad_ops.defects.records import Selection, Training
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.training.select import select
from lvad_ops.defects.versions import Models
from lvad_ops.errors import InputError
from lvad_ops.retention.prune import prune
from lvad_ops.settings import RetentionSettings
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store
from lvad_ops.storage.walking import walk
from tests import pipelines as steps
from tests.pictures import blue, many, part, put, red
from tests.pipelines import ORIGIN, run_audit, run_training

pytestmark = pytest.mark.release


def at_once(function, items):
    """Call `function` on all items at once, and return each call's result or `InputError`."""
    start = Barrier(len(items))

    def call(item):
        start.wait()
        try:
            return function(item)
        except InputError as refusal:
            return refusal

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(call, items))


def candidate(store, small, seed):
    settings = RetrainSettings(**small, seed=seed, tolerance=1)
    return run_training(store, select(store, "set", ORIGIN, settings, None))


def test_two_runs_of_one_data_set_both_give_the_right_results(
    any_folder, tmp_path, tiny, monkeypatch
):
    source = put(tmp_path / "source", many("", red, 12) | {"odd.png": blue(0)})
    store, settings, both_planned = Store(any_folder), AuditSettings(**tiny), Barrier(2)
    alone = run_audit(Store(Folder.at(tmp_path / "alone")), source, settings)

    def extract_in_turn(*arguments):
        # Tracing a model patches torch for all threads, which real tasks never share.
        with one_model:
            return extract(*arguments)

    one_model, extract = Lock(), steps.extract
    monkeypatch.setattr(steps, "extract", extract_in_turn)

    def audit(run_id):
        origin = Origin(dag_id="dag", run_id=run_id)
        return run_audit(store, source, settings, "set", origin, lambda *_: both_planned.wait(60))

    runs = [*at_once(audit, ["one", "other"]), run_audit(store, source, settings)]

    assert [run.summary.embedded for run in runs] == [13, 13, 0]
    for run in runs:
        assert (run.column("score"), run.flagged) == (alone.column("score"), {"odd.png"})


def test_reviewers_at_once_lose_no_decision(any_folder):
    def review(reviewer):
        for n in range(5):
            target = Target(content_id=f"{reviewer}{n}", path="p")
            Decisions(Store(any_folder), "set").add("remove", [target], reviewer)

    at_once(review, "abcd")

    history = Decisions(Store(any_folder), "set").history()
    assert [decision.number for decision in history] == list(range(1, 21))
    assert len({decision.targets[0].content_id for decision in history}) == 20


def test_of_two_promotions_at_once_one_wins(any_folder, tmp_path, tiny, small):
    store = Store(any_folder)
    run_audit(store, put(tmp_path / "good", many("", part, 30)), AuditSettings(**tiny))
    candidates = [candidate(store, small, seed) for seed in range(2)]

    outcomes = at_once(lambda evaluation: promote(store, evaluation), candidates)

    (winner,) = (outcome for outcome in outcomes if not isinstance(outcome, InputError))
    assert [change.version for change in Models(store, "set").changes()] == [winner.version]
    assert len(Models(store, "set").versions()) == 2


def test_an_old_audit_that_is_run_again_does_not_become_the_newest(tmp_path, tiny, small):
    store, settings = Store(Folder.at(tmp_path / "store")), AuditSettings(**tiny)
    source = put(tmp_path / "source", many("", part, 30))
    old = run_audit(store, source, settings).step.run_location
    new = run_audit(store, put(source, {"more.png": part(30)}), settings)

    step = [steps.extract(store, store.latest(old, Plan), 0, Folder.at(source))]
    assert step == [store.latest(old, Extraction)]
    for run_step in (steps.fit, steps.score, steps.check, steps.report, steps.gate):
        step = run_step(store, step, settings)

    assert last_audit(store, "set").checks == new.step
    assert store.read("runs/set/latest/audit.parquet") == store.read(new.step.results)
    assert (
        select(store, "set", ORIGIN, RetrainSettings(**small), None).audit == new.verdict.location
    )
    assert run_audit(store, source, settings).summary.changes.added == 0


def test_an_old_retraining_that_is_run_again_does_not_replace_a_newer_model(tmp_path, tiny, small):
    store = Store(Folder.at(tmp_path / "store"))
    run_audit(store, put(tmp_path / "good", many("", part, 30)), AuditSettings(**tiny))
    promote(store, old := candidate(store, small, 0))
    promote(store, candidate(store, small, 1))

    source = Folder.at(store.latest(old.run_location, Selection).source)
    again = steps.evaluate(store, store.latest(old.run_location, Training), source, None)
    assert again.accepted
    for evaluation in (old, again):
        with pytest.raises(InputError, match="v2 is from a later run"):
            promote(store, evaluation)

    assert [change.version for change in Models(store, "set").changes()] == ["v1", "v2"]


def test_a_store_of_a_newer_format_is_refused_by_name_and_left_alone(any_folder):
    store = Store(any_folder)
    run = store.start_run("set", "audit", ORIGIN)
    any_folder.write("runs/.store.json", json.dumps({"format": 7}).encode())
    before = [file.path for file in walk(any_folder)]

    with pytest.raises(InputError, match="store format 7, and this lvad-ops reads up to 1"):
        store.start_run("set", "audit", ORIGIN)
    for write in (
        lambda: prune(store, RetentionSettings()),
        lambda: store.hold(run.location),
        lambda: Decisions(store, "set").add("keep", [Target(content_id="a", path="a")], "me"),
    ):
        with pytest.raises(InputError, match="store format 7"):
            write()

    assert [file.path for file in walk(any_folder)] == before
