from dataclasses import replace
from threading import Timer

import pytest
from botocore.exceptions import ClientError

from benchmarks.writers import CLASSIFICATION, DETECTION
from lvad_ops.audits.review.decisions import Decisions, Target
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.steps.extract import extract
from lvad_ops.errors import InputError, Unavailable
from lvad_ops.sources.reading import content_id
from lvad_ops.storage import walking
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from tests.detection import sound_samples
from tests.faults.conftest import SECRET
from tests.pictures import blue, encoded, many, put, red
from tests.pipelines import ORIGIN, run_audit

NAMES = ["l'església, #1 [50%].png", "a+b &c?.png", "=1+1*.png", "写真.png", "deep/er/x.png"]


@pytest.fixture
def files():
    return many("red/", red, 10) | {f"red/{name}": red(20 + n) for n, name in enumerate(NAMES)}


@pytest.fixture
def source(link, prefix, files):
    folder = link.folder(prefix)
    for path, image in files.items():
        folder.write(path, encoded(image))
    return folder


@pytest.fixture
def audit(link, prefix, source, tiny):
    """Audit the bucket, with the store inside the source."""
    store = Store(link.folder(f"{prefix}/store"))
    return lambda source=source, **more: run_audit(store, source, AuditSettings(**tiny), **more)


def test_a_bucket_gives_the_results_of_a_folder(audit, source, files, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(walking, "KEYS_PER_PAGE", 4)
    source.fs.call_s3("put_object", Bucket="bucket", Key=f"{tmp_path.name}/empty/", Body=b"")
    on_disk = run_audit(
        Store(Folder.at(tmp_path / "store")), put(tmp_path / "source", files), AuditSettings(**tiny)
    )

    assert audit().rows == on_disk.rows


def test_a_listing_fetches_a_page_only_when_it_is_needed(link, source, monkeypatch):
    monkeypatch.setattr(walking, "KEYS_PER_PAGE", 4)
    link.requests.clear()
    listed = walking.walk(source)

    next(listed)
    assert len(link.requests) == 1
    assert (len(list(listed)), len(link.requests)) == (14, 4)


@pytest.mark.parametrize("place", ["", "/list.csv"])
def test_only_a_changed_object_is_downloaded_again(audit, link, prefix, source, place):
    source.write("list.csv", b"path\n" + b"".join(b"red/%03d.png\n" % n for n in range(10)))
    audit(link.folder(prefix + place))
    source.write("red/000.png", encoded(blue(0)))
    source.write("red/001.png", encoded(red(1)))
    link.requests.clear()

    assert audit(link.folder(prefix + place)).summary.embedded == 1
    fetched = {r.split()[1] for r in link.requests if r.startswith("GET") and ".png " in r}
    assert fetched == {f"/{source.full('red/000.png')}"}


def test_a_first_audit_fetches_each_object_once(link, prefix, source, files, tiny):
    for path, image in many("blue/", blue, 10).items():
        source.write(path, encoded(image))
    link.requests.clear()

    run_audit(Store(link.folder(f"{prefix}/store")), source, AuditSettings(**tiny, shard_size=4))

    for_images = [request for request in link.requests if ".png " in request]
    assert len(set(for_images)) == len(for_images) == len(files) + 10
    assert all(request.startswith("GET") for request in for_images)


def test_a_short_outage_is_retried_and_survived(audit, link):
    def cut(*_):
        link.is_up = False
        Timer(0.3, setattr, (link, "is_up", True)).start()

    summary = audit(meanwhile=cut).summary

    assert (summary.images, summary.unreadable) == (15, 0)


def test_a_long_outage_fails_the_task_and_marks_no_image_unreadable(link, source, tiny, tmp_path):
    def attempt_while_down(store, plan):
        link.is_up = False
        with pytest.raises(Unavailable, match="failed 3 times"):
            extract(store, plan, 0, source)
        link.is_up = True

    # The scan fetches 15 files to see their size, which the shard then need not.
    source.write("red/more.png", encoded(red(99)))
    store = Store(Folder.at(tmp_path))
    summary = run_audit(store, source, AuditSettings(**tiny), meanwhile=attempt_while_down).summary

    assert (summary.images, summary.unreadable) == (16, 0)


def test_an_outage_of_the_store_costs_no_cached_features(audit, link):
    def attempt_while_down(store, plan):
        link.is_up = False
        with pytest.raises(Unavailable):
            extract(store, plan, 0, store.folder)
        link.is_up = True

    first = audit()
    second = audit(meanwhile=attempt_while_down)

    assert second.summary.embedded == 0
    assert second.column("score") == first.column("score")


def test_a_decision_whose_answer_was_lost_is_recorded_once(link, prefix):
    decisions = Decisions(Store(link.folder(prefix)), "set")
    link.loses_answer_to = "PUT"

    decisions.add("keep", [Target(content_id="a", path="a")], "me")

    assert (link.loses_answer_to, decisions.count()) == (None, 1)


def test_wrong_credentials_are_named_as_the_cause_and_not_repeated(audit, link, prefix):
    with pytest.raises(Unavailable, match="refused access") as refusal:
        audit(link.folder(prefix, secret=f"{SECRET}-wrong"))

    assert SECRET not in str(refusal.value)


def test_storage_that_ignores_conditional_writes_is_refused(link, prefix):
    folder = link.folder(prefix)
    folder.fs.connect().meta.events.register(
        "provide-client-params.s3.PutObject",
        lambda params, **_: params.pop("IfNoneMatch", 0) and None,
    )

    with pytest.raises(InputError, match="conditional writes"):
        Store(folder).start_run("set", "audit", ORIGIN)


def test_an_archived_object_is_unreadable_and_the_run_goes_on(audit, source):
    def refuse(params, **_):
        if params["Key"].endswith("red/000.png"):
            raise ClientError({"Error": {"Code": "InvalidObjectState", "Message": ""}}, "GetObject")

    source.fs.connect().meta.events.register("provide-client-params.s3.GetObject", refuse)

    assert audit().rows["red/000.png"]["reason"] == "archived"


@pytest.mark.parametrize("layout", ["Parquet", "WebDataset", "zip", "tar.gz", "YOLO"])
def test_a_layout_in_a_bucket_is_read_and_not_downloaded_again(
    link, prefix, tiny, tmp_path, layout
):
    samples = [replace(sample, label="a") for sample in sound_samples(9)]
    bucket, store = link.folder(f"{prefix}/set"), Store(Folder.at(tmp_path / "store"))
    (CLASSIFICATION | DETECTION)[layout](samples, local := tmp_path / "set")
    for file in local.rglob("*.*"):
        bucket.write(str(file.relative_to(local)), file.read_bytes())

    first = run_audit(store, bucket, AuditSettings(**tiny))
    link.requests.clear()
    again = run_audit(store, bucket, AuditSettings(**tiny))

    assert {row["content_id"] for row in first.rows.values()} == {
        content_id(s.data) for s in samples
    }
    assert (first.summary.images, first.summary.splits) == (9, {"train": 7, "val": 2})
    assert again.column("score") == first.column("score")
    downloads = [r for r in link.requests if r.startswith("GET") and "?" not in r]
    assert [r for r in downloads if "data.yaml" not in r] == []
