const token = new URLSearchParams(location.search).get("token");
const address = (path) => `${path}?token=${encodeURIComponent(token)}`;
// N, S and U are taken.
const spareKeys = [..."123456789abcdefghijklmopqrtvwxyz"];
const keys = task.labels.map((label) => (label === task.none ? "n" : spareKeys.shift()));
const wishForm = byId("wish");
let wish = { order: "useful", value: "" };
// The first is the meme on show.
let hand = [];
let ticked = [];
let isBusy = false;
// Counts what this tab has done, so that an answer to an older question can be told and dropped.
let turn = 0;
const undoable = [];
const pictures = new Map();

async function ask(path, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(path), post).catch(() => {
    throw new Error("m3h label does not answer. Start it again, and open the address that it prints.");
  });
  const answer = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (!response.ok) throw Object.assign(new Error(answer.error), { item: answer.item });
  return answer;
}

const notify = (text) => (byId("notice").textContent = text);

function showMeme() {
  const [item] = hand;
  ticked = item?.labels ?? [];
  byId("meme").dataset.row = item?.row ?? "";
  if (item) {
    const shown = post({ text: item.text, picture: item.picture && address(item.picture) });
    byId("meme").replaceChildren(item.blurred ? blurred(shown) : shown, make("p", { className: "faint", id: "name" }, item.id));
  } else {
    byId("meme").replaceChildren(make("p", { className: "card" }, "No meme is waiting in this order. More may come as they are read."));
  }
  showChoices();
}

function showChoices() {
  const [item] = hand;
  byId("choices").replaceChildren(
    ...task.labels.map((label, at) => {
      const choice = control([make("kbd", {}, keys[at] ?? ""), make("b", {}, label)], () => choose(label), "choice");
      choice.append(make("span", { className: "faint count" }, `${number(counts[at])} labelled`), make("small", {}, task.definitions[at]));
      choice.classList.toggle("suggested", Boolean(item?.suggested?.includes(label)));
      choice.style.setProperty("--share", percent(item?.scores?.[at] ?? 0));
      return Object.assign(choice, { ariaPressed: String(ticked.includes(label)), disabled: !item });
    }),
  );
  byId("accept").disabled = !accepted();
}

// The second click of a double click would fall on the next meme.
function control(content, action, className) {
  const onclick = (event) => {
    if (event.detail) event.currentTarget.blur();
    if (event.detail < 2) action();
  };
  return make("button", { type: "button", className, onclick }, content);
}

async function refill() {
  const asked = ++turn;
  const { items } = await ask("upcoming", { ...wish, held: hand.slice(0, 3).map(({ row }) => row) });
  if (asked !== turn) return;
  // What is on show stays, and so do its suggestion and its labels: a key must mean what was seen.
  const [current] = hand;
  hand = current ? [current, ...items.filter(({ row }) => row !== current.row)] : items;
  if (!current) return showMeme(), preload();
  const fresh = items.find(({ row }) => row === current.row);
  if (fresh && ((fresh.suggested && !current.suggested) || fresh.text !== current.text)) {
    const kept = ticked;
    hand[0] = { ...fresh, labels: current.labels, suggested: current.suggested ?? fresh.suggested };
    showMeme();
    ticked = kept;
    showChoices();
  }
  preload();
}

function preload() {
  for (const row of pictures.keys()) if (!hand.some((item) => item.row === row)) pictures.delete(row);
  for (const { row, picture: path } of hand) if (path && !pictures.has(row)) pictures.set(row, make("img", { src: address(path) }));
}

// One thing at a time. A key that is pressed meanwhile is dropped, since its meme has not been seen.
async function act(change) {
  if (isBusy) return;
  isBusy = true;
  turn++;
  try {
    await change();
    notify("");
    showMeme();
    refill().catch((error) => notify(error.message));
  } catch (error) {
    notify(`Nothing was saved. ${error.message}`);
    if (error.item) {
      hand = [error.item, ...hand.filter(({ row }) => row !== error.item.row)];
      showMeme();
    }
  } finally {
    isBusy = false;
  }
}

function decide(labels) {
  const [item] = hand;
  if (!item) return;
  act(async () => {
    const agrees = same(labels ?? [], item.suggested ?? [null]);
    showState(await (labels ? ask("decide", { row: item.row, labels, seen: item.labels, agrees }) : ask("skip", { row: item.row })));
    undoable.push({ item, labels: labels ?? item.labels });
    hand.shift();
    if (!hand.length) hand = (await ask("upcoming", wish)).items.filter(({ row }) => row !== item.row);
  });
}

const inOrder = (labels) => task.labels.filter((label) => labels.includes(label));
const accepted = () => (ticked.length ? ticked : hand[0]?.suggested?.length ? hand[0].suggested : null);

function choose(label) {
  if (!task.multiLabel || label === task.none) return decide([label]);
  if (isBusy) return;
  ticked = ticked.includes(label) ? ticked.filter((own) => own !== label) : inOrder([...ticked.filter((own) => own !== task.none), label]);
  showChoices();
}

function undo() {
  act(async () => {
    // After a reload, it goes on from the last row of the file.
    const [latest] = undoable.length ? [] : (await ask("latest")).items;
    const last = undoable.pop() ?? (latest && { item: { ...latest, labels: null }, labels: latest.labels });
    if (!last) return;
    showState(await ask("decide", { row: last.item.row, labels: last.item.labels, seen: last.labels }));
    hand = [last.item, ...hand.filter(({ row }) => row !== last.item.row)];
  });
}

const actions = {
  Enter: ["accept", "Accept", () => accepted() && decide(accepted())],
  s: ["skip", "Skip", () => decide(null)],
  u: ["undo", "Undo", undo],
};
for (const [key, [id, title, action]] of Object.entries(actions)) {
  byId("actions").append(Object.assign(control([make("kbd", {}, key), ` ${title}`], action, "quiet"), { id }));
}

addEventListener("keydown", (event) => {
  const isTaken = event.target.matches("input[type=search], select") || (event.key === "Enter" && event.target.matches("button:focus-visible"));
  if (isTaken || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const action = keys.includes(key) ? () => choose(task.labels[keys.indexOf(key)]) : actions[key]?.[2];
  if (!action) return;
  event.preventDefault();
  document.querySelector("dialog")?.close();
  action();
});

function follow(order, value) {
  document.activeElement.blur();
  notify("Looking…");
  act(async () => {
    const { items } = await ask("upcoming", { order, value });
    [wish, hand] = [{ order, value }, items];
  });
}

wishForm.elements.order.onchange = ({ target }) => {
  const { phrase } = wishForm.elements;
  phrase.hidden = target.value !== "phrase";
  if (!phrase.hidden) return phrase.focus();
  follow(target.value, target.value === "meme" ? String(hand[0]?.row ?? "") : (target.selectedOptions[0].dataset.label ?? ""));
};
wishForm.onsubmit = (event) => {
  event.preventDefault();
  follow("phrase", wishForm.elements.phrase.value);
};
if (byId("save")) byId("save").onclick = () => ask("run", {}).then(showState, (error) => notify(error.message));

async function poll() {
  try {
    const asked = turn;
    const state = await ask("state");
    if (asked === turn) showState(state);
    if (!isBusy && (hand.length < 3 || !hand[0].suggested)) await refill();
  } catch (error) {
    if (!byId("notice").textContent) notify(error.message);
  }
  setTimeout(poll, 1000);
}

showChoices();
poll();
