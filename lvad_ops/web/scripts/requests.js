// Requests that write, and the buttons that make them. In all scripts, text from the data only ever
// goes into textContent, and the viewer's markup is escaped by the server.

const DOUBLE_CLICK_MS = 500;
const GATE_WAIT_MS = 30_000;

const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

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
    const acts = event.target.closest("button, .tile, #viewer") && !event.target.closest("input, label, [data-zoom], .sortable");
    if (acts && (event.detail > 1 || isTooSoon)) drop(event);
  }, { capture: true });
  addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") drop(event);
  }, { capture: true });
}

// Resolves to null if the server does not give it.
async function pageAsItIsNow() {
  const response = await fetch(location.href).catch(() => null);
  return response?.ok ? new DOMParser().parseFromString(await response.text(), "text/html") : null;
}

// Reloaded at once, the page would tell the user to clear the task that has just been cleared.
async function waitForGate() {
  toast("Saved. Airflow is running the gate again, to update the asset.");
  const deadline = Date.now() + GATE_WAIT_MS;
  while (Date.now() < deadline) {
    await new Promise((resume) => setTimeout(resume, 1000));
    if (!(await pageAsItIsNow())?.querySelector(".asset-behind")) return;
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
    if (answer?.dag_run_id) return toast("Airflow has queued the audit. It appears on the data set's page.");
    if (answer) return location.reload();
    lockAll(false);
    rest();
  });
}
