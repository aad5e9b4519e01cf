// Theme, buttons that post, and the gallery's mouse and keys. Text from the data only ever goes
// into textContent; the viewer's markup is escaped by the server.
"use strict";

const DOUBLE_CLICK_MS = 500;
const GATE_WAIT_MS = 30_000;

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

// Airflow passes no theme in, but the frame shares its origin.
function followTheme() {
  const airflow = window.frameElement?.ownerDocument.documentElement;
  if (!airflow) return;
  const copy = () => {
    document.documentElement.style.colorScheme = airflow.classList.contains("dark") ? "dark" : "light";
  };
  const observer = new MutationObserver(copy);
  observer.observe(airflow, { attributeFilter: ["class"] });
  addEventListener("pagehide", () => observer.disconnect());
  copy();
}

function toast(text, { failed = false, undo = false } = {}) {
  one("#toast span").textContent = text;
  one("#toast [data-undo]").hidden = !undo;
  one("#toast").classList.toggle("failed", failed);
  one("#toast").hidden = false;
}

// Resolves to null after it has shown why the server refused.
async function post(url, body) {
  try {
    const response = await fetch(url, {
      method: "POST",
      headers: { "Content-Type": "application/json", "X-Lvad-Ops": "1" },
      body: JSON.stringify(body),
    });
    const answer = await response.json();
    if (response.ok) return answer;
    toast(typeof answer.detail === "string" ? answer.detail : "The request failed.", { failed: true });
  } catch {
    toast("Airflow did not answer. Reload to see whether that was saved.", { failed: true });
  }
  return null;
}

// The first half of a double-click changes what the second would mean: the next image is current,
// a question is waiting, or another button lies under the pointer. So the second never arrives.
function ignoreDoublePresses() {
  let last = {};
  const drop = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("click", (event) => {
    const button = event.target.closest("button");
    // The browser counts neither presses of a key nor clicks between which the pointer slipped.
    const isTooSoon = button && button === last.button && event.timeStamp - last.at < DOUBLE_CLICK_MS;
    last = { button, at: event.timeStamp };
    const acts = event.target.closest("button, .tile, #viewer") && !event.target.closest("input, label");
    if (acts && (event.detail > 1 || isTooSoon)) drop(event);
  }, { capture: true });
  addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") drop(event);
  }, { capture: true });
}

// Reloaded at once, the page would tell the user to clear the task that has just been cleared.
async function waitForGate() {
  toast("Saved. Airflow is running the gate again, to update the asset.");
  const deadline = Date.now() + GATE_WAIT_MS;
  while (Date.now() < deadline) {
    await new Promise((resume) => setTimeout(resume, 1000));
    const html = await fetch(location.href).then((response) => response.text(), () => "");
    if (!new DOMParser().parseFromString(html, "text/html").querySelector(".asset-behind")) return;
  }
}

function wirePostButton(button) {
  const text = button.textContent;
  const rest = () => {
    button.classList.remove("asking");
    button.textContent = text;
  };
  // A button that is truly disabled would lose the focus, and the keyboard its place.
  const lockAll = (locked) => {
    for (const each of all("[data-post]")) each.setAttribute("aria-disabled", locked);
  };
  button.addEventListener("blur", rest);
  button.addEventListener("keydown", ({ key }) => key === "Escape" && rest());
  button.addEventListener("click", async () => {
    if (button.getAttribute("aria-disabled") === "true") return;
    if (button.dataset.confirm && !button.classList.contains("asking")) {
      button.classList.add("asking");
      button.textContent = button.dataset.confirm;
      return;
    }
    // The lock lasts until the reload, as the page is out of date from here on.
    lockAll(true);
    const answer = await post(button.dataset.post, JSON.parse(button.dataset.body));
    // Only Airflow's own API can clear a task. If that fails, the reloaded page says what remains.
    const last = answer?.next ? await post(answer.next.url, answer.next.body) : answer;
    if (last?.task_instances?.length) await waitForGate();
    if (answer) return location.reload();
    lockAll(false);
    rest();
  });
}

// Only relabelling by suggestion is saved as several decisions, one for each class.
function describe(decisions) {
  if (decisions.length === 1) return decisions[0].text;
  const images = decisions.flatMap(({ tiles }) => tiles).length;
  return `relabel ${images} images as suggested, into ${decisions.length} classes`;
}

