// Requests to the run, and the vote that this browser has not yet seen confirmed.

const TIMEOUT_MS = 15000;

export const secret = location.hash.slice(1);
// Tells this tab from the same person's others.
const tab = Math.random().toString(36).slice(2);

// One attempt. The status is 0 if no whole reply came.
export async function post(action, body = {}) {
  try {
    const response = await fetch(`api/${action}`, {
      method: "POST",
      headers: { Authorization: `Bearer ${secret}`, "Content-Type": "application/json" },
      body: JSON.stringify({ tab, ...body }),
      signal: action === "watch" ? null : AbortSignal.timeout(TIMEOUT_MS),
      keepalive: action === "leave",
    });
    return { status: response.status, reply: response.ok ? await response.json() : null };
  } catch {
    return { status: 0, reply: null };
  }
}

// Kept across a closed tab. A browser that forbids storage still sends it while the tab is open.
const STORAGE_KEY = `unconfirmed ${secret.slice(0, 6)}`;

export function storedVote() {
  try {
    return JSON.parse(localStorage.getItem(STORAGE_KEY));
  } catch {
    return null;
  }
}

export function storeVote(vote) {
  try {
    if (vote) localStorage.setItem(STORAGE_KEY, JSON.stringify(vote));
    else localStorage.removeItem(STORAGE_KEY);
  } catch {}
}
