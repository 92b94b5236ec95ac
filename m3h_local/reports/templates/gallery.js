const PAGE = 20;
const byId = (id) => document.getElementById(id);
const filters = byId("filters");
let matching = [];
let start = 0;

// The same order on every visit, so that a random sample can be labelled over several.
let seed = parseInt(data.key.slice(0, 8), 16) % 2147483646 + 1;
data.rows.forEach((row, number) => Object.assign(row, { number, lot: (seed = (seed * 48271) % 2147483647) }));

const orders = {
  input: () => 0,
  unsure: (a, b) => (a.confidence ?? 2) - (b.confidence ?? 2),
  sure: (a, b) => (b.confidence ?? -1) - (a.confidence ?? -1),
  random: (a, b) => a.lot - b.lot,
};

const kinds = {
  all: () => true,
  familiar: (row) => row.unfamiliar === false,
  unfamiliar: (row) => row.unfamiliar,
  errors: (row) => row.error,
  reviewed: (row) => reviews.has(row.number),
  mistakes: (row) => !row.error && !same(row.truth, row.labels),
  cell: (row, truth, given) => truth === given || !(row.labels.includes(truth) || row.truth.includes(given)),
};

const plain = (text) => text.normalize("NFC").toLowerCase();

function applyFilters() {
  const chosen = Object.fromEntries(new FormData(filters));
  const [truth, given] = [data.labels[chosen.truth], data.labels[chosen.given]];
  const words = plain(chosen.search).split(/\s+/).filter(Boolean);
  const hasWords = (row) => {
    row.words ??= plain([row.id, row.text, ...row.sections, row.error].join(" "));
    return words.every((word) => row.words.includes(word));
  };
  const isInRange = (shown) => shown >= (chosen.lowest || 0) && shown <= (chosen.highest || 100);
  matching = data.rows.filter(
    (row) =>
      kinds[chosen.show](row, truth, given) &&
      (!truth || row.truth.includes(truth)) &&
      (!given || row.labels.includes(given)) &&
      (chosen.given !== "none" || (!row.error && !row.labels.length)) &&
      (!(chosen.lowest || chosen.highest) || (!row.error && isInRange(Math.round(100 * row.confidence)))) &&
      (!words.length || hasWords(row)),
  );
  matching.sort(orders[chosen.order]);
  showPage(0);
}

function showPage(first) {
  start = first;
  const shown = matching.slice(start, start + PAGE);
  const [from, to, total] = [start + 1, start + shown.length, matching.length].map((n) => n.toLocaleString("en"));
  byId("cards").replaceChildren(...shown.map(card));
  byId("position").value = shown.length ? `${from}–${to} of ${total}` : "No meme matches";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE >= matching.length;
}

function goToMemes() {
  byId("memes").focus({ preventScroll: true });
  byId("memes").scrollIntoView();
}

for (const [id, step] of [["previous", -PAGE], ["next", PAGE]]) {
  byId(id).onclick = () => {
    showPage(start + step);
    goToMemes();
  };
}

for (const button of document.querySelectorAll("[data-truth]")) {
  button.onclick = () => {
    filters.reset();
    for (const [name, value] of Object.entries({ ...button.dataset, show: "cell" })) filters.elements[name].value = value;
    applyFilters();
    goToMemes();
  };
}

filters.oninput = applyFilters;
filters.onsubmit = (event) => event.preventDefault();
applyFilters();