// The field for the right class, and the question that it asks about a class it does not know.
class LabelField {
  input = one("#new-label");
  question = one("#label-question");

  constructor() {
    this.input.addEventListener("input", () => this.dropQuestion());
  }

  // The server trims and normalises a label in the same way.
  typed = () => this.input.value.trim().normalize("NFC");
  known = () => [...new Set(all("#labels option").map((option) => option.value.normalize("NFC")))];
  hasFocus = () => document.activeElement === this.input || this.question.contains(document.activeElement);

  focus() {
    this.input.focus();
    this.input.select();
  }

  clear() {
    this.input.value = "";
    this.dropQuestion();
  }

  dropQuestion() {
    this.question.hidden = true;
  }

  // Says what an empty field would do. An open question was about other tiles, so it goes.
  aimAt(tiles) {
    this.dropQuestion();
    const suggestions = new Set(tiles.map((tile) => tile.dataset.suggested));
    const [first] = suggestions;
    if (suggestions.size > 1) this.input.placeholder = "Each one's suggestion";
    else this.input.placeholder = first ? `Suggested: ${first}` : "Class";
  }

  // Returns a function that forgets it again.
  learn(label) {
    const option = new Option("", label);
    if (!this.known().includes(label)) one("#labels").append(option);
    return () => option.remove();
  }

  // Calls `use` with the typed class if it is known, and else with the reviewer's answer, if any.
  confirm(use) {
    const label = this.typed();
    if (this.known().includes(label)) return use(label);
    const plain = (name) => name.toLowerCase().replace(/\s/g, "");
    const answer = (text, name, className) => {
      const button = Object.assign(document.createElement("button"), { type: "button", className });
      button.textContent = text;
      button.addEventListener("click", () => use(name));
      return button;
    };
    const alike = this.known().filter((name) => plain(name) === plain(label));
    this.question.hidden = false;
    this.question.querySelector("[role=alert]").textContent = `This audit has no class “${label}”.`;
    this.question.querySelector(".answers").replaceChildren(
      ...alike.map((name) => answer(`Use “${name}”`, name, "primary")),
      answer(`Make the new class “${label}”`, label, ""),
    );
    // The focus stays in the field, where a typo can be mended and a second Enter confirms nothing.
    this.input.focus();
  }
}

class Gallery {
  tiles = all(".tile");
  // The file that a group of copies keeps is never swept up with them.
  suspects = all(".tile:not(.kept)");
  field = one("#new-label") && new LabelField();
  current = null;
  unsaved = 0;
  isLoading = false;
  // For each action of the reviewer, the decisions that it was saved as.
  made = [];
  // Keys come faster than answers, and decisions must be recorded in the order they were made.
  queue = Promise.resolve();

  constructor(root) {
    this.data = root.dataset;
    this.controlsHome = one("#controls")?.parentElement;
    for (const tile of this.tiles) {
      tile.addEventListener("click", (event) => this.click(tile, event));
      tile.addEventListener("focusin", () => this.makeCurrent(tile));
      // A shift-click's range starts at the current tile, so the press must not move the focus yet.
      tile.addEventListener("mousedown", (event) => event.shiftKey && event.preventDefault());
    }
    for (const button of all("[data-action]")) {
      button.addEventListener("click", () => this.decide(button.dataset.action));
    }
    one("[data-select-all]")?.addEventListener("click", () => this.selectAll());
    one("[data-undo]").addEventListener("click", () => this.undo());
    one("#viewer").addEventListener("click", ({ target }) => {
      if (target.id === "viewer" || target.closest("[data-close]")) this.close();
    });
    document.addEventListener("keydown", (event) => this.press(event));
    // Leaving would drop the decisions that are still on their way.
    const afterSaving = (event, leave) => {
      if (!this.unsaved) return;
      event.preventDefault();
      this.queue.then(() => one(".unsaved") || leave());
    };
    for (const link of all("a[href]")) {
      link.addEventListener("click", (event) => afterSaving(event, () => link.click()));
    }
    const filters = one("#gallery form");
    filters.addEventListener("change", () => filters.requestSubmit());
    filters.addEventListener("submit", (event) => afterSaving(event, () => filters.submit()));
  }

  box = (tile) => tile?.querySelector("input");
  selection = () => this.tiles.filter((tile) => this.box(tile)?.checked);
  isOpen = () => !one("#viewer").hidden;

  targets() {
    const selected = this.isOpen() ? [] : this.selection();
    return selected.length ? selected : [this.current].filter(Boolean);
  }

