// Keeps the front page current. It swaps only the parts that changed, so the reader keeps their place.

const PAUSE_MS = 2000;
const parts = (page) => [...page.body.children];
let drawn = parts(document).map((part) => part.outerHTML);

async function refresh() {
  const version = document.body.dataset.version;
  const reply = await fetch(location.href, { headers: version ? { "If-None-Match": version } : {} });
  if (reply.status === 304) return;
  // The server has escaped every text in it. Anything else comes from a viewer with a new secret.
  if (!reply.headers.get("Content-Type").startsWith("text/html")) throw new Error("Not a page");
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const old = parts(document);
  drawn = parts(page).map((part, place) => {
    const html = part.outerHTML;
    if (html !== drawn[place]) old[place].replaceWith(part);
    return html;
  });
  document.title = page.title;
  document.body.dataset.version = page.body.dataset.version;
}

for (;;) {
  await new Promise((resume) => setTimeout(resume, PAUSE_MS));
  if (document.hidden || !getSelection().isCollapsed) continue;
  const lost = await refresh().then(() => false, () => true);
  document.getElementById("lost").hidden = !lost;
}
