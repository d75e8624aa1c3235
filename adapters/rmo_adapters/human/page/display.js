// Everything that is drawn. The HTML that it inserts was escaped by the server.

export const CHOSEN = { left: "A is better", right: "B is better", tie: "Tie", skip: "Skip" };

export const element = (id) => document.getElementById(id);
export const choiceButtons = [...document.querySelectorAll("[data-choice]")];

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function showOnly(...shown) {
  for (const id of ["message", "resume", "task", "choices", "view", "voters"]) {
    element(id).hidden = !shown.includes(id);
  }
}

export function showMessage(title, text, ...besides) {
  setText(element("message-title"), title);
  setText(element("message-text"), text);
  showOnly("message", ...besides);
}

export function showNotice(text) {
  setText(element("notice"), text);
}

export function showStatus({ annotator, votes, last, progress: { cast, most } }) {
  setText(element("who"), annotator ? `${annotator} · ${counted(votes, "vote")}` : "");
  const [bar, words] = element("progress").children;
  element("progress").hidden = false;
  Object.assign(bar, { hidden: !most, max: most || 1, value: cast });
  setText(words, `Everyone: ${most ? `${cast} of at most ${counted(most, "vote")}` : counted(cast, "vote")}`);
  element("last").hidden = !last;
  if (last) {
    setText(element("last").firstElementChild, `Your last choice: ${CHOSEN[last.choice]}`);
    element("undo").disabled = !last.undoable;
  }
}

export function drawTask(task) {
  const count = task.turns.length;
  const turns = task.turns.map(({ prompt, answers: [left, right], reference }, index) => {
    const turn = element("turn").content.firstElementChild.cloneNode(true);
    for (const title of count > 1 ? turn.querySelectorAll("h2") : []) {
      title.append(`, turn ${index + 1} of ${count}`);
    }
    for (const button of turn.querySelectorAll("[data-go]")) {
      button.onclick = () => turn.querySelector(`:scope > .${button.dataset.go}`).scrollIntoView();
    }
    for (const [part, html] of Object.entries({ prompt, left, right, reference })) {
      const card = turn.querySelector(`:scope > .${part}`);
      if (html) card.insertAdjacentHTML("beforeend", html);
      else if (part === "prompt" || part === "reference") card.remove();
    }
    // A click on what scrolls sideways must focus it, so that the arrow keys scroll it.
    for (const box of turn.querySelectorAll("pre:not(.verbatim), table, .unfenced, .formula")) {
      box.tabIndex = box.matches(".formula:not(.display)") ? -1 : 0;
    }
    return turn;
  });
  element("question").textContent = task.question;
  element("task").replaceChildren(...turns);
  element("task").dataset.id = task.id;
}

export function showVoters(html) {
  // Redrawn only on a change, which leaves a selection or a scrolled table alone.
  if (element("voters").shown !== html) element("voters").innerHTML = element("voters").shown = html;
  element("question").textContent = "Who has voted";
  showOnly("voters");
}

// Screen readers announce every write, changed or not.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}
