// What every page does once it has loaded.

const SHORTEST_WAIT_MS = 2000;
const LONGEST_WAIT_MS = 30_000;
const EMPTY_TAB_MS = 30 * 60_000;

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

// Keys go to Airflow's own page until the frame has the focus. Nobody's typing is interrupted.
function takeFocus() {
  if (!window.frameElement?.ownerDocument.activeElement?.matches("input, textarea, select")) window.focus();
}

// A page that waits for a run says what it has seen of it. It reloads once that has changed.
async function followRun(seen) {
  // Most DAGs never start an lvad-ops run, so a tab that has seen none gives up after a while.
  const deadline = seen ? Infinity : Date.now() + EMPTY_TAB_MS;
  for (let wait = SHORTEST_WAIT_MS; Date.now() < deadline; wait = Math.min(1.1 * wait, LONGEST_WAIT_MS)) {
    await new Promise((resume) => setTimeout(resume, wait));
    const now = !document.hidden && (await pageAsItIsNow());
    if (now && now.querySelector("[data-waiting]")?.dataset.waiting !== seen) return location.reload();
  }
}

// A narrow screen shows no heads, and each cell with its title instead.
function titleCells(table) {
  for (const cell of table.querySelectorAll("tbody tr:not(.note) td")) {
    const title = table.tHead?.rows[0].cells[cell.cellIndex]?.textContent;
    if (title && cell.colSpan === 1) cell.dataset.title = title;
  }
}

followTheme();
ignoreDoublePresses();
document.addEventListener("DOMContentLoaded", () => {
  all("[data-post]").forEach(wirePostButton);
  all("table:not(.sortable)").forEach(titleCells);
  all(".sortable").forEach(makeSortable);
  // Once the target is edited, the button would apply another than the one that the form shows.
  one("#threshold + * form")?.addEventListener("input", () => one("#threshold + * [data-post]")?.remove());
  all("#map").forEach(selectOnMap);
  if (one("[data-waiting]")) followRun(one("[data-waiting]").dataset.waiting);
  if (one("#gallery")) {
    takeFocus();
    new Gallery(one("#gallery"));
  }
});
