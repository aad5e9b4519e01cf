"""The pages, from a real API server under a URL prefix."""

import base64
import html
import io
import os
import re
import shutil
from dataclasses import replace

import httpx
import pandas as pd
import psutil
import pytest
from PIL import Image

from benchmarks.writers import as_coco, write_tar
from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.defects.training.select import select
from lvad_ops.errors import LvadOpsError
from lvad_ops.retention.prune import prune
from lvad_ops.settings import RetentionSettings
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Origin, Stop
from lvad_ops.storage.stops import run_in_process
from lvad_ops.storage.store import Store
from tests.detection import faulty_samples
from tests.pictures import encoded, scene
from tests.pipelines import run_audit
from tests.web.conftest import HOSTILE

WRITE = {"X-Lvad-Ops": "1"}

pytestmark = pytest.mark.usefixtures("store_folder")


def get(client, path, **query):
    return client.get(f"lvad-ops/{path}", params=query).raise_for_status().text


def post(client, path, **body):
    return client.post(f"lvad-ops/{path}", json=body, headers=WRITE)


def tiles(page):
    """Each tile's number, by its path."""
    found = re.findall(r'data-tile="(\d+)".*?<div class="path muted">(.*?)</div>', page, re.DOTALL)
    return {html.unescape(path): int(number) for number, path in found}


def decide(client, run, action, paths, view="flagged", **more):
    page = get(client, run, view=view)
    report = re.search(r'data-report="(.*?)"', page)[1]
    numbers = [tiles(page)[path] for path in paths]
    return post(client, f"{run}/decisions", action=action, tiles=numbers, report=report, **more)


def every_route(filled):
    from lvad_ops.web.app import app

    _, name, pipeline, key = filled.drifted.split("/")
    for path, methods in app.openapi()["paths"].items():
        named = "parts" if path.startswith("/models") else name
        values = {"number": 0, "file": "clean.csv", "version": "v1", "kind": "csv"}
        url = path.format(name=named, pipeline=pipeline, key=key, **values)
        if "/results." in url:
            url = url.replace(filled.drifted, filled.inspection)
        yield from ((method, f"lvad-ops{url}?dag_id=photos&run_id=none") for method in methods)


def test_every_route_needs_a_login_and_every_write_the_right_and_the_header(
    airflow, filled, viewer, editor
):
    routes = list(every_route(filled))
    anonymous = httpx.Client(base_url=f"{airflow.url}/", trust_env=False, timeout=120)
    assert sum(method == "post" for method, _ in routes) == 7

    for method, url in routes:
        assert anonymous.request(method, url, headers=WRITE).status_code == 401, url
        seen = viewer.request(method, url, headers=WRITE)
        assert seen.status_code == (200 if method == "get" else 403), url
        assert "default-src 'none'" in seen.headers["Content-Security-Policy"]
        if method == "post":
            for forged in ({}, WRITE | {"Sec-Fetch-Site": "cross-site"}):
                assert editor.post(url, headers=forged).status_code == 403, url
    for path in ("docs", "openapi.json", "redoc"):
        assert anonymous.get(f"lvad-ops/{path}").status_code == 404


@pytest.mark.parametrize(
    "path",
    [
        "datasets/nobody",
        "datasets/%2E%2E",
        "models/photos",
        "runs/photos/audit/%2E%2E",
        "runs/%2E%2E/audit/x",
        "{first}/images/99999",
        "{first}/images/-1",
        "{inspection}/exports/clean.csv",
        "{inspection}/map",
        "{inspection}?similar=0",
        "{first}/results.csv",
        "{first}?similar=99999",
        "models/parts/v9",
    ],
)
def test_what_the_store_does_not_list_is_not_found(viewer, filled, path):
    assert viewer.get(f"lvad-ops/{path.format(**vars(filled))}").status_code == 404


def test_all_links_keep_the_prefix_and_lead_somewhere_and_names_stay_text(editor):
    waiting, seen = ["/team/airflow/lvad-ops/"], set()
    while waiting:
        url = waiting.pop()
        answer = editor.get(url.removeprefix("/team/airflow/")).raise_for_status()
        if "html" in answer.headers["Content-Type"]:
            assert "<img src=x" not in answer.text
            links = set(
                map(html.unescape, re.findall(r'(?:href|src)="(?!data:)(.*?)"', answer.text))
            )
            assert all(link.startswith("/team/airflow/lvad-ops/") for link in links)
            # A map has a link for each image, and each leads to a gallery with links of its own.
            kinds = {re.sub(r".*similar=.*", "", link): link for link in links}
            waiting += (link for kind, link in kinds.items() if kind not in seen)
            seen |= kinds.keys()
    assert len(seen) > 25


