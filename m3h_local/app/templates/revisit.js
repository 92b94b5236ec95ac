// The list of one's own decisions, in which any can be changed alone.
const list = byId("list");
const listedLabel = list.querySelector("select");
const listedCards = list.querySelector(".copies");

function listedCard(item) {
  const picture = item.picture && make("img", { src: `${address(item.picture)}&small`, alt: "The meme" });
  const change = () => {
    list.close();
    act(async () => bringBack(item));
  };
  return make(
    "div",
    { className: "card" },
    veiled(item, make("div", {}, picture, make("blockquote", {}, item.text ?? ""))),
    make("b", {}, named(item.labels)),
    make("div", { className: "faint id" }, item.id),
    item.note && make("div", {}, make("bdi", {}, item.note)),
    button("Change", change, "quiet change"),
  );
}

async function showDecisions(isContinued) {
  try {
    const start = isContinued ? listedCards.children.length : 0;
    const { items, total } = await ask("decisions", { label: listedLabel.value, start });
    if (!isContinued) listedCards.replaceChildren();
    listedCards.append(...items.map(listedCard));
    byId("older").hidden = listedCards.children.length >= total;
    if (!list.open) list.showModal();
  } catch (error) {
    list.close();
    notify(error.message, error);
  }
}

const undo = () =>
  act(async () => {
    const { item, state } = await ask("undo", {});
    showState(state);
    bringBack(item);
  }, "");

listedLabel.onchange = () => showDecisions(false);
byId("older").onclick = () => showDecisions(true);
