// Theme, buttons that post, and the gallery's mouse and keys. Text from the data only ever goes
// into textContent; the viewer's markup is escaped by the server.
"use strict";

const DOUBLE_CLICK_MS = 500;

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
    toast(typeof answer.detail === "string" ? answer.detail : "That was refused.", { failed: true });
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
    if (await post(button.dataset.post, JSON.parse(button.dataset.body))) return location.reload();
    lockAll(false);
    rest();
  });
}

class Gallery {
  tiles = all(".tile");
  // The file that a group of copies keeps is never swept up with them.
  suspects = all(".tile:not(.kept)");
  current = null;
  unsaved = 0;
  isLoading = false;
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
    this.current?.focus();
  }

  askForLabel() {
    const field = one("#new-label");
    field.value = this.targets()[0]?.dataset.suggested || field.value;
    field.focus();
    field.select();
  }

  decide(action) {
    if (this.isOpen() && this.isLoading) return;
    const tiles = this.targets();
    const label = action === "relabel" ? one("#new-label").value.trim() : null;
    if (!tiles.length) return toast("Select an image first.");
    if (label === "") return this.askForLabel();
    this.select(tiles, false);
    one("#new-label").value = "";
    const later = this.tiles.slice(this.tiles.indexOf(tiles.at(-1)) + 1);
    this.focus(later.find((tile) => this.suspects.includes(tile)) ?? tiles.at(-1));
    this.unsaved += 1;
    this.queue = this.queue.then(async () => {
      const numbers = tiles.map((tile) => Number(tile.dataset.tile));
      const body = { action, label, tiles: numbers, report: this.data.report };
      const answer = await post(`${this.data.run}/decisions`, body);
      this.unsaved -= 1;
      for (const tile of tiles) tile.classList.toggle("unsaved", !answer);
      if (!answer) return;
      const before = tiles.map((tile) => this.mark(tile, answer.badge, true));
      this.made.push({ number: answer.number, tiles, before });
      toast(`Saved: ${answer.text}`, { undo: true });
    });
  }

  undo() {
    this.queue = this.queue.then(async () => {
      const last = this.made.at(-1);
      if (!last) return toast("Nothing to undo here. The data set's page lists earlier decisions.");
      const answer = await post(this.data.undoUrl, { number: last.number });
      if (!answer) return;
      this.made.pop();
      last.tiles.forEach((tile, n) => this.mark(tile, ...last.before[n]));
      this.focus(last.tiles[0]);
      toast(`Undone: ${answer.text}`, { undo: this.made.length > 0 });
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
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const { target } = event;
    const reviewing = one("[data-action]") && !event.repeat && {
      k: () => this.decide("keep"),
      r: () => this.decide("remove"),
      l: () => this.askForLabel(),
      u: () => this.undo(),
      a: () => this.selectAll(),
      " ": () => this.select([this.current], !this.box(this.current)?.checked),
    };
    const keys = target.id === "new-label" ? {
      enter: () => this.decide("relabel"),
      escape: () => (this.current ? this.current.focus() : target.blur()),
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
