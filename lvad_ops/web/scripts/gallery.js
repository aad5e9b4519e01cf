// The gallery's mouse and keys.

// Only relabelling by suggestion is saved as several decisions, one for each class.
function describe(decisions) {
  if (decisions.length === 1) return decisions[0].text;
  const images = decisions.flatMap(({ tiles }) => tiles).length;
  return `relabel ${images} images as suggested, into ${decisions.length} classes`;
}

class Gallery {
  tiles = all(".tile");
  // The file that a group of copies keeps is never swept up with them.
  suspects = all(".tile:not(.kept)");
  field = one("#new-label") && new LabelField();
  current = null;
  unsaved = 0;
  viewer = new Viewer();
  // For each action of the reviewer, the decisions that it was saved as.
  made = [];
  // Keys come faster than answers, and decisions must be recorded in the order they were made.
  queue = Promise.resolve();

  constructor(root) {
    this.data = root.dataset;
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
    document.addEventListener("click", (event) => {
      const link = event.target.closest("a[href]");
      if (link) afterSaving(event, () => link.click());
    });
    const filters = one("#gallery form");
    filters.addEventListener("change", ({ target }) => {
      // A file that is sought by its name, or that is decided on, may well not be flagged.
      const isSought = ["q", "decision"].includes(target.name) && !["", "none"].includes(target.value);
      const { view } = filters.elements;
      if (isSought) view.value = view.value.startsWith("boxes:") ? "boxes:all" : "all";
      filters.requestSubmit();
    });
    filters.addEventListener("submit", (event) => afterSaving(event, () => filters.submit()));
    this.rememberHeat();
    this.arrive();
  }

  rememberHeat() {
    const heat = one("#show-heat");
    if (!heat) return;
    heat.checked = sessionStorage.getItem("lvad-ops heat") !== "false";
    heat.addEventListener("change", () => sessionStorage.setItem("lvad-ops heat", heat.checked));
  }

  // Carries on from an arrow key that went past the end of another page.
  arrive() {
    const [, end, opened] = location.hash.match(/^#(first|last)(-open)?$/) ?? [];
    if (end) this.focus(this.tiles.at(end === "first" ? 0 : -1));
    if (opened) this.open();
  }

  box = (tile) => tile?.querySelector("input");
  selection = () => this.tiles.filter((tile) => this.box(tile)?.checked);
  isOpen = () => this.viewer.isOpen();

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
    const place = this.current ? this.tiles.indexOf(this.current) + steps : 0;
    const link = !this.tiles[place] && one(place < 0 ? "[rel=prev]" : "[rel=next]");
    if (!link) return this.focus(this.tiles[place]);
    link.hash = `${place < 0 ? "last" : "first"}${this.isOpen() ? "-open" : ""}`;
    link.click();
  }

  moveRow(direction) {
    const row = this.tiles.filter((tile) => tile.offsetTop === this.tiles[0].offsetTop);
    this.move(direction * row.length);
  }

  open() {
    if (!this.current) return;
    this.viewer.show(`${this.data.run}/images/${this.current.dataset.tile}`);
    this.field?.aimAt(this.targets());
  }

  close() {
    this.viewer.hide();
    this.field?.aimAt(this.targets());
    this.current?.focus();
  }

  leaveField() {
    this.field.clear();
    if (this.current) this.current.focus();
    else document.activeElement.blur();
  }

  decide(action) {
    if (this.isOpen() && this.viewer.isLoading) return;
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
    if (tile === this.current) one(".about .decided")?.replaceChildren(text);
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
      "+": () => this.viewer.zoomBy(1),
      "=": () => this.viewer.zoomBy(1),
      "-": () => this.viewer.zoomBy(-1),
      "/": () => !this.isOpen() && one("[name=q]")?.select(),
      s: () => this.isOpen() && !this.viewer.isLoading && one("[data-similar]")?.click(),
      h: () => one("#show-heat")?.click(),
      n: () => one("[rel=next]")?.click(),
      p: () => one("[rel=prev]")?.click(),
    };
    const key = event.key.toLowerCase();
    const isTheControls = target.matches("select, [type=search]")
      || (target.matches("a, button, .toolbar [type=checkbox]") && ["enter", " "].includes(key));
    if (!Object.hasOwn(keys, key) || isTheControls) return;
    event.preventDefault();
    keys[key]();
  }
}