  select(tiles, checked) {
    for (const tile of tiles) if (this.box(tile)) this.box(tile).checked = checked;
    const count = this.selection().length;
    one("#selected")?.replaceChildren(count ? `${count} selected` : "");
    this.field?.aimAt(this.targets());
  }

  selectAll() {
    this.select(this.suspects, this.selection().length < this.suspects.length);
  }

  click(tile, event) {
    if (event.shiftKey) {
      const ends = [tile, this.current ?? tile].map((each) => this.tiles.indexOf(each));
      const range = this.tiles.slice(Math.min(...ends), Math.max(...ends) + 1);
      this.select(range.filter((each) => this.suspects.includes(each)), true);
    } else if (event.target === this.box(tile)) {
      this.select([tile], event.target.checked);
    }
    this.focus(tile);
    if (!event.shiftKey && event.target !== this.box(tile)) this.open();
  }

  // Only the current tile is a stop for Tab. Otherwise the way to a button would lead over other
  // tiles, and the button would act on the last of them.
  makeCurrent(tile) {
    if (tile === this.current) return;
    this.current = tile;
    for (const each of this.tiles) {
      each.classList.toggle("current", each === tile);
      each.tabIndex = each === tile ? 0 : -1;
    }
    this.field?.aimAt(this.targets());
  }

  focus(tile) {
    if (!tile) return;
    this.makeCurrent(tile);
    tile.focus();
    if (this.isOpen()) this.open();
  }

  move(steps) {
    this.focus(this.tiles[this.current ? this.tiles.indexOf(this.current) + steps : 0]);
  }

  moveRow(direction) {
    const row = this.tiles.filter((tile) => tile.offsetTop === this.tiles[0].offsetTop);
    this.move(direction * row.length);
  }

  async open() {
    const tile = this.current;
    if (!tile) return;
    one("#viewer").hidden = false;
    this.field?.aimAt(this.targets());
    if (this.controlsHome && !one("#viewer #controls")) one("#viewer-controls").append(one("#controls"));
    // No key may decide on an image that is not yet shown.
    this.isLoading = true;
    one("#viewer-content").style.visibility = "hidden";
    const response = await fetch(`${this.data.run}/images/${tile.dataset.tile}`).catch(() => null);
    const markup = response?.ok ? await response.text() : "This image could not be loaded.";
    if (tile !== this.current) return;
    one("#viewer-content").innerHTML = markup;
    one("#viewer-content").style.visibility = "";
    this.isLoading = false;
  }

  close() {
    one("#viewer").hidden = true;
    this.controlsHome?.append(one("#controls"));
    this.field?.aimAt(this.targets());
    this.current?.focus();
  }

  leaveField() {
    this.field.clear();
    if (this.current) this.current.focus();
    else document.activeElement.blur();
  }

  decide(action) {
    if (this.isOpen() && this.isLoading) return;
    const tiles = this.targets();
    if (!tiles.length) return toast("Select an image first.");
    if (this.data.pipeline === "inspect") return this.markAs(action, tiles);
    if (action !== "relabel") return this.apply(action, tiles, () => null);
    if (this.field.typed()) return this.field.confirm((label) => this.apply(action, tiles, () => label));

    const suggestion = (tile) => tile.dataset.suggested;
    const left = tiles.filter((tile) => !suggestion(tile));
    if (left.length === tiles.length) {
      toast("No class is suggested here. Type one.");
      return this.field.focus();
    }
    const note = left.length ? `${left.length} with no suggestion left unchanged, and still selected.` : "";
    this.apply(action, tiles.filter(suggestion), suggestion, note);
    this.focus(left[0]);
  }

  moveOnFrom(tiles) {
    this.select(tiles, false);
    const later = this.tiles.slice(this.tiles.indexOf(tiles.at(-1)) + 1);
    this.focus(later.find((tile) => this.suspects.includes(tile)) ?? tiles.at(-1));
  }

  markAs(action, tiles) {
    this.moveOnFrom(tiles);
    const body = { action, tiles: tiles.map((tile) => Number(tile.dataset.tile)), report: this.data.report };
    this.enqueue(async () => {
      const answer = await post(`${this.data.run}/marks`, body);
      for (const tile of tiles) tile.classList.toggle("unsaved", !answer);
      if (!answer) return;
      for (const tile of tiles) this.mark(tile, answer.badge, action !== "clear");
      toast(answer.text);
    });
  }