def test_the_overview_puts_what_needs_attention_first(viewer):
    page = get(viewer, "")

    assert page.index("<b>photos</b>") < page.index("<b>parts</b>")
    assert "Drift is large" in page


def test_the_tab_finds_its_run_or_says_that_there_is_none(viewer, filled):
    found = viewer.get("lvad-ops/dag-run", params={"dag_id": "photos", "run_id": "first"})

    assert found.headers["Location"] == f"/team/airflow/lvad-ops/{filled.first}"
    assert "No images here" in get(viewer, "dag-run", dag_id="other", run_id="first")


def test_the_gallery_is_worst_first_and_filters_by_issue_class_and_newness(viewer, filled):
    def shown(run=filled.first, **query):
        return list(tiles(get(viewer, run, **query)))

    assert shown() == [f"red/{HOSTILE}.tif", "red/again.png"]
    assert shown(view="duplicate") == ["red/001.png", "red/again.png"]
    assert shown(view="unreadable") == ["red/x.jpg"]
    assert set(shown(view="all", label=HOSTILE)) == {f"{HOSTILE}/{n:03}.png" for n in range(20)}
    assert len({*shown(view="all"), *shown(view="all", page=2)}) == 82
    assert shown(view="flagged", label=HOSTILE) == []
    new = shown(filled.drifted, view="flagged", new="true")
    assert set(new) == {f"red/new{n:03}.png" for n in range(15)}
    assert "data-action" not in get(viewer, filled.first)


def test_an_image_opens_beside_normal_ones_of_its_class(viewer, filled):
    number = tiles(get(viewer, filled.first))[f"red/{HOSTILE}.tif"]

    page = get(viewer, f"{filled.first}/images/{number}")

    assert page.count("data:image/jpeg") == 5
    assert len(re.findall(r'muted">red/0\d\d\.png<', page)) == 4


def test_retraining_and_inspection_pages_explain_themselves(viewer, filled):
    page = get(viewer, filled.training)
    assert "v2 passed the gate. Its accuracy on real defects is not measured" in page
    assert all(text in page for text in ("Live v1", "Training loss", 'class="sheet"'))

    assert get(viewer, filled.inspection).count('<img class="heat"') == 3


def test_a_failed_run_says_why(viewer, store_folder):
    store = Store(Folder.at(store_folder))
    run = store.start_run("lost", "audit", Origin(dag_id="lost", run_id="1"))
    assert "has not reached its gate" in get(viewer, run.location)

    location = store.new_step(run.location, Stop)
    store.commit(Stop(location=location, task="scan", reason="No such folder.", skipped=False))

    for path in ("", "datasets/lost", run.location):
        assert "In the task scan: No such folder." in get(viewer, path)


def test_decisions_show_at_once_reach_the_download_and_can_be_undone(editor, filled, store_folder):
    def clean():
        table = pd.read_csv(io.StringIO(get(editor, f"{filled.first}/exports/clean.csv")))
        return {
            path.partition("/photos/")[2]: label for path, label in table[["path", "label"]].values
        }

    odd = f"red/{HOSTILE}.tif"
    assert decide(editor, filled.first, "relabel", [odd], label=" ").status_code == 409
    relabelled = decide(editor, filled.first, "relabel", [odd], label="green").json()
    decide(editor, filled.first, "remove", ["red/001.png"], view="duplicate").raise_for_status()

    assert "relabelled as green by eddy" in get(editor, filled.first)
    assert get(editor, filled.first, view="duplicate").count("removed by eddy") == 1
    assert clean()[odd] == "green"
    assert {"red/001.png", "red/again.png"} & clean().keys() == {"red/again.png"}
    post(editor, "datasets/photos/undo", number=relabelled["number"]).raise_for_status()
    assert odd not in clean()
    (standing,) = Decisions(Store(Folder.at(store_folder)), "photos").standing()
    assert (standing.action, standing.by) == ("remove", "eddy")
    stale = post(editor, f"{filled.first}/decisions", action="keep", tiles=[0], report="older")
    assert stale.status_code == 409


def test_a_rollback_does_not_override_a_change_that_its_page_had_not_seen(editor):
    assert post(editor, "models/parts/rollback", to="v1", after=1).status_code == 409
    assert post(editor, "models/parts/rollback", to="v1", after=2).json() == {"live_version": "v1"}
    assert "rollback by eddy" in get(editor, "models/parts")


