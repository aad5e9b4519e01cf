"""A reviewer's slips of the hand, in Chromium, and what the store makes of them."""

import json
import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.marks import KeptImages, Marks
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.defects.training.promote import promote
from lvad_ops.defects.training.select import select
from lvad_ops.defects.versions import Models
from lvad_ops.gates.records import Verdict
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store
from tests.airflow.harness import Airflow, log_in
from tests.pictures import blue, broken_part, green, many, part, put, red
from tests.pipelines import run_audit, run_inspection, run_training
from tests.web.conftest import HOSTILE

pytestmark = pytest.mark.slow

SUGGESTED = {
    "red/a.png": "green",
    "red/b.png": "Navy blue",
    "green/c.png": "red",
    "Navy blue/d.png": "green",
}
# Longer than the pages take two presses of a button to be one.
PAUSE_MS = 600


@pytest.fixture(scope="module")
def built(tmp_path_factory, tiny, small):
    """A store with wrong labels in `colours`, drift in `batch`, and two models of `parts`."""
    root = tmp_path_factory.mktemp("slips")
    store, settings = Store(Folder.at(root / "store")), AuditSettings(**tiny)

    def audit(name, files):
        origin = Origin(dag_id=name, run_id=str(len(files)))
        return run_audit(store, put(root / name, files), settings, name, origin)

    kinds = {"red": red, "green": green, "Navy blue": blue}
    files = {path: kinds[right](100 + n) for n, (path, right) in enumerate(SUGGESTED.items())}
    for label, kind in kinds.items():
        files |= many(f"{label}/", kind, 30)
    colours = audit("colours", files)
    assert {p: s for p, s in colours.column("suggested_label").items() if s} == SUGGESTED

    audit("batch", many("", red, 60))
    drifted = audit("batch", many("new", green, 15))
    audit("parts", many("", part, 30))
    for seed in range(2):
        chosen = RetrainSettings(**small, seed=seed, tolerance=1)
        selection = select(store, "parts", Origin(dag_id="train", run_id=str(seed)), chosen, None)
        promote(store, run_training(store, selection))
    incoming = put(root / "incoming", many("", broken_part, 3))
    inspected = run_inspection(store, incoming, InspectSettings(), "parts")
    return SimpleNamespace(
        inspection=inspected.step.run_location,
        root=root / "store",
        served=root / "served",
        colours=colours.step.run_location,
        drifted=drifted.step.run_location,
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory, built):
    airflow = Airflow(
        tmp_path_factory.mktemp("airflow"),
        AIRFLOW__LVAD_OPS__STORE=str(built.served),
        AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS="eddy:user",
    )
    passwords = airflow.home / "simple_auth_manager_passwords.json.generated"
    passwords.write_text(json.dumps({"eddy": "e"}))
    with airflow.serving_pages():
        token = log_in(airflow.url, "eddy", "e").headers["Authorization"]
        yield SimpleNamespace(url=f"{airflow.url}/lvad-ops", headers={"Authorization": token})


class Reviewer:
    def __init__(self, page, url, store, built):
        self.page, self.url, self.store, self.built = page, url, store, built
        self.tiles, self.field = page.locator(".tile"), page.locator("#new-label")
        self.posts, self._waiting = [], set()
        page.on("request", self._sent)
        page.on("requestfinished", lambda request: self._waiting.discard(request))
        page.on("requestfailed", lambda request: self._waiting.discard(request))

    def _sent(self, request):
        if request.method == "POST":
            self.posts.append(request.url)
            self._waiting.add(request)

    def visit(self, path):
        self.page.goto(f"{self.url}/{path}")

    def gallery(self, view="label"):
        """Returns the paths of the tiles, in their order."""
        self.visit(f"{self.built.colours}?view={view}")
        return self.tiles.locator(".path").all_inner_texts()

    def button(self, name):
        return self.page.get_by_role("button", name=name)

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def hold_enter(self):
        """For so long that only the key's repeating tells it from a second press."""
        for wait in (PAUSE_MS, 30, 30):
            self.page.keyboard.down("Enter")
            self.page.wait_for_timeout(wait)
        self.page.keyboard.up("Enter")

    def relabel(self, typed=""):
        self.press("l")
        self.page.keyboard.type(typed)
        self.press("Enter")

    def settle(self):
        """Wait until every post is answered and no other follows, to see what was not sent."""
        seen = None
        while self._waiting or seen != len(self.posts):
            seen = None if self._waiting else len(self.posts)
            self.page.wait_for_timeout(50 if self._waiting else 200)

    def decided(self, name="colours"):
        """The label or else the action that stands for each path."""
        self.settle()
        standing = Decisions(self.store, name).standing()
        return {t.path: d.label or d.action for d in standing for t in d.targets}

    def fail_post(self, number):
        """The connection drops for that one of the posts from now on, counted from 1."""
        count = iter(range(1, 100))

        def handle(route):
            fails = route.request.method == "POST" and next(count) == number
            route.abort() if fails else route.fallback()

        self.page.route("**/*", handle)