  apply(action, tiles, labelOf, note = "") {
    this.field.clear();
    this.moveOnFrom(tiles);
    // The server takes one label a request.
    const groups = [...new Set(tiles.map(labelOf))].map((label) => ({
      label,
      tiles: tiles.filter((tile) => labelOf(tile) === label),
      forgetLabel: label && this.field.learn(label),
    }));
    this.enqueue(() => this.save(action, groups, note));
  }

  enqueue(work) {
    this.unsaved += 1;
    this.queue = this.queue.then(work).finally(() => (this.unsaved -= 1));
  }

  async save(action, groups, note) {
    const saved = [];
    for (const { label, tiles, forgetLabel } of groups) {
      const numbers = tiles.map((tile) => Number(tile.dataset.tile));
      const body = { action, label, tiles: numbers, report: this.data.report };
      const answer = await post(`${this.data.run}/decisions`, body);
      for (const tile of tiles) tile.classList.toggle("unsaved", !answer);
      if (answer) {
        const before = tiles.map((tile) => this.mark(tile, answer.badge, true));
        saved.push({ number: answer.number, text: answer.text, tiles, before, forgetLabel });
      } else {
        forgetLabel?.();
      }
    }
    if (saved.length) this.made.push(saved);
    // News of the part that was saved must not cover the reason why another was not.
    if (saved.length === groups.length) toast(`Saved: ${describe(saved)}. ${note}`.trim(), { undo: true });
  }

  undo() {
    this.enqueue(async () => {
      const decisions = this.made.at(-1);
      if (!decisions) return toast("Nothing to undo here. The data set's page lists earlier decisions.");
      const text = describe(decisions);
      const first = decisions[0].tiles[0];
      // After a failure, those that still stand are left for the next try.
      while (decisions.length) {
        const { number, tiles, before, forgetLabel } = decisions.at(-1);
        if (!(await post(this.data.undoUrl, { number }))) return;
        decisions.pop();
        tiles.forEach((tile, n) => this.mark(tile, ...before[n]));
        forgetLabel?.();
      }
      this.made.pop();
      // Outside the field, the rest of a name that is being typed would be taken for commands.
      if (!this.field.hasFocus()) this.focus(first);
      toast(`Undone: ${text}.`, { undo: this.made.length > 0 });
    });
  }

  // Returns the arguments that would put the tile back as it was.
  mark(tile, text, settled) {
    const badge = tile.querySelector(".decided");
    const before = [badge.textContent, tile.classList.contains("settled")];
    badge.textContent = text;
    tile.classList.toggle("settled", settled);
    return before;
  }

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    const { target } = event;
    const deciding = this.data.pipeline === "inspect" ? {
      g: () => this.decide("good"),
      d: () => this.decide("defective"),
      c: () => this.decide("clear"),
    } : {
      k: () => this.decide("keep"),
      r: () => this.decide("remove"),
      l: () => this.field.focus(),
      u: () => this.undo(),
    };
    const reviewing = one("[data-action]") && !event.repeat && {
      ...deciding,
      a: () => this.selectAll(),
      " ": () => this.select([this.current], !this.box(this.current)?.checked),
    };
    const keys = this.field?.hasFocus() ? {
      enter: () => this.decide("relabel"),
      escape: () => this.leaveField(),
    } : {
      ...reviewing,
      arrowleft: () => this.move(-1),
      arrowright: () => this.move(1),
      arrowup: () => this.moveRow(-1),
      arrowdown: () => this.moveRow(1),
      enter: () => (this.isOpen() ? this.close() : this.open()),
      escape: () => (this.isOpen() ? this.close() : this.select(this.tiles, false)),
      h: () => one("#show-heat")?.click(),
      n: () => one("[rel=next]")?.click(),
      p: () => one("[rel=prev]")?.click(),
    };
    const key = event.key.toLowerCase();
    const isTheControls = target.matches("select")
      || (target.matches("a, button, .toolbar [type=checkbox]") && ["enter", " "].includes(key));
    if (!Object.hasOwn(keys, key) || isTheControls) return;
    event.preventDefault();
    keys[key]();
  }
}

followTheme();
ignoreDoublePresses();
document.addEventListener("DOMContentLoaded", () => {
  all("[data-post]").forEach(wirePostButton);
  if (one("#gallery")) new Gallery(one("#gallery"));
});
