import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

from lvad_ops.audits.exports.export import export
from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import Fit, Plan, Scores
from lvad_ops.audits.review import decide as review
from lvad_ops.audits.review import decisions
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.versions import Models
from lvad_ops.errors import InputError, Unavailable
from lvad_ops.operators import PruneStoreOperator
from lvad_ops.report.gallery import Gallery
from lvad_ops.report.records import Report
from lvad_ops.retention import caches
from lvad_ops.retention.prune import daily_settings, prune, prune_daily
from lvad_ops.settings import RetentionSettings
from lvad_ops.storage.checkpoints import StoredCheckpoints
from lvad_ops.storage.folder import Folder
from tests import pipelines as steps
from tests.airflow.harness import BIN
from tests.airflow.harness import run as command
from tests.pictures import blue, broken_part, many, part, put, red

pytestmark = pytest.mark.slow

ONE_WHOLE = RetentionSettings(keep_whole_runs=1)
DELETING = RetentionSettings(keep_whole_runs=1, delete_runs_after_days=5)


def files(store, pattern="**/*"):
    return {path for path in Path(store.folder.root).glob(pattern) if path.is_file()}


def age_files(store, days):
    for path in files(store):
        os.utime(path, (0, path.stat().st_mtime - days * 86_400))


def prune_fully(store, settings):
    """Prune twice, because cache parts are first retired and only deleted days later."""
    for _ in range(2):
        age_files(store, 10)
        prune(store, settings)


def cached(store):
    return [pq.read_metadata(p).num_rows for p in files(store, "cache/features/*/*.parquet")]


def thumbnails(store, run):
    gallery = Gallery(store, store.latest(run.step.run_location, Report))
    features = FeatureCache(store, store.step(run.step.fit, Fit).cache_key)
    return features.column("thumbnail", gallery.tiles(gallery.span("all")))


@pytest.mark.release
def test_nightly_runs_on_changing_files_keep_the_cache_small_and_whole(
    audit, store, source, monkeypatch
):
    monkeypatch.setattr(caches, "MIN_PARTS_TO_MERGE", 3)
    runs = [audit(put(source, many("", red, 10)))]
    for night in range(11):
        age_files(store, 4)
        (source / f"{night:03}.png").unlink()
        runs.append(audit(put(source, {f"{night + 10:03}.png": red(night + 10)})))
        prune(store, ONE_WHOLE)

        assert runs[-1].summary.embedded == 1
        assert len(set(thumbnails(store, runs[-1]) + thumbnails(store, runs[-2]))) == 11
        assert len(cached(store)) <= 9

    assert len(files(store, "cache/lvad/*")) == len(files(store, "**/gallery/0.parquet")) == 2
    assert runs[-1].column("score") == audit(source, store=source.parent / "fresh").column("score")


def test_an_image_that_was_embedded_twice_is_kept_where_each_data_set_looks(
    audit, store, source, tiny, monkeypatch
):
    monkeypatch.setattr(FeatureCache, "images_per_part", 4)
    monkeypatch.setattr("lvad_ops.scans.cached.LEAST_PARTS_SEARCHED", 1)
    monkeypatch.setattr("lvad_ops.scans.cached.PARTS_SEARCHED_PER_PART", 0)
    other = put(source.parent / "other", many("a", red, 4) | many("b", blue, 4))
    steps.run_audit(store, other, AuditSettings(**tiny), name="other")
    assert audit(put(source, many("", red, 4))).summary.embedded == 4

    prune_fully(store, ONE_WHOLE)

    assert audit(source).summary.embedded == 0


def test_a_shard_that_is_writing_does_not_stop_the_pruning(audit, store, source, caplog):
    def prune_beside_a_draft(store, plan):
        store.folder.write(f"{plan.identities}.{'0' * 32}.tmp", b"")
        prune(store, ONE_WHOLE)

    audit(put(source, many("", red, 3)), meanwhile=prune_beside_a_draft)

    assert "not pruned" not in caplog.text


def test_by_default_an_old_run_keeps_all_that_its_tasks_pointed_to(audit, store, source, tmp_path):
    old = audit(put(source, many("", red, 10) | {"odd.png": blue(0)}))
    audit(source)

    prune_fully(store, ONE_WHOLE)

    report = store.latest(old.step.run_location, Report)
    kept = [report.page, old.step.results, old.step.findings, old.step.clean, old.step.changes]
    assert all(map(store.folder.exists, kept))
    assert not Gallery(store, report).exists()
    assert export(old.stored, Folder.at(tmp_path / "export"))["findings"] > 0


def test_what_was_pruned_can_be_rebuilt_and_says_how(audit, store, source, tiny):
    old, settings = audit(put(source, many("", red, 10))), AuditSettings(**tiny)
    before = thumbnails(store, old)
    audit(source)
    prune_fully(store, ONE_WHOLE)

    with pytest.raises(InputError, match="clear its task"):
        steps.report(store, old.step, settings)
    step = [steps.extract(store, steps.plan(store, old.scan, settings), 0, Folder.at(source))]
    for run_step in (steps.fit, steps.score, steps.check, steps.report):
        step = run_step(store, step, settings)
    assert thumbnails(store, old) == before


