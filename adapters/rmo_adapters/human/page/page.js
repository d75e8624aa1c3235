// One loop: take a task, wait for a choice, and send it until the server has answered.

import { post, secret, storedVote, storeVote } from "./connection.js";
import {
  CHOSEN, choiceButtons, drawTask, element, showMessage, showNotice, showOnly, showStatus, showVoters,
} from "./display.js";

const POLL_MS = 1000;
// A key pressed twice must not vote on the next task, unread.
const READ_FIRST_MS = 1000;
const SLOW_MS = 3000;
const GONE_MS = 30000;
const KEYS = { arrowleft: "left", a: "left", arrowright: "right", b: "right", t: "tie", s: "skip" };
const ENDINGS = {
  finished: ["Voting has finished", "Thank you. You can close this page."],
  paused: [
    "Voting is paused",
    "The organiser's run stopped before the end. You can close this page: the same link works when it resumes.",
  ],
  failed: [
    "Voting has stopped",
    "The organiser's run failed, and your votes are saved. You can close this page: the same link works if it resumes.",
  ],
};
const NO_TASK = [
  "Nothing for you just now",
  "You have answered the open tasks, or others are working on them. Wait here, or open your link again later.",
];
const BAD_LINK = [
  "This link doesn't work",
  "It may have been cut off, or cancelled. Copy the whole link from the message that you were sent, " +
    "including the part after #. If that fails, ask the organiser for a new one.",
];

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

let task = null; // The one being read.
let unconfirmed = storedVote();
let last = null; // Their latest choice, as the server has it.
let ending = null;
let silentSince = null;
let active = false;
let act = () => {}; // Takes a choice, "undo" or "resume", when the loop waits for one.
let redraw = () => showMessage("Connecting", "");

// Sets the screen that the page returns to after any trouble.
function show(screen) {
  redraw = screen;
  screen();
}

// One attempt. With no reply to act on, it says why and returns null.
async function attempt(action, body) {
  const started = Date.now();
  const slow = setTimeout(() => showSilence(started), SLOW_MS);
  const { status, reply } = await post(action, body);
  clearTimeout(slow);
  if (status === 401) {
    showMessage(...BAD_LINK);
  } else if (status === 403) {
    showMessage("The server refused this page", "Tell the organiser: public_url must be this page's address.");
  } else if (!reply) {
    showSilence(started);
  } else {
    showReply(reply);
    return ending ? null : reply;
  }
  return null;
}

function showReply(reply) {
  ({ last, ending } = reply);
  silentSince = null;
  if (last && last.task === unconfirmed?.task) setUnconfirmed(null);
  showNotice("");
  showStatus(reply);
  if (reply.voters) show(() => showVoters(reply.voters));
  if (ending) showEnding();
  else redraw();
}

// A browser slows a hidden tab's timers to one a minute, so polling would miss the end of the run.
// It still delivers replies, so a hidden tab keeps a request waiting on the server.
async function watchWhileHidden() {
  for (;;) {
    if (!document.hidden) await new Promise((resolve) => (document.onvisibilitychange = resolve));
    const { reply } = await post("watch");
    if (reply?.ending) showReply(reply);
    if (!reply || reply.ending) await sleep(POLL_MS);
  }
}

async function insist(action, body) {
  for (;;) {
    const reply = await attempt(action, body);
    if (reply) return reply;
    await sleep(POLL_MS);
  }
}

function setUnconfirmed(vote) {
  storeVote((unconfirmed = vote));
}

function aboutUnconfirmed() {
  if (!unconfirmed) return "";
  if (ending === "finished") return " Your last choice came too late to count.";
  return ` Your choice (${CHOSEN[unconfirmed.choice]}) is kept in this browser, and will be sent when the server is back.`;
}

function showEnding() {
  const [title, text] = ENDINGS[ending];
  if (element("voters").hidden) showMessage(title, text + aboutUnconfirmed());
  else showNotice(`${title}. The terminal that ran it has ${ending === "failed" ? "the cause" : "the result"}.`);
}

function showSilence(since) {
  silentSince ??= since;
  if (ending) return;
  if (!navigator.onLine) {
    showNotice(`You are offline.${aboutUnconfirmed()}`);
  } else if (Date.now() < silentSince + GONE_MS) {
    showNotice(`The server isn't answering. Trying again.${aboutUnconfirmed()}`);
  } else {
    showNotice("");
    showMessage(
      "The server can't be reached",
      "Voting has probably finished or been paused: the organiser can tell you which. " +
        `You can close this page, and open the same link if it resumes.${aboutUnconfirmed()}`,
    );
  }
}