@pytest.fixture
def eddy(page, server, built):
    """Each test finds the store as it was built."""
    shutil.rmtree(built.served, ignore_errors=True)
    shutil.copytree(built.root, built.served)
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.set_extra_http_headers(server.headers)
    yield Reviewer(page, server.url, Store(Folder.at(built.served)), built)
    assert not errors


def test_each_selected_image_gets_its_own_suggestion_and_one_undo_takes_all_back(eddy):
    first, *_ = eddy.gallery()
    eddy.press("ArrowRight", "k", "a", "l")
    said = eddy.field.get_attribute("placeholder")
    eddy.press("Enter")

    assert eddy.decided() == SUGGESTED
    assert said == "Each one's suggestion"
    eddy.press("u")
    assert eddy.decided() == {first: "keep"}
    expect(eddy.page.locator(".decided")).to_have_text(["kept by eddy", "", "", ""])


def test_images_with_no_suggestion_stay_unchanged_and_selected(eddy):
    paths = eddy.gallery("all")
    plain = next(path for path in paths if path not in SUGGESTED)
    for path in ("red/a.png", plain):
        eddy.tiles.nth(paths.index(path)).locator("input").check()

    eddy.relabel()

    assert eddy.decided() == {"red/a.png": "green"}
    expect(eddy.page.locator("#toast")).to_contain_text("1 with no suggestion left unchanged")
    expect(eddy.page.locator(".tile:has(:checked) .path")).to_have_text([plain])
    eddy.relabel()
    assert eddy.decided() == {"red/a.png": "green"}
    expect(eddy.page.locator("#toast")).to_contain_text("No class is suggested")


def test_a_relabelling_or_its_undo_that_fails_halfway_says_so_and_can_be_undone(eddy):
    eddy.gallery()
    eddy.fail_post(2)
    eddy.press("a")
    eddy.relabel()

    saved = eddy.decided()
    assert len(set(saved.values())) == 2
    assert saved.items() < SUGGESTED.items()
    unsaved = eddy.page.locator(".unsaved .path").all_inner_texts()
    assert set(unsaved) == SUGGESTED.keys() - saved.keys()
    expect(eddy.page.locator("#toast.failed")).to_be_visible()

    eddy.fail_post(2)
    eddy.press("u")
    assert len(set(eddy.decided().values())) == 1
    eddy.press("u")
    assert eddy.decided() == {}


def test_a_typo_makes_no_class_and_can_be_mended(eddy):
    paths = eddy.gallery()
    eddy.press("a")
    eddy.relabel("gree")
    eddy.hold_enter()
    eddy.button("Relabel").dblclick()

    assert eddy.decided() == {}
    expect(eddy.button("Make the new class “gree”")).to_be_visible()
    eddy.field.focus()
    eddy.press("End", "n")
    expect(eddy.button("Make the new class")).to_be_hidden()
    eddy.press("Enter")
    assert eddy.decided() == dict.fromkeys(paths, "green")


