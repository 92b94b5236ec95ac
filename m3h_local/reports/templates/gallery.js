const PAGE = 20;
const filters = byId("filters");
let matching = [];
let start = 0;

const orders = {
  input: () => 0,
  unsure: (a, b) => (a.confidence ?? 2) - (b.confidence ?? 2),
  sure: (a, b) => (b.confidence ?? -1) - (a.confidence ?? -1),
};

const kinds = {
  all: () => true,
  familiar: (row) => row.unfamiliar === false,
  unfamiliar: (row) => row.unfamiliar,
  unread: (row) => row.unread,
  errors: (row) => row.error,
  reviewed: (row) => reviews.has(row),
  offered: (row) => offers.has(row),
  mistakes: (row) => !row.error && !same(row.truth, row.labels),
  cell: (row, truth, given) => truth === given || !(row.labels.includes(truth) || row.truth.includes(given)),
};

const plain = (text) => text.normalize("NFKC").toLowerCase().replace(/[‘’ʼ`´]/g, "'").replace(/[“”]/g, '"');

// Some scripts have no spaces, and others join small words to their neighbours.
const JOINED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}\p{sc=Hangul}\p{sc=Arabic}\p{sc=Hebrew}]/u;
// With its vowel signs, but not the mark that follows an emoji.
const LETTER = "(?:(?!\\ufe0f)[\\p{L}\\p{M}\\p{N}])";

// A whole word or its plural, or with a star any ending. Joined scripts match anywhere.
function wordPattern(word) {
  const letters = word.replace(/\*$/, "").replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  if (JOINED.test(word) || !/[\p{L}\p{N}]/u.test(word)) return new RegExp(letters, "u");
  const before = new RegExp(`^${LETTER}`, "u").test(word) ? `(?<!${LETTER})` : "";
  const after = new RegExp(`${LETTER}$`, "u").test(word) ? `(?:e?s)?(?!${LETTER})` : "";
  return new RegExp(before + letters + after, "u");
}

function applyFilters(first) {
  const chosen = Object.fromEntries(new FormData(filters));
  const [truth, given] = [data.labels[chosen.truth], data.labels[chosen.given]];
  if (chosen.show === "cell" && !(truth && given)) chosen.show = filters.elements.show.value = "all";
  const patterns = plain(chosen.search).split(/\s+/).filter(Boolean).map(wordPattern);
  const hasWords = (row) => {
    row.words ??= plain([row.id, row.text, ...row.sections, row.error].join(" "));
    return patterns.every((pattern) => pattern.test(row.words));
  };
  const isInRange = (shown) => shown >= (chosen.lowest || 0) && shown <= (chosen.highest || 100);
  matching = data.rows.filter(
    (row) =>
      kinds[chosen.show](row, truth, given) &&
      (!truth || row.truth.includes(truth)) &&
      (!given || row.labels.includes(given)) &&
      (chosen.given !== "none" || (!row.error && !row.labels.length)) &&
      (!(chosen.lowest || chosen.highest) || (!row.error && isInRange(Math.round(100 * row.confidence)))) &&
      (!patterns.length || hasWords(row)),
  );
  matching.sort(orders[chosen.order]);
  showPage(first < matching.length ? first : 0);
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

// The view is kept in the browser's history, so that a reload keeps it and Back returns to the last one.
const view = () => ({ values: Object.fromEntries(new FormData(filters)), start });

function restore(state) {
  filters.reset();
  for (const [name, value] of Object.entries(state?.values ?? {})) filters.elements[name].value = value;
  // A page that was rebuilt may lack an option.
  for (const select of filters.querySelectorAll("select")) if (select.selectedIndex < 0) select.selectedIndex = 0;
  applyFilters(state?.start ?? 0);
}

function stepTo(change) {
  history.replaceState(view(), "");
  history.pushState(null, "");
  change();
  history.replaceState(view(), "");
  byId("memes").focus({ preventScroll: true });
  byId("memes").scrollIntoView();
}

for (const [id, step] of [["previous", -PAGE], ["next", PAGE]]) byId(id).onclick = () => stepTo(() => showPage(start + step));

for (const cell of document.querySelectorAll("[data-truth]")) {
  cell.onclick = () => stepTo(() => restore({ values: { ...cell.dataset, show: "cell" } }));
}

filters.oninput = () => {
  applyFilters(0);
  history.replaceState(view(), "");
};
filters.onsubmit = (event) => event.preventDefault();
// A link to a section adds a step with no view of its own.
addEventListener("popstate", ({ state }) => (state ? restore(state) : history.replaceState(view(), "")));
restore(history.state);