function enableChoices(enabled) {
  for (const button of choiceButtons) button.disabled = !enabled;
}

// Waits for one of `actions`, or for `poll`, which runs every second, to return something.
async function waitFor(actions, poll) {
  let waiting = true;
  const outcome = await new Promise(async (resolve) => {
    act = (action) => actions.includes(action) && resolve(action);
    while (await sleep(POLL_MS).then(() => waiting)) {
      const news = await poll();
      if (news) resolve(news);
    }
  });
  waiting = false;
  return outcome;
}

// Swapping the task under a reader could send their vote to answers that they haven't read.
async function interrupt(title, text) {
  show(() => showMessage(title, text, "resume"));
  element("resume").focus();
  if ((await waitFor(["resume", "undo"], () => attempt("status").then(() => null))) === "undo") await undo();
}

async function undo() {
  const { undone } = await insist("undo", { task: last.task });
  if (!undone) await interrupt("Too late to undo", "That choice has already been counted.");
}

async function send(vote) {
  setUnconfirmed(vote);
  const { outcome, standing } = await insist("vote", vote);
  setUnconfirmed(null);
  if (standing && standing !== vote.choice) {
    await interrupt(
      "You had already answered that task",
      `In another tab you chose "${CHOSEN[standing]}". That stands, and "${CHOSEN[vote.choice]}" wasn't counted.`,
    );
  } else if (outcome === "refused" && vote.choice !== "skip") {
    await interrupt("Your vote wasn't counted", "That task went to someone else, or it isn't needed now.");
  }
}

async function judge() {
  const { id } = task;
  drawTask(task);
  show(() => showOnly("task", "choices", "view"));
  scrollTo(0, 0);
  const reading = setTimeout(enableChoices, READ_FIRST_MS, true);
  const action = await waitFor([...Object.keys(CHOSEN), "undo"], async () => {
    // Only a sign of life renews the lease: a tab left open does not.
    const body = { task: id, active };
    active = false;
    return (await attempt("keep", body))?.yours === false && "lost";
  });
  clearTimeout(reading);
  enableChoices(false);
  if (action === "undo") await undo();
  else if (action !== "lost") await send({ task: id, choice: action });
  else if (last?.task === id) await interrupt("You answered that task in another tab", "");
  else await interrupt("That task is no longer yours", "It went to someone else while you were away, or it isn't needed now.");
}

// True if there is a task. A tab that nobody looks at must not hold one that others could do.
async function take() {
  const reply = document.hidden ? null : await attempt("take", { plain: element("plain").checked });
  task = reply?.task;
  if (reply && !task && !reply.voters) show(() => showMessage(...NO_TASK));
  else if (document.hidden && !ending && element("voters").hidden) show(() => showMessage("Connecting", ""));
  return Boolean(task);
}

async function work() {
  enableChoices(false);
  if (unconfirmed) await send(unconfirmed);
  for (;;) {
    if ((await take()) || (await waitFor(["undo"], take)) !== "undo") await judge();
    else await undo();
  }
}

for (const button of choiceButtons) button.onclick = () => act(button.dataset.choice);
for (const id of ["undo", "resume"]) element(id).onclick = () => act(id);
element("plain").onchange = async ({ target: { checked } }) => {
  const again = (await attempt("take", { plain: checked }))?.task;
  if (again && again.id === task?.id && checked === element("plain").checked) drawTask(again);
};
for (const type of ["pointermove", "pointerdown", "keydown", "wheel", "touchmove"]) {
  addEventListener(type, () => (active = true), { passive: true });
}
addEventListener("keydown", (event) => {
  if (event.repeat || event.altKey || event.ctrlKey || event.metaKey) return;
  const key = event.key.toLowerCase();
  if (key === "u" && !element("last").hidden) element("undo").click();
  if (element("task").hidden) return;
  // An arrow also selects text, with Shift, and scrolls a wide table or code that has the focus.
  const { target } = event;
  if (key.startsWith("arrow") && (event.shiftKey || target.scrollWidth > target.clientWidth)) return;
  if (key === "p") element("plain").click();
  choiceButtons.find((button) => button.dataset.choice === KEYS[key])?.click();
});
addEventListener("hashchange", () => location.reload());

if (/^[\w-]+$/.test(secret)) {
  addEventListener("pagehide", () => post("leave"));
  work();
  watchWhileHidden();
} else {
  showMessage(...BAD_LINK);
}