def test_a_new_class_is_confirmed_once_and_again_after_its_undo(eddy):
    first, second, *_ = eddy.gallery()
    eddy.press("ArrowRight")
    eddy.relabel(HOSTILE)
    assert eddy.decided() == {}

    eddy.button(f"Make the new class “{HOSTILE}”").dblclick()
    eddy.relabel(HOSTILE)
    assert eddy.decided() == {first: HOSTILE, second: HOSTILE}

    eddy.press("u", "u")
    assert eddy.decided() == {}
    eddy.relabel(HOSTILE)
    assert eddy.decided() == {}
    eddy.press("Tab", "Enter")
    assert eddy.decided() == {first: HOSTILE}

    eddy.gallery()
    eddy.press("ArrowRight", "ArrowRight")
    eddy.relabel(HOSTILE)
    assert eddy.decided() == {first: HOSTILE, second: HOSTILE}


def test_a_name_that_differs_in_case_or_spaces_offers_the_known_class(eddy):
    paths = eddy.gallery()
    eddy.press("ArrowRight")
    for done, typed in enumerate(("navy Blue", "Navy  blue", "Navyblue")):
        eddy.relabel(typed)
        assert len(eddy.decided()) == done
        expect(eddy.button("Use “Navy blue”")).to_be_visible()
        eddy.press("Tab", "Enter")

    assert eddy.decided() == dict.fromkeys(paths[:3], "Navy blue")


def test_the_question_goes_with_escape_or_with_the_images_that_it_was_about(eddy):
    eddy.gallery()
    eddy.press("ArrowRight")
    eddy.relabel("teal")
    assert eddy.decided() == {}

    eddy.press("Tab", "r", "Escape")
    expect(eddy.button("Make the new class")).to_be_hidden()
    expect(eddy.field).to_have_value("")
    eddy.relabel("teal")
    eddy.tiles.nth(1).locator("input").check()
    expect(eddy.button("Make the new class")).to_be_hidden()
    assert eddy.decided() == {}


@pytest.mark.parametrize("name", ["Keep", "Remove", "Relabel"])
def test_a_double_click_decides_on_one_image(eddy, name):
    first, second, *_ = eddy.gallery()
    wanted = {path: SUGGESTED[path] if name == "Relabel" else name.lower() for path in SUGGESTED}
    eddy.press("ArrowRight")

    eddy.button(name).dblclick()

    assert eddy.decided() == {first: wanted[first]}
    eddy.page.wait_for_timeout(PAUSE_MS)
    eddy.button(name).click()
    assert eddy.decided() == {path: wanted[path] for path in (first, second)}


def test_a_double_click_selects_all_and_undoes_one_action(eddy):
    paths = eddy.gallery()
    eddy.button("Select all").dblclick()
    eddy.press("k", "r")
    eddy.settle()

    eddy.button("Undo").dblclick()

    assert eddy.decided() == dict.fromkeys(paths, "keep")


def test_a_slow_double_click_on_an_open_image_decides_on_that_image(eddy):
    first, *_ = eddy.gallery()
    eddy.tiles.first.click()
    expect(eddy.page.locator(".opened")).to_be_visible()

    eddy.button("Remove").click()
    expect(eddy.page.locator(".opened")).not_to_contain_text(first)
    eddy.page.wait_for_timeout(PAUSE_MS)
    eddy.page.mouse.down(click_count=2)
    eddy.page.mouse.up(click_count=2)

    assert eddy.decided() == {first: "remove"}


@pytest.mark.parametrize("name", ["Accept the batch", "Remove the batch", "Roll back"])
def test_only_a_second_deliberate_press_confirms(eddy, built, name):
    def is_done():
        eddy.settle()
        if name == "Roll back":
            return Models(eddy.store, "parts").changes()[-1].version == "v1"
        if name == "Remove the batch":
            return bool(eddy.decided("batch"))
        return bool(eddy.store.latest(built.drifted, Verdict).drift_acceptance)

    eddy.visit("models/parts" if name == "Roll back" else built.drifted)
    asking = eddy.page.locator(".asking")

    eddy.button(name).dblclick()
    assert not is_done()
    expect(asking).to_be_visible()
    eddy.press("Escape")
    eddy.page.wait_for_timeout(PAUSE_MS)

    # A pointer that slips makes two single clicks. A script's stay quick on a busy machine.
    eddy.button(name).evaluate("button => { button.click(); button.click(); }")
    assert not is_done()
    eddy.press("Escape")
    eddy.page.wait_for_timeout(PAUSE_MS)

    eddy.button(name).focus()
    eddy.hold_enter()
    assert not is_done()

    with eddy.page.expect_navigation():
        asking.dblclick()
    assert is_done()
    assert len(eddy.posts) == 1


