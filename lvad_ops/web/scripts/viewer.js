// The image that is opened over the gallery.

const ZOOMS = [1, 2, 4, 8];

class Viewer {
  root = one("#viewer");
  content = one("#viewer-content");
  // No key may decide on an image that is not yet shown.
  isLoading = false;
  // The controls that go with it, each with its place on the page.
  controls = all("[data-follows-viewer]").map((control) => [control, control.parentElement]);

  constructor() {
    for (const button of all("[data-zoom]")) {
      button.addEventListener("click", () => this.zoomBy(Number(button.dataset.zoom)));
    }
    this.content.addEventListener("click", (event) => {
      if (event.target.closest(".stage .layers")) this.zoomTo(this.zoom > 0 ? 0 : 2, event);
    });
  }

  isOpen = () => !this.root.hidden;

  async show(url) {
    if (!this.isOpen()) one("#viewer-controls").append(...this.controls.map(([control]) => control));
    this.root.hidden = false;
    this.url = url;
    this.isLoading = true;
    this.content.style.visibility = "hidden";
    const response = await fetch(url).catch(() => null);
    const isExpired = [401, 403].includes(response?.status);
    const failure = isExpired ? "Your login has expired. Reload the page." : "This image could not be loaded.";
    const markup = response?.ok ? await response.text() : failure;
    if (url !== this.url) return;
    this.content.innerHTML = markup;
    const picture = one(".stage img");
    await picture?.decode().catch(() => null);
    if (url !== this.url) return;
    if (picture) this.content.style.setProperty("--ratio", picture.naturalWidth / picture.naturalHeight);
    this.zoomTo(0);
    this.content.style.visibility = "";
    this.isLoading = false;
  }

  hide() {
    this.root.hidden = true;
    for (const [control, home] of this.controls) home.append(control);
  }

  zoomBy(steps) {
    if (this.isOpen()) this.zoomTo(Math.min(Math.max(this.zoom + steps, 0), ZOOMS.length - 1));
  }

  // The place under the pointer, or else in the middle, stays where it is.
  zoomTo(zoom, pointer) {
    const [stage, layers] = [one(".stage"), one(".stage .layers")];
    this.zoom = zoom;
    if (!layers) return;
    const [frame, before] = [stage.getBoundingClientRect(), layers.getBoundingClientRect()];
    const x = pointer?.clientX ?? frame.left + frame.width / 2;
    const y = pointer?.clientY ?? frame.top + frame.height / 2;
    stage.style.setProperty("--zoom", ZOOMS[zoom]);
    stage.classList.toggle("zoomed", zoom > 0);
    const after = layers.getBoundingClientRect();
    stage.scrollBy(
      after.left + ((x - before.left) / before.width) * after.width - x,
      after.top + ((y - before.top) / before.height) * after.height - y,
    );
  }
}
