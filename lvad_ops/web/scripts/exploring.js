// The table of classes, and the map.

// In pixels. A shorter drag is a click.
const SHORTEST_DRAG = 6;

function makeSortable(table) {
  const heads = [...table.tHead.rows[0].cells];
  heads.forEach((head, column) => head.addEventListener("click", () => {
    // Of counts, the highest are wanted first.
    const rises = head.ariaSort ? head.ariaSort === "descending" : column === 0;
    for (const each of heads) each.ariaSort = null;
    head.ariaSort = rises ? "ascending" : "descending";
    const compare = (a, b) => (column === 0
      ? a.textContent.localeCompare(b.textContent, undefined, { numeric: true })
      : a.dataset.value - b.dataset.value);
    const rows = [...table.tBodies[0].rows];
    rows.sort((a, b) => (rises ? 1 : -1) * compare(a.cells[column], b.cells[column]));
    table.tBodies[0].append(...rows);
  }));
}

function selectOnMap(map) {
  let start = null;
  // The left, top, right and bottom, as shares of the map.
  const edgesTo = (end) => {
    const { left, top, width, height } = map.getBoundingClientRect();
    return [Math.min, Math.max]
      .flatMap((pick) => [(pick(start.x, end.x) - left) / width, (pick(start.y, end.y) - top) / height])
      .map((share) => Math.min(Math.max(share, 0), 1));
  };
  map.parentElement.addEventListener("pointerdown", (event) => (start = event));
  map.addEventListener("dragstart", (event) => event.preventDefault());
  addEventListener("pointermove", (event) => {
    if (!start) return;
    const [left, top, right, bottom] = edgesTo(event);
    const shape = { x: left, y: top, width: right - left, height: bottom - top };
    for (const [name, share] of Object.entries(shape)) one("#region").setAttribute(name, `${100 * share}%`);
  });
  addEventListener("pointerup", (event) => {
    if (start && Math.hypot(event.x - start.x, event.y - start.y) > SHORTEST_DRAG) {
      location.href = `${map.dataset.gallery}&region=${edgesTo(event).map((edge) => edge.toFixed(4))}`;
    }
    start = null;
  });
}
