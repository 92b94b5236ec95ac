const address = (path) => path + location.search;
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
// Whether the notice is that the server cannot be reached, and so goes when it can.
let isCutOff = false;
let wasKeyDropped = false;
const pictures = new Map();

async function ask(path, body) {
  const post = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(path), post).catch(() => {
    throw Object.assign(new Error("m3h label does not answer. Start it again, and open the address that it prints."), { isCutOff: true });
  });
  const answer = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (!response.ok) throw Object.assign(new Error(answer.error), { item: answer.item, isCutOff: response.status === 403 || response.status > 500 });
  return answer;
}

function notify(text, error) {
  byId("notice").textContent = text;
  isCutOff = Boolean(error?.isCutOff);
}

const veiled = (item, content) => (item.blurred ? blurred(content, item.isScreened ? undefined : "Not yet screened for self-harm") : content);

function showMeme() {
  const [item] = hand;
  ticked = item?.labels ?? (task.multiLabel ? inOrder(item?.earlier ?? []) : []);
  byId("note").value = item?.note ?? "";
  showPost();
  const line = (title, labels, note) => make("p", {}, `${title}: `, make("b", {}, named(labels)), note && [" “", make("bdi", {}, note), "”"]);
  const answers = (item?.answers ?? []).map(({ coder, labels, note }) => line(coder, labels, note));
  const before = { "Agreed before": item?.agreed, "Under the earlier codebook": item?.earlier, "Its label now": !item?.earlier && item?.labels };
  byId("before").replaceChildren(...answers, ...Object.entries(before).filter(([, labels]) => labels).map(([title, labels]) => line(title, labels)));
  showChoices();
}

function showPost() {
  const [item] = hand;
  byId("meme").dataset.row = item?.row ?? "";
  const done = task.settles && wish.order === "useful" ? "No disagreement is waiting." : "No meme is waiting in this order. More may come as they are read.";
  const shown = item && post({ text: item.text, picture: item.picture && address(item.picture) });
  byId("meme").replaceChildren(...(item ? [veiled(item, shown), make("p", { className: "faint", id: "name" }, item.id)] : [make("p", { className: "card" }, done)]));
}

// The labels that have the typed words, those that begin with them first.
function found() {
  const typed = byId("find").value.trim().toLowerCase();
  const rank = (label) => (label.toLowerCase() === typed ? 0 : label.toLowerCase().startsWith(typed) ? 1 : 2);
  return task.labels.filter((label) => label.toLowerCase().includes(typed)).sort((a, b) => rank(a) - rank(b));
}

function showChoices() {
  const [item] = hand;
  const [choices, matching] = [byId("choices"), found()];
  choices.replaceChildren(
    ...task.labels.map((label, at) => {
      const choice = control([make("kbd", {}, keys[at] ?? ""), make("b", {}, label)], () => choose(label), "choice");
      choice.append(make("span", { className: "faint count", title: "Labelled so far" }, number(counts[at])), make("small", {}, task.definitions[at]));
      choice.classList.toggle("suggested", byId("find").value ? label === matching[0] : Boolean(item?.suggested?.includes(label)));
      choice.style.setProperty("--share", percent(item?.scores?.[at] ?? 0));
      const state = { ariaPressed: String(ticked.includes(label)), disabled: !item, hidden: !matching.includes(label) };
      return Object.assign(choice, state, { title: task.definitions[at] });
    }),
  );
  // The definitions stand beside the labels only if all of them fit.
  choices.classList.remove("compact");
  choices.classList.toggle("compact", choices.scrollHeight > choices.clientHeight + 1);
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
  if (fresh && ((fresh.suggested && !current.suggested) || fresh.text !== current.text || fresh.isScreened !== current.isScreened)) {
    // A blur that the user has lifted stays lifted.
    const wasLifted = current.blurred && !byId("meme").querySelector(".blur");
    hand[0] = { ...fresh, labels: current.labels, suggested: current.suggested ?? fresh.suggested, blurred: fresh.blurred && !wasLifted };
    showPost();
    showChoices();
  }
  preload();
}

function preload() {
  for (const row of pictures.keys()) if (!hand.some((item) => item.row === row)) pictures.delete(row);
  for (const { row, picture: path } of hand) if (path && !pictures.has(row)) pictures.set(row, make("img", { src: address(path) }));
}

// One thing at a time. A key that is pressed meanwhile is dropped, since its meme has not been seen.
async function act(change, failure = "Nothing was saved. ") {
  wasKeyDropped = isBusy;
  if (isBusy) return;
  isBusy = true;
  turn++;
  try {
    await change();
    notify(wasKeyDropped ? "A key came before this meme was on show, and was not used." : "");
    showMeme();
    refill().catch((error) => notify(error.message, error));
  } catch (error) {
    notify(failure + error.message, error);
    if (error.item) {
      bringBack(error.item);
      showMeme();
    }
  } finally {
    isBusy = false;
  }
}

function decide(labels) {
  const [item] = hand;
  if (!item) return notify("No meme is on show. Choose others in the menu.");
  const note = byId("note").value;
  act(async () => {
    const agrees = same(labels ?? [], item.suggested ?? [null]);
    showState(await (labels ? ask("decide", { row: item.row, labels, seen: item.labels, agrees, note }) : ask("skip", { row: item.row })));
    hand.shift();
    if (!hand.length) hand = (await ask("upcoming", wish)).items.filter(({ row }) => row !== item.row);
  });
}

const bringBack = (item) => (hand = [item, ...hand.filter(({ row }) => row !== item.row)]);
const inOrder = (labels) => task.labels.filter((label) => labels.includes(label));
const accepted = () => (ticked.length ? ticked : hand[0]?.suggested?.length ? hand[0].suggested : null);

function choose(label) {
  if (!task.multiLabel || label === task.none || !hand.length) return decide([label]);
  if (isBusy) return;
  ticked = ticked.includes(label) ? ticked.filter((own) => own !== label) : inOrder([...ticked.filter((own) => own !== task.none), label]);
  showChoices();
}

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
    if (isCutOff) notify(byId("notice").textContent.startsWith("Nothing was saved") ? "The server is back. Choose again." : "");
    if (asked === turn) showState(state);
    if (!isBusy && (hand.length < 3 || !hand[0].suggested || !hand[0].isScreened)) await refill();
  } catch (error) {
    if (!byId("notice").textContent.includes(error.message)) notify(error.message, error);
  }
  setTimeout(poll, 1000);
}
