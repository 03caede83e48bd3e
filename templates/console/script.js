// Every page works without this. It fetches a page again and swaps one part of it in place.

const TYPING_PAUSE_MS = 120;
const USUAL_REFRESH_MS = 700;

/**
 * The element with this id in the page at `address`, or null if that page has none.
 * @param {string} address
 * @param {string} id
 * @param {AbortSignal} [signal]
 * @returns {Promise<{part: HTMLElement | null, problem: string}>}
 */
async function fetchPart(address, id, signal) {
  const html = await fetch(address, { signal }).then((answer) => answer.text()).catch(() => null);
  if (html === null) return { part: null, problem: "The server does not answer." };
  const page = new DOMParser().parseFromString(html, "text/html");
  const problem = page.querySelector("[role=alert]")?.textContent ?? "You are signed out. Reload the page.";
  return { part: page.getElementById(id), problem };
}

/**
 * @param {string} id
 * @param {string} textContent
 */
function notice(id, textContent) {
  return Object.assign(document.createElement("p"), { id, className: "notice bad", textContent });
}

/** @param {HTMLFormElement} form */
function searchAsYouType(form) {
  const id = form.dataset.fills ?? "";
  let latest = new AbortController();
  const search = async (/** @type {AbortSignal} */ signal) => {
    const given = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
    const address = `${form.action}?${new URLSearchParams(given.filter(([, value]) => value))}`;
    const { part, problem } = await fetchPart(address, id, signal);
    if (signal.aborted) return;
    document.getElementById(id)?.replaceWith(part ?? notice(id, problem));
    document.getElementById("announcer")?.replaceChildren(part?.querySelector("[data-summary]")?.textContent ?? problem);
    history.replaceState(null, "", address);
  };
  form.addEventListener("input", () => {
    latest.abort();
    latest = new AbortController();
    const { signal } = latest;
    setTimeout(() => signal.aborted || search(signal), TYPING_PAUSE_MS);
  });
}

/** @param {HTMLElement} shown */
async function keepFresh(shown) {
  const focusable = () => [...shown.querySelectorAll("a, button, summary")];
  while (shown.dataset.live !== undefined) {
    await new Promise((wake) => setTimeout(wake, Number(shown.dataset.live) || USUAL_REFRESH_MS));
    if (document.hidden || !getSelection()?.isCollapsed) continue;
    const { part, problem } = await fetchPart(location.href, shown.id);
    document.getElementById("stalled")?.remove();
    if (!part) shown.before(notice("stalled", problem));
    if (!part || part.isEqualNode(shown)) continue;
    const focused = focusable().find((it) => it === document.activeElement);
    shown.replaceWith(part);
    shown = part;
    // Focus returns only to the very same control, so that a key never lands on another action.
    const same = focused && focusable().find((it) => it.isEqualNode(focused));
    if (same instanceof HTMLElement) same.focus({ preventScroll: true });
  }
}

for (const form of document.forms) {
  if (form.dataset.fills) searchAsYouType(form);
}
for (const part of document.querySelectorAll("[data-live]")) {
  if (part instanceof HTMLElement) keepFresh(part);
}
document.addEventListener("keydown", (event) => {
  const box = document.querySelector("input[type=search]");
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key === "/" && !isTyping && box instanceof HTMLInputElement) {
    event.preventDefault();
    box.select();
  }
});
