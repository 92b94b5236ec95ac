// The keyboard, and the buttons that do the same.
function accept() {
  if (accepted()) return decide(accepted());
  notify(task.multiLabel ? "Tick a label first, or press N for none." : "Nothing is suggested, so press a label's key.");
}

const actions = {
  Enter: ["accept", "Accept", accept],
  s: ["skip", "Skip", () => decide(null)],
  u: ["undo", "Undo", undo],
  ",": ["revisit", "My decisions", () => showDecisions(false)],
  "?": ["define", "Definitions", () => byId("definitions").showModal()],
};
for (const [key, [id, title, action]] of Object.entries(actions)) {
  byId("actions").append(Object.assign(control([make("kbd", {}, key), ` ${title}`], action, "quiet"), { id }));
}
const fields = { "/": byId("find"), ";": byId("note") };

function leave(field, isAccepted) {
  const [label] = found();
  if (field === byId("find") && isAccepted && field.value && !label) return notify("No label has that name.");
  field.blur();
  if (field !== byId("find")) return;
  const isTyped = field.value;
  field.value = "";
  showChoices();
  if (isAccepted && isTyped) choose(label);
}

addEventListener("keydown", (event) => {
  const { target } = event;
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.isComposing || list.open) return;
  if (target.matches("[type=search], [type=text]")) {
    if (event.key === "Escape" || (event.key === "Enter" && target.type === "text")) leave(target, event.key === "Enter");
    return;
  }
  if (event.key === "Enter" && target.matches("button:focus-visible, summary") && target.checkVisibility()) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const action = keys.includes(key) ? () => choose(task.labels[keys.indexOf(key)]) : fields[key] ? () => fields[key].focus() : actions[key]?.[2];
  if (!action) return;
  // This also keeps the key from the menu, where it would pick another order.
  event.preventDefault();
  const open = document.querySelector("dialog[open]");
  open?.close();
  if (!(key === "?" && open === byId("definitions"))) action();
});

byId("find").oninput = showChoices;
addEventListener("resize", showChoices);
showChoices();
poll();