def test_a_drifted_batch_can_be_removed_or_accepted(editor, filled):
    removal = post(editor, f"{filled.drifted}/reject").json()
    assert get(editor, filled.drifted).count("removed by eddy") == 15
    post(editor, "datasets/photos/undo", **removal).raise_for_status()
    assert "Accept the batch" in get(editor, filled.drifted)

    assert post(editor, f"{filled.drifted}/accept").json()["accepted"]

    assert "eddy accepted this audit" in get(editor, filled.drifted)
    assert post(editor, f"{filled.first}/accept").status_code == 409


@pytest.mark.parametrize(("days", "told"), [(None, "Open the report"), (3, "Only its summary")])
def test_pages_of_a_pruned_store_say_what_is_left(viewer, filled, store_folder, tiny, days, told):
    store = Store(Folder.at(store_folder))
    old, *_ = (
        run_audit(
            store, filled.root.parent / "good", AuditSettings(**tiny), "aged"
        ).step.run_location
        for _ in range(2)
    )
    for path in (store_folder / "runs" / "aged").rglob("*"):
        os.utime(path, (1, 1))

    prune(store, RetentionSettings(keep_whole_runs=1, delete_runs_after_days=days))

    assert told in get(viewer, old)
    assert old in get(viewer, "datasets/aged")
    for path in ("report", "exports/clean.csv"):
        assert viewer.get(f"lvad-ops/{old}/{path}").status_code == (409 if days else 200)


def test_pages_outlive_the_cache(viewer, filled, store_folder):
    shutil.rmtree(store_folder / "cache")

    assert "has no picture of it" in get(viewer, filled.first)


def test_the_api_server_has_loaded_no_torch(airflow, editor, filled):
    for path in ("", "models/parts", filled.first, filled.training, filled.inspection):
        get(editor, path)
    get(editor, f"{filled.first}/images/0")
    get(editor, f"{filled.first}/exports/clean.csv")
    post(editor, f"{filled.drifted}/accept").raise_for_status()

    server = psutil.Process(airflow.process.pid)
    loaded = [m.path for process in (server, *server.children(True)) for m in process.memory_maps()]

    assert any("duckdb" in path for path in loaded)
    assert not [path for path in loaded if "/torch/" in path]


def test_boxes_in_an_archive_are_drawn_on_their_images_and_reviewed(
    editor, store_folder, tiny, tmp_path
):
    samples = faulty_samples()
    samples[5] = replace(
        samples[5], data=encoded(scene(5, (800, 600))), boxes=((HOSTILE, 900, 9, 9, 9),)
    )
    files = [
        (str(p.relative_to(tmp_path)), p.read_bytes())
        for p in as_coco(samples, tmp_path).rglob("*.*")
    ]
    archive = write_tar(tmp_path / "set.tgz", files, "w:gz")
    origin, store = Origin(dag_id="photos", run_id="boxes"), Store(Folder.at(store_folder))
    run = run_audit(store, archive, AuditSettings(**tiny), "boxes", origin).step.run_location

    page = get(editor, run, view="boxes:flagged")
    opened = {path: get(editor, f"{run}/images/{number}") for path, number in tiles(page).items()}

    assert re.search(r"Boxes: wrong labels\s+<b>1</b>", page)
    assert list(tiles(get(editor, run, view="boxes:label"))) == ["train/00.png#2"]
    assert '<rect x="55.0" y="10.0" width="32.0" height="40.0">' in opened["train/00.png#2"]
    assert re.search(
        r"Nearest normal boxes in red.*train/\d+\.png#1", opened["train/00.png#2"], re.S
    )
    preview = re.search(r'base64,(.*?)"', opened["train/05.png#1"])[1]
    assert Image.open(io.BytesIO(base64.b64decode(preview))).size == (800, 600)
    assert "<img src=x" not in page + opened["train/05.png#1"]

    decide(
        editor, run, "relabel", ["train/00.png#2"], "boxes:label", label="green"
    ).raise_for_status()
    decide(editor, run, "remove", ["train/02.png#6"], "boxes:bad_box").raise_for_status()

    boxes = pd.read_csv(io.StringIO(get(editor, f"{run}/exports/objects.csv")), index_col="box")
    assert boxes.decision.dropna().to_dict() == {
        "train/00.png#2": "relabel",
        "train/02.png#6": "remove",
    }
    assert "removed by eddy" in get(editor, run, view="boxes:bad_box")


def shown(client, run, **query):
    return list(tiles(get(client, run, **query)))