def test_deleting_old_runs_spares_models_decisions_summaries_and_the_baseline(
    audit, store, source, tmp_path, candidate, choose, inspection
):
    unneeded = audit(put(source, many("", part, 29)))
    trained_on = audit(put(source, {"029.png": part(29)}))
    promote(store, candidate(tolerance=1))
    never_live = candidate(seed=1, tolerance=1)
    promote(store, candidate(seed=2, tolerance=1))
    accepted = audit(source)
    review.decide(accepted.stored, "remove", review.Choice(["000.png"]), "me")
    put(source, many("new", blue, 20))
    assert not any(audit(source).verdict.accepted for _ in range(2))
    models = Models(store, "set")
    records = (
        files(store, "models/**/*") | files(store, "datasets/**/*") | files(store, "**/*.json")
    )
    # This file describes a model, and is deleted with it.
    records -= files(store, f"{never_live.run_location}/**/appearance.json")
    assert models.held_out()

    prune_fully(store, DELETING)

    assert records <= files(store)
    assert {p.name for p in files(store, f"{unneeded.step.run_location}/**/*")} == {
        "run.json",
        "manifest.json",
    }
    assert store.folder.exists(trained_on.step.results)
    assert len(thumbnails(store, accepted)) == 30
    assert choose(seed=3).audit == accepted.verdict.location
    later = audit(source).summary
    assert (later.drift.large, later.removed, later.embedded) == (True, 1, 0)
    with pytest.raises(InputError, match="never live"):
        models.roll_back("me", never_live.version)
    assert models.roll_back("me").version == "v1"
    assert inspection(put(tmp_path / "incoming", many("", broken_part, 1))).summary.images == 1


def test_a_held_run_keeps_what_it_builds_on(audit, store, source, tiny):
    runs = [audit(put(source, many("", red, 10 + n))) for n in range(4)]
    age_files(store, 10)

    store.hold(runs[1].step.run_location)
    prune(store, DELETING)

    scores = store.latest(runs[1].step.run_location, Scores)
    assert steps.check(store, scores, AuditSettings(**tiny)).summary == runs[1].summary
    assert not store.folder.exists(runs[2].step.results)


def test_a_run_survives_the_retiring_of_parts_that_it_counts_on(audit, store, source):
    first = audit(put(source, many("", red, 10)))

    def retire_all(store, plan):
        features = FeatureCache(store, plan.cache_key)
        for name in features.parts():
            features.retire(name)

    second = audit(source, meanwhile=retire_all)
    prune_fully(store, ONE_WHOLE)

    assert second.column("score") == first.column("score")
    assert len(thumbnails(store, second)) == 10


def test_features_of_a_backbone_that_is_out_of_use_go_and_shared_ones_stay(
    audit, store, source, tiny
):
    audit(put(source, many("", red, 10)), image_size=40)
    steps.run_audit(store, source, AuditSettings(**tiny), name="other")
    for path in sorted(source.iterdir())[2:]:
        path.unlink()
    for _ in range(2):
        audit(source)
    steps.run_audit(store, source, AuditSettings(**tiny), name="third")
    audit(put(source, many("more", lambda n: red(50 + n), 8)))

    prune_fully(store, ONE_WHOLE)

    assert sorted(cached(store)) == [8, 10]


def test_leftover_files_are_deleted_once_no_task_can_own_them(audit, store, source):
    run = audit(put(source, many("", red, 10))).step.run_location
    prune_daily(store, ONE_WHOLE)
    for mine in (f"{run}/notes/2025/a.txt", "cache/checkpoints/mine/a.pt", "cache/.mine.tmp"):
        store.folder.write(mine, b"the user's")
    sound = files(store)
    store.folder.write(f"{store.new_step(run, Plan)}/shard-0.parquet", b"uncommitted")
    store.folder.write(f"datasets/set/decisions/.{32 * 'a'}.tmp", b"half")
    store.folder.write(f"runs/set/latest/.{32 * 'a'}.tmp", b"half")
    StoredCheckpoints(store, "abandoned").save(1, b"state")

    assert prune(store, ONE_WHOLE).files == 0
    age_files(store, 4)
    assert prune_daily(store, ONE_WHOLE).files == 0
    assert prune(store, ONE_WHOLE).files == 4
    assert files(store) == sound


def test_packed_decisions_read_the_same_and_a_damaged_pack_is_rebuilt(store, monkeypatch):
    monkeypatch.setattr(decisions, "PACK_SIZE", 4)
    store.start_run("set", "audit", steps.ORIGIN)
    made = decisions.Decisions(store, "set")
    history = [
        made.add("keep", [decisions.Target(content_id=c, path=c)], "me") for c in "abcdefghij"
    ]

    prune(store, ONE_WHOLE)
    pack, _ = files(store, "cache/decisions/set/*")
    assert all(made.history(to, after) == history[after:to] for to in (3, None) for after in (0, 5))
    pack.write_bytes(pack.read_bytes()[:-9])
    assert made.history() == history
    prune(store, ONE_WHOLE)
    monkeypatch.setattr(decisions, "_read", lambda *_: history[-1])
    assert made.history()[:8] == history[:8]


