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