def test_undo_in_the_table_posts_once_however_slow_the_answer_and_again_after_a_failure(eddy):
    first, *_ = eddy.gallery()
    eddy.press("ArrowRight", "k", "r")
    eddy.settle()
    eddy.visit("datasets/colours")
    held = []
    eddy.page.route("**/undo", lambda route: held.append(route))
    undo = eddy.button("Undo").first

    undo.dblclick()
    eddy.page.wait_for_timeout(PAUSE_MS)
    eddy.press("Enter")
    eddy.page.wait_for_timeout(PAUSE_MS)

    assert len(held) == 1
    held[0].abort()
    expect(eddy.page.locator("#toast.failed")).to_be_visible()
    eddy.page.unroute("**/undo")
    with eddy.page.expect_navigation():
        undo.dblclick()
    assert eddy.decided() == {first: "keep"}


def outlined(eddy):
    return eddy.tiles.evaluate_all("""tiles => tiles
        .filter(tile => getComputedStyle(tile).outlineStyle === "solid")
        .map(tile => tile.querySelector(".path").textContent)""")


def test_after_tab_the_button_acts_on_the_one_outlined_tile(eddy):
    eddy.gallery()
    eddy.press("ArrowRight", "Tab")
    shown = outlined(eddy)

    eddy.button("Remove").click()

    assert list(eddy.decided()) == shown


def test_a_tile_that_is_reached_by_tab_is_the_current_one(eddy):
    first, *_ = eddy.gallery()
    eddy.button("Relabel").focus()
    eddy.press("Tab")
    assert outlined(eddy) == [first]

    eddy.button("Remove").click()

    assert eddy.decided() == {first: "remove"}


@pytest.mark.parametrize("selects", [[], ["Space"]], ids=["current", "selected"])
def test_the_way_from_a_tile_to_a_button_leads_over_no_other_tile(eddy, selects):
    third = eddy.gallery()[2]
    eddy.press("ArrowRight", "ArrowRight", "ArrowRight", *selects)
    # Forwards out of the gallery and back, and then past Relabel and its field.
    eddy.press("Tab", "Shift+Tab", "Shift+Tab", "Shift+Tab", "Shift+Tab")
    assert eddy.button("Remove").evaluate("button => button === document.activeElement")

    eddy.hold_enter()

    assert eddy.decided() == {third: "remove"}
    expect(eddy.page.locator("#viewer")).to_be_hidden()


def test_beside_a_selection_the_current_tile_does_not_look_like_a_target(eddy):
    paths = eddy.gallery()
    eddy.press("ArrowRight")
    eddy.tiles.nth(2).click(modifiers=["Shift"])
    eddy.press("ArrowRight")
    assert paths[3] not in outlined(eddy)

    eddy.button("Remove").click()

    assert eddy.decided() == dict.fromkeys(paths[:3], "remove")


def test_inspected_images_are_marked_by_key_and_by_mouse(eddy):
    eddy.visit(f"{eddy.built.inspection}?view=all")
    first, second, _ = eddy.tiles.locator(".path").all_inner_texts()
    badges = eddy.tiles.locator(".decided")

    eddy.press("ArrowRight", "d", "d", "d", "c", "ArrowLeft")
    eddy.button("Good").click()

    expect(badges).to_have_text(["marked defective", "marked good", ""])
    eddy.page.reload()
    expect(badges).to_have_text(["marked defective", "marked good", ""])
    standing = Marks(eddy.store, "parts").standing()
    marked = {image.path: (mark.kind, mark.by) for mark, image in standing.values()}
    assert marked == {first: ("defective", "eddy"), second: ("good", "eddy")}
    assert standing.keys() <= KeptImages(eddy.store, "parts").content_ids()
