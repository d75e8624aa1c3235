// Keeps the front page current.

const PAUSE_MS = 2000;
let drawn = document.getElementById("page").cloneNode(true);

// Replaces only what the server changed, so the reader's scrolling, focus and opened parts stay.
function update(shown, before, after) {
  if (before.isEqualNode(after)) return;
  const sameShape =
    before.childNodes.length === after.childNodes.length && before.cloneNode().isEqualNode(after.cloneNode());
  if (!sameShape) return shown.replaceWith(after.cloneNode(true));
  after.childNodes.forEach((child, n) => update(shown.childNodes[n], before.childNodes[n], child));
}

async function refresh() {
  const version = document.body.dataset.version;
  const reply = await fetch(location.href, { headers: version ? { "If-None-Match": version } : {} });
  if (reply.status === 304) return;
  // A viewer that was started again has a new secret, and refuses in plain text.
  if (!reply.headers.get("Content-Type").startsWith("text/html")) throw new Error("Not a page");
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  const page = fresh.getElementById("page");
  update(document.getElementById("page"), drawn, page);
  drawn = page;
  document.title = fresh.title;
  document.body.dataset.version = fresh.body.dataset.version;
}

for (;;) {
  await new Promise((resume) => setTimeout(resume, PAUSE_MS));
  if (document.hidden) continue;
  document.getElementById("lost").hidden = await refresh().then(() => true, () => false);
}
