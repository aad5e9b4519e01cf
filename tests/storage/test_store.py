import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lvad_ops.errors import InputError
from lvad_ops.gates.records import Verdict
from lvad_ops.storage.folder import Folder, to_url
from lvad_ops.storage.names import check_name, default_name
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Workspace


@pytest.fixture(params=["", "memory://"])
def folder(request, tmp_path):
    return Folder.at(f"{request.param}{tmp_path}/a [1] 50%")


def start(store, run_id):
    return store.start_run("set", "audit", Origin(dag_id="dag", run_id=run_id))


def commit(store, run, report):
    location = store.new_step(run.location, Verdict)
    return store.commit(Verdict(location=location, report=report, over_limits=[]))


def test_a_write_that_fails_leaves_nothing(folder):
    def half_write():
        with folder.writing("deep/file") as file:
            file.write(b"half")
            raise RuntimeError

    with pytest.raises(RuntimeError):
        half_write()

    assert not folder.exists("deep/file")
    assert folder.names("deep") == []


def test_one_of_many_creators_wins(tmp_path):
    folder = Folder.at(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda n: folder.create("record", bytes([n])), range(8)))

    assert sum(won) == 1
    assert folder.read("record") == bytes([won.index(True)])


def test_a_step_without_its_record_does_not_count(folder):
    store = Store(folder)
    run = start(store, "one")
    whole = commit(store, run, "whole")
    folder.write(f"{store.new_step(run.location, Verdict)}/data.parquet", b"half")

    assert list(store.steps("set", "audit", Verdict)) == [whole]


def test_an_old_run_repeated_later_is_still_the_older(folder):
    store = Store(folder)
    old, new = start(store, "old"), start(store, "new")
    commit(store, new, "new")
    commit(store, old, "old")

    assert [step.report for step in store.steps("set", "audit", Verdict)] == ["new", "old"]
    assert [step.report for step in store.steps("set", "audit", Verdict, old.origin)] == ["old"]


def test_a_newer_format_is_refused_by_name(folder):
    store = Store(folder)
    step = commit(store, start(store, "one"), "report")
    folder.write(step.file("manifest.json"), json.dumps({"format": 99}).encode())

    with pytest.raises(InputError, match="store format 99"):
        store.step(step.location, Verdict)


@pytest.mark.parametrize(
    "url",
    ["s3://key:a/hunter2@bucket/x", "simplecache::ftp://me:hunter2@host/x", "az://c/x?sig=hunter2"],
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(url):
    with pytest.raises(InputError) as refusal:
        to_url(url)

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("name", ["", "..", "a/b", "a..b", ".a", "a b", "a\n", "x" * 101])
def test_names_that_are_no_safe_path_are_refused(name):
    with pytest.raises(InputError):
        check_name(name)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0/"), min_size=1, max_size=60))
def test_every_source_has_a_valid_name_of_its_own(folder_name):
    one, other = (default_name(f"/{parent}/x/{folder_name}") for parent in ("one", "other"))

    assert check_name(one) != check_name(other)
    assert default_name(to_url(f"/one/x/{folder_name}/")) == one


def test_a_ranking_within_many_classes_spills_to_disk():
    with Workspace() as db:
        db.value("SET memory_limit = '100MB'; SELECT 1")
        rows = db.table("SELECT id: sha256(n::TEXT), label: n % 1000 FROM range(200000) r(n)")

        sampled = "FROM t QUALIFY row_number() OVER (PARTITION BY label ORDER BY id) <= 6000"
        assert db.value(f"SELECT count(id) FROM ({sampled})", t=rows) == 200_000