def test_files_are_found_by_name_sorted_and_compared(viewer, filled):
    assert shown(viewer, filled.first, q="RED 05") == shown(viewer, filled.first, q=" 05 red")
    assert len(shown(viewer, filled.first, q="red/05")) == 10
    assert shown(viewer, filled.first, q="x.jpg") == ["red/x.jpg"]
    assert shown(viewer, filled.first, q=".*") == shown(viewer, filled.first, q="%") == []
    assert "<img src=x" not in get(viewer, filled.first, q=HOSTILE, suggested=HOSTILE)

    names = [shown(viewer, filled.first, sort="name", page=page) for page in (1, 2)]
    assert names[0] + names[1] == sorted(set(names[0] + names[1]))
    assert len(names[0] + names[1]) == 82
    assert shown(viewer, filled.first, sort="highest")[0] == f"red/{HOSTILE}.tif"

    number = tiles(get(viewer, filled.drifted, view="all", q="new003"))["red/new003.png"]
    alike = shown(viewer, filled.drifted, view="all", similar=number)
    assert alike[0] == "red/new003.png"
    assert sum("new" in path for path in alike[:16]) == 15
    assert viewer.get(f"lvad-ops/{filled.first}?region=0,0,2,x").status_code == 422


def test_decisions_filter_the_gallery_at_once_and_after_the_next_audit(
    editor, filled, store_folder, tiny
):
    decide(editor, filled.drifted, "remove", ["red/new000.png"], "drift").raise_for_status()
    decide(editor, filled.drifted, "keep", ["red/new001.png"], "drift").raise_for_status()
    source = filled.root.parent / "photos"
    (source / "red/059.png").rename(source / "red/moved.png")
    gone = (source / "red/058.png").rename(source.parent / "058.png")
    try:
        later = run_audit(Store(Folder.at(store_folder)), source, AuditSettings(**tiny), "photos")
    finally:
        (source / "red/moved.png").rename(source / "red/059.png")
        gone.rename(source / "red/058.png")

    for run in (filled.drifted, later.step.run_location):
        assert shown(editor, run, decision="remove") == ["red/new000.png"]
        assert shown(editor, run, decision="keep") == ["red/new001.png"]
    assert len(shown(editor, filled.drifted, view="drift", decision="none")) == 13
    assert len(shown(editor, filled.drifted, view="added")) == 15
    assert shown(editor, run, view="skipped") == ["red/new000.png"]
    assert shown(editor, run, view="gone") == ["red/058.png"]
    assert "was red/059.png" in get(editor, run, view="renamed")
    assert "A later audit" in get(editor, filled.drifted)


def test_an_unreadable_file_cannot_be_kept(editor, filled):
    refused = decide(editor, filled.drifted, "keep", ["red/x.jpg"], "unreadable")

    assert (refused.status_code, "red/x.jpg cannot be read" in refused.text) == (409, True)


def test_a_copy_opens_beside_its_original_and_the_overviews_count_is_its_lists(viewer, filled):
    number = tiles(get(viewer, filled.first))["red/again.png"]
    opened = get(viewer, f"{filled.first}/images/{number}")
    assert ("red/001.png" in opened, opened.count("data:image/jpeg")) == (True, 2)

    row = re.search(r"<b>photos</b>.*?</tr>", get(viewer, ""), re.DOTALL)[0]
    counted = re.search(r'new=True"><b>(\d+)', row)
    listed = shown(viewer, filled.drifted, view="flagged", new=True)
    assert int(counted[1] if counted else 0) == len(listed)


def test_a_retraining_with_no_audit_or_no_new_images_says_why(viewer, store_folder, small):
    store, reasons = Store(Folder.at(store_folder)), {}
    for name in ("unaudited", "parts"):
        with pytest.raises(LvadOpsError), run_in_process(store, name, "retrain") as origin:
            select(store, name, origin, RetrainSettings(**small, seed=1, tolerance=1), None)
        reasons[name] = get(viewer, next(store.runs(name, "retrain")).location)

    assert "Retraining: No audit of unaudited has passed its gate" in get(viewer, "")
    assert "those of the last accepted audit, of 20" in reasons["parts"]
    assert "See the last audit" in reasons["parts"]


def test_an_invalid_login_is_named_as_such(airflow, filled):
    stale = httpx.Client(base_url=f"{airflow.url}/", trust_env=False, cookies={"_token": "a.b.c"})

    assert "your login has expired" in stale.get(f"lvad-ops/{filled.first}").text
    assert "Log in again" in stale.post(f"lvad-ops/{filled.drifted}/accept", headers=WRITE).text
