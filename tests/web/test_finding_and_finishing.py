"""Reviewers in Chromium who search, compare, zoom and finish a job, against a real API server."""

import pandas as pd
import pytest
from playwright.sync_api import expect

from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.versions import Models
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store
from tests.airflow.harness import log_in
from tests.pictures import blue, green, many, put, red, scene
from tests.pipelines import run_audit
from tests.web.test_browser import confirm

pytestmark = pytest.mark.slow


@pytest.fixture
def store(store_folder):
    return Store(Folder.at(store_folder))


@pytest.fixture
def visit(airflow, chromium, store):
    """Opens a path as a user, each time in a browser of its own."""
    pages, errors = [], []

    def opened(path, user="eddy", size=(1280, 800)):
        token = log_in(airflow.url, user, user[0]).headers["Authorization"]
        viewport = dict(zip(("width", "height"), size, strict=True))
        page = chromium.new_page(viewport=viewport)
        page.context.add_cookies(
            [{"name": "_token", "value": token.split()[1], "url": f"{airflow.url}/"}]
        )
        pages.append(page)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(f"{airflow.url}/lvad-ops/{path}")
        return page

    yield opened
    for page in pages:
        page.close()
    assert not errors


@pytest.fixture
def colours(store, source, tiny):
    misfiled = {f"red/wrong{n}.png": green(100 + n) for n in range(3)}
    files = many("red/", red, 30) | many("green/", green, 25) | many("blue/", blue, 20) | misfiled
    return run_audit(store, put(source, files), AuditSettings(**tiny), "colours").step.run_location


def paths(page):
    return page.locator(".tile .path")


def test_typing_a_name_finds_its_file_and_decides_nothing(visit, colours):
    page = visit(colours)

    page.keyboard.press("/")
    page.keyboard.type("green 007")
    page.keyboard.press("Enter")

    expect(paths(page)).to_have_text(["green/007.png"])
    page.get_by_label("Find a file").fill("")
    page.get_by_label("Order").select_option("name")
    expect(paths(page).first).to_have_text("blue/000.png")
    page.get_by_label("Decision").select_option("remove")
    expect(page.locator(".empty")).to_be_visible()


def test_classes_are_sorted_and_a_confused_pair_opens_beside_both_classes(visit, colours):
    page = visit(colours, "vera")
    page.get_by_role("link", name="Classes").click()
    names = page.locator(".sortable tbody td:first-child")

    page.get_by_role("button", name="Images").click()
    expect(names).to_have_text(["red", "green", "blue"])
    page.get_by_role("button", name="Images").click()
    expect(names).to_have_text(["blue", "green", "red"])
    page.get_by_role("link", name="3 images").click()

    expect(paths(page)).to_have_count(3)
    expect(page.locator(".tile", has_text="red/wrong")).to_have_count(3)
    page.locator(".tile").first.click()
    titles = ["Typical images in green", "Nearest normal images in red"]
    expect(page.locator(".about h3")).to_have_text(titles)
    # A viewer has nothing to decide with.
    expect(page.locator("[data-action]")).to_have_count(0)
    page.keyboard.press("s")
    expect(page.get_by_role("link", name="Most like the first")).to_be_visible()
    assert all("green/" in p or "wrong" in p for p in paths(page).all_inner_texts()[:28])


def test_a_selection_on_the_map_opens_in_the_gallery(visit, colours):
    page = visit(f"{colours}/map", "vera")
    dots = page.locator("circle").filter(has_text="blue/")
    boxes = [dot.bounding_box() for dot in dots.all()]

    page.mouse.move(*(min(box[axis] for box in boxes) - 2 for axis in "xy"))
    page.mouse.down()
    page.mouse.move(*(max(box[axis] for box in boxes) + 9 for axis in "xy"), steps=3)
    page.mouse.up()

    expect(page.locator(".tile", has_text="blue/")).to_have_count(20)
    expect(paths(page)).to_have_count(20)


def test_two_reviewers_see_each_others_decisions_and_undo_only_their_own(visit, colours):
    eddy, ola = visit(colours), visit(colours, "ola")
    for page, number, key in ((eddy, 0, "k"), (ola, 1, "r")):
        page.locator(".tile").nth(number).focus()
        page.keyboard.press(key)
        expect(page.locator("#toast")).to_contain_text("Saved")

    eddy.locator(".tile").nth(1).click()
    expect(eddy.locator(".about .decided")).to_have_text("removed by ola")
    eddy.keyboard.press("Escape")
    eddy.keyboard.press("u")
    expect(eddy.locator("#toast")).to_contain_text("Undone: keep")

    ola.get_by_label("Decision").select_option("remove")
    expect(ola.locator(".tile .decided")).to_have_text(["removed by ola"])


def test_arrows_go_on_to_the_next_page_and_back(visit, colours):
    page = visit(f"{colours}?view=all&sort=name")
    page.locator(".tile").last.click()
    expect(page.locator(".about")).to_contain_text("red/002.png")

    page.keyboard.press("ArrowRight")
    expect(page.locator(".about")).to_contain_text("red/003.png")
    page.keyboard.press("ArrowLeft")
    expect(page.locator(".about")).to_contain_text("red/002.png")


