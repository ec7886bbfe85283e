const REFRESH_MS = 2000;
const TIMEOUT_MS = 30000;
// A page that was opened as http://user:token@host may not fetch relative addresses.
const root = location.origin + location.pathname;
const [refusal, outage] = ["refusal", "outage"].map((id) => document.getElementById(id));

class Unreachable extends Error {}

async function ask(path, options) {
  const response = await fetch(root + path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
  if (response?.ok) return response;
  const problem = await response?.json().catch(() => null);
  throw problem?.error ? new Error(problem.error) : new Unreachable("The service does not answer.");
}

// Nodes are changed in place, so that the focus, a choice in a list and selected text all survive.
function update(node, fresh) {
  if (node.isEqualNode(fresh)) return;
  if (node.nodeType !== Node.ELEMENT_NODE) return void (node.nodeValue = fresh.nodeValue);
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) node.setAttribute(name, value);
  let next = node.firstChild;
  for (const child of [...fresh.childNodes]) {
    const fits = (one) => one.nodeName === child.nodeName && one.id === child.id;
    let same = next;
    while (same && !fits(same)) same = child.nodeType === Node.ELEMENT_NODE ? same.nextSibling : null;
    if (!same) {
      node.insertBefore(child, next);
      continue;
    }
    while (next !== same) next = drop(next);
    next = same.nextSibling;
    update(same, child);
  }
  while (next) next = drop(next);
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

let asked = 0;
async function refresh() {
  const turn = ++asked;
  try {
    const fresh = new DOMParser().parseFromString(await (await ask("")).text(), "text/html");
    if (turn !== asked) return; // a later answer is newer
    for (const part of document.querySelectorAll("[data-live]")) update(part, fresh.getElementById(part.id));
    outage.textContent = "";
  } catch (error) {
    outage.textContent = `${error.message} This page is out of date, and keeps trying.`;
  }
}

async function post(path, body) {
  refusal.textContent = "";
  try {
    await ask(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });
  } catch (error) {
    if (!(error instanceof Unreachable)) refusal.textContent = error.message;
    refusal.scrollIntoView({ block: "nearest" });
  }
  await refresh();
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const { offer, gpu } = event.target.elements;
  post("api/jobs", { offer: offer.value, gpu: gpu.value || null });
});

// By the second click of a double click, another button may have moved under the pointer.
document.addEventListener("click", ({ target, detail }) => {
  if (target.dataset.post && detail < 2) post(target.dataset.post);
});

(async () => {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden) await refresh();
  }
})();