def test_a_damaged_checkpoint_is_not_resumed(store):
    checkpoints = StoredCheckpoints(store, "key")
    checkpoints.save(1, b"state")
    assert checkpoints.newest() == (1, b"state")

    files(store).pop().write_bytes(b"stale")

    assert checkpoints.newest() is None


def test_a_folder_that_is_no_store_is_not_pruned(store):
    store.folder.write("cache/lvad/mine", b"")
    age_files(store, 10)
    with pytest.raises(InputError, match="not this store's"):
        store.start_run("set", "audit", steps.ORIGIN)

    with pytest.raises(InputError, match="no store"):
        prune(store, DELETING)


def test_heatmaps_go_only_with_their_inspections(
    audit, store, source, tmp_path, candidate, inspection
):
    audit(put(source, many("", part, 30)))
    promote(store, candidate())
    for n in range(2):
        inspection(put(tmp_path / f"inbox-{n}", {"a.png": broken_part(n)}))
    evidence = files(store, "heatmaps/*/*.parquet") | files(store, "runs/set/inspect/**/*")

    prune_fully(store, ONE_WHOLE)
    assert evidence <= files(store)
    prune_fully(store, DELETING)
    assert len(files(store, "heatmaps/*/*.parquet")) == 1


def test_the_command_follows_airflows_setting_and_goes_on_past_a_damaged_name(
    audit, store, source, tiny
):
    broken = steps.run_audit(store, put(source, many("", red, 8)), AuditSettings(**tiny), "broken")
    for _ in range(3):
        audit(source)
    prune_daily(store, RetentionSettings(keep_whole_runs=2))
    store.folder.write(f"{broken.step.fit}/manifest.json", b"")
    age_files(store, 10)

    done = command(BIN / "lvad-ops", "prune", "--store", store.folder.root, "--json")

    assert done.returncode == 1
    assert "audit runs of broken" in json.loads(done.stdout)["problems"][0]
    assert len(files(store, "runs/set/**/gallery/0.parquet")) == 2
    assert len(files(store, "cache/lvad/*")) == 1


@pytest.fixture
def untidy_store(store):
    """A store with one file to prune."""
    store.start_run("set", "audit", steps.ORIGIN)
    StoredCheckpoints(store, "abandoned").save(1, b"state")
    age_files(store, 4)
    return store


def prune_task(store, run_id):
    """Run the pruning task, and return the number of files that it deleted."""
    task = PruneStoreOperator(task_id="prune", store=store.folder.root)
    return task.execute({"ti": SimpleNamespace(dag_id="dag", run_id=run_id, task_id="prune")})[
        "files"
    ]


def crash(store, monkeypatch, killed):
    def fail(*_):
        if killed:
            # A killed process writes nothing more.
            patch.setattr(Folder, "create", lambda *_: False)
        raise Unavailable("The pruning stops here.")

    with monkeypatch.context() as patch:
        patch.setattr("lvad_ops.retention.prune.prune_caches", fail)
        with pytest.raises(Unavailable):
            prune_task(store, "crashed")


@pytest.mark.parametrize("killed", [False, True])
def test_the_retry_of_a_crashed_task_prunes(untidy_store, monkeypatch, killed):
    for _ in range(2):
        crash(untidy_store, monkeypatch, killed)

    assert prune_task(untidy_store, "crashed") == 1


def test_another_task_takes_over_from_a_failed_one_at_once(untidy_store, monkeypatch):
    crash(untidy_store, monkeypatch, killed=False)

    assert prune_task(untidy_store, "other") == 1


def test_another_task_takes_over_from_a_silent_one_when_its_lease_ends(untidy_store, monkeypatch):
    crash(untidy_store, monkeypatch, killed=True)

    assert prune_task(untidy_store, "other") == 0
    age_files(untidy_store, 0.1)
    assert prune_task(untidy_store, "other") == 1


def test_of_many_tasks_at_once_one_prunes(untidy_store, monkeypatch):
    prunings = []
    monkeypatch.setattr("lvad_ops.retention.prune.prune_caches", lambda *_: prunings.append(1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: prune_daily(untidy_store, ONE_WHOLE, f"task {n}"), range(12)))
    prune_daily(untidy_store, ONE_WHOLE, "task 0")

    assert len(prunings) == 1


@pytest.mark.parametrize("day", ["2020-01-01", "today"])
def test_a_claim_from_before_days_were_marked_done_is_read_and_superseded(untidy_store, day):
    day = day.replace("today", datetime.now(UTC).date().isoformat())
    untidy_store.folder.write(f"cache/pruned/{day}", b"5 20200101T000000.000000Z-0123abcd")
    age_files(untidy_store, 0.1)

    assert daily_settings(untidy_store).keep_whole_runs == 5
    assert prune_daily(untidy_store, ONE_WHOLE).files == 1
    assert daily_settings(untidy_store).keep_whole_runs == 1
    assert not untidy_store.folder.exists("cache/pruned/2020-01-01")