def test_a_wide_image_opens_large_in_its_own_shape_and_zooms(visit, store, source, tiny):
    files = {f"{n}.png": scene(n, (1600, 700)) for n in range(2)}
    run = run_audit(store, put(source, files), AuditSettings(**tiny), "wide").step.run_location
    # This is what Airflow's tab leaves of a screen of 1280 x 800.
    page = visit(run, size=(780, 440))
    tile = page.locator(".tile img").first.bounding_box()

    page.locator(".tile").first.click()
    expect(page.locator(".stage img")).to_be_visible()
    opened = page.locator(".stage img").bounding_box()
    page.keyboard.press("+")

    assert opened["width"] / opened["height"] == pytest.approx(1600 / 700, rel=0.01)
    assert opened["width"] > 1.5 * tile["width"]
    assert page.locator(".stage img").bounding_box()["width"] == pytest.approx(
        2 * opened["width"], 0.1
    )


def test_the_banner_follows_the_removal_of_a_batch(visit, filled):
    page = visit(filled.drifted)
    expect(page.locator(".notice")).not_to_contain_text("lvad-ops")

    confirm(page, page.get_by_role("button", name="Remove the batch"))

    expect(page.locator(".notice")).to_contain_text("The drifted images have been removed.")
    expect(page.locator(".notice button")).to_have_text(["Audit again"])


def test_an_inspection_is_compared_marked_and_downloaded(visit, filled):
    page = visit(filled.inspection)
    page.keyboard.press("h")
    page.reload()
    expect(page.get_by_label("Heatmaps")).not_to_be_checked()

    page.locator(".tile").first.click()
    expect(page.locator(".about h3")).to_have_text("A good part that v2 was trained on")
    page.get_by_role("button", name="Defective").click()
    expect(page.locator(".tile .decided").first).to_have_text("marked defective")
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        page.get_by_role("link", name="Results").click()

    results = pd.read_csv(download.value.path())
    assert (results.mark.fillna("").tolist(), {*results.version}) == (["defective", "", ""], {"v2"})
    page.get_by_label("Mark", exact=True).select_option("defective")
    expect(paths(page)).to_have_count(1)


def test_a_threshold_is_previewed_by_all_and_applied_by_those_who_may(visit, store):
    models = Models(store, "parts")
    vera, eddy = (visit("models/parts", user) for user in ("vera", "eddy"))
    for page in (vera, eddy):
        page.get_by_label("Set the threshold by").select_option("value")
        page.get_by_label("Target").fill("123")
        page.get_by_role("button", name="Preview").click()
        expect(page.locator("tr", has_text="Preview")).to_contain_text("false alarms on 0 of")
    expect(vera.get_by_role("button", name="Apply")).to_have_count(0)
    assert models.live().version == "v2"

    confirm(eddy, eddy.get_by_role("button", name="Apply"))

    expect(eddy.locator("header")).to_contain_text("v3 is live")
    assert (models.live().calibration.threshold, models.live_change().by) == (123, "eddy")


def test_after_a_rollback_each_result_names_its_version(visit, store):
    Models(store, "parts").roll_back("ana")

    expect(visit("").locator("main")).to_contain_text("by v2, no longer live")
    page = visit("models/parts")
    expect(page.get_by_role("button", name="Make live")).to_be_visible()
    page.get_by_role("link", name="v2", exact=True).click()
    expect(page.locator(".differs", has_text="seed").locator("td")).to_have_text(["seed", "1", "0"])


def test_the_tab_of_a_run_shows_its_results_once_they_are_there(visit, store, source, tiny):
    page = visit("dag-run?dag_id=late&run_id=one")
    expect(page.locator("h1")).to_have_text("No images here")

    origin = Origin(dag_id="late", run_id="one")
    run_audit(store, put(source, many("", red, 3)), AuditSettings(**tiny), "late", origin)

    expect(page.locator(".state")).to_have_text("passed")


def test_no_page_is_wider_than_a_phone(visit, filled):
    page = visit("", size=(375, 700))
    root = page.url
    runs = (filled.drifted, filled.inspection, filled.training, f"{filled.first}/classes")
    for path in ("", "datasets/photos", "models/parts", "models/parts/v1", *runs):
        page.goto(root + path)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path


def test_sweeping_sorted_duplicates_spares_the_file_that_is_kept(visit, filled):
    page = visit(f"{filled.drifted}?view=duplicate&sort=name")

    page.keyboard.press("a")
    page.keyboard.press("r")

    expect(page.locator(".tile .decided")).to_have_text(["", "removed by eddy"])


def test_the_next_page_of_undecided_images_skips_none(visit, colours):
    page = visit(f"{colours}?view=all&sort=name&decision=none")
    page.keyboard.press("a")
    page.keyboard.press("k")

    page.keyboard.press("n")

    expect(paths(page).first).to_have_text("red/003.png")
    expect(paths(page)).to_have_count(30)
