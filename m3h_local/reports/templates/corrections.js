// The labels that a person confirmed or chose. A review belongs to one meme of the report at one address, so it
// outlasts the page. Any other review of the same content is only offered.
let reviews = new Map();
let offers = new Map();
let savedReviews = {};
const saveButton = byId("save");
const REVIEWS = `m3h reviewed ${data.task} `;
const FORMER_REVIEWS = `m3h review ${data.task} `;
const reviewName = (row) => `${REVIEWS}${row.content} ${row.key} ${location.pathname}`;
const savedName = `m3h saved ${data.task} ${location.pathname}`;
const labelsOf = (row) => reviews.get(row)?.labels;

const rowsByKey = new Map();
const copiesOf = new Map();
for (const row of data.rows) {
  rowsByKey.set(row.key, row).set(row.formerKey, row);
  if (!copiesOf.has(row.content)) copiesOf.set(row.content, []);
  copiesOf.get(row.content).push(row);
}

// Every review in this browser that may be of a meme of this page, with its row. Only those made here have no `source`.
function* storedReviews() {
  const earlier = "a report of an earlier release";
  // Unlike decodeURI, this bears a stray percent sign.
  const address = (page) => new URLSearchParams(`page=${page.replace(/[+&]/g, encodeURIComponent)}`).get("page");
  for (const name of drafts.names()) {
    if (name.startsWith(REVIEWS)) {
      const [content, key, page] = name.slice(REVIEWS.length).split(" ");
      const copies = copiesOf.get(content);
      const review = copies && drafts.get(name);
      if (!review) continue;
      const row = rowsByKey.get(key) ?? copies.find((copy) => copy.id === review.id) ?? copies[0];
      const source = page === location.pathname ? "an earlier version of this report" : address(page);
      yield [row, name === reviewName(row) ? review : { ...review, source }];
    } else if (name.startsWith(FORMER_REVIEWS)) {
      const words = name.slice(FORMER_REVIEWS.length).split(" ");
      const row = rowsByKey.get(words.at(-1));
      const source = words[0] === "sample" ? `the Random order of ${address(words[1])}` : earlier;
      if (row) yield [row, { labels: drafts.get(name), at: drafts.get(`${name} at`), source }];
    }
  }
  // The first releases kept one item for a whole page, by row number.
  for (const [number, labels] of drafts.get(`m3h corrections ${data.key}`) ?? []) yield [data.rows[number], { labels, source: earlier }];
}

function readReviews() {
  const stored = [...storedReviews()].sort(([, a], [, b]) => (b.at ?? "").localeCompare(a.at ?? ""));
  reviews = new Map(stored.filter(([, review]) => !review.source));
  offers = new Map();
  for (const [row, review] of stored) {
    const others = offers.get(row) ?? [];
    if (!reviews.has(row) && !row.error && !others.some(({ source }) => source === review.source)) offers.set(row, [...others, review]);
  }
  savedReviews = drafts.get(savedName) ?? {};
}

// It keeps its time, so that it cannot undo a later decision in training. A review from another tab stands.
function accept(accepted) {
  for (const [row, { labels, at, source }] of accepted) {
    if (!drafts.get(reviewName(row))) drafts.set(reviewName(row), { id: row.id, labels, at, acceptedFrom: source });
  }
  showReviews();
}

function showOffers() {
  const all = [...offers].flatMap(([row, own]) => own.map((offer) => [row, offer]));
  const lines = [...new Set(all.map(([, offer]) => offer.source))].map((source) => {
    const own = all.filter(([, offer]) => offer.source === source);
    return make("p", {}, `From ${source}: `, button(`Accept ${own.length.toLocaleString("en")}`, () => accept(own)));
  });
  const introduction = "This browser holds reviews of these memes that were made elsewhere. None is saved unless you accept it. To see them, show “Reviewed elsewhere”.";
  redraw(byId("offers"), [make("p", {}, introduction), ...lines]);
  byId("offers").hidden = !lines.length;
}

// The click that gives the window its focus back must still find its button.
function redraw(parent, children) {
  if (parent.textContent !== children.map((child) => child.textContent).join("")) parent.replaceChildren(...children);
}

const isLearnt = (row) => row.trained && reviews.has(row) && same(row.trained, labelsOf(row).length ? labelsOf(row) : [data.noLabel]);
const isSaved = (row) => isLearnt(row) || JSON.stringify(savedReviews[row.key]) === JSON.stringify(labelsOf(row));
const countUnsaved = () => data.rows.filter((row) => (reviews.has(row) || savedReviews[row.key]) && !isSaved(row)).length;

function showReviews() {
  readReviews();
  const unsaved = countUnsaved();
  saveButton.textContent = `Save ${reviews.size.toLocaleString("en")} reviewed`;
  saveButton.disabled = !reviews.size;
  Object.assign(byId("unsaved"), {
    className: unsaved ? "bad" : "good",
    value: unsaved ? `${unsaved.toLocaleString("en")} not saved` : reviews.size ? "All saved" : "",
  });
  showOffers();
  for (const form of byId("cards").querySelectorAll("form")) form.refresh();
}

function labelForm(row) {
  const box = () => make("input", { type: data.multiLabel ? "checkbox" : "radio", name: "label" });
  const boxes = data.labels.map(box);
  const none = !data.multiLabel && !data.labels.includes(data.noLabel) && box();
  const review = (labels) => {
    drafts.set(reviewName(row), labels && { id: row.id, labels, at: new Date().toISOString() });
    showReviews();
  };
  // If another tab has reviewed it meanwhile, that stands.
  const confirm = button("Confirm", () => review(drafts.get(reviewName(row))?.labels ?? row.labels));
  const undo = button("Undo", () => review(null));
  const state = make("output", {});
  const elsewhere = make("div", {});
  const offerLine = (offer) => {
    const made = ["made", offer.id && `on ${offer.id}`, `in ${offer.source}`, offer.at && `on ${offer.at.slice(0, 10)}`];
    const text = `${named(offer.labels)}: a review ${made.filter(Boolean).join(" ")}. `;
    return make("p", { className: "offer" }, text, button("Accept", () => accept([[row, offer]])));
  };
  const form = make(
    "form",
    { ariaLabel: `Labels of ${row.id}` },
    boxes.map((input, number) => scoreLine(row, number, input)),
    none && make("label", { className: "score" }, none, make("span", {}, "None of these")),
    make("div", { className: "review" }, confirm, state, undo),
    elsewhere,
  );
  form.refresh = () => {
    const { labels, acceptedFrom } = reviews.get(row) ?? {};
    const accepted = acceptedFrom && [make("p", { className: "offer faint" }, `Accepted from ${acceptedFrom}.`)];
    redraw(elsewhere, accepted || (offers.get(row) ?? []).map(offerLine));
    boxes.forEach((input, number) => (input.checked = (labels ?? row.labels).includes(data.labels[number])));
    if (none) none.checked = labels?.length === 0;
    undo.hidden = !labels;
    state.className = isSaved(row) ? "good" : "bad";
    state.value = labels ? `${same(labels, row.labels) ? "Confirmed" : "Changed"}, ${isSaved(row) ? "saved" : "not saved"}` : "";
  };
  form.onchange = () => review(data.labels.filter((_, number) => boxes[number].checked));
  form.onsubmit = (event) => event.preventDefault();
  form.refresh();
  return form;
}

function asTableRow(row) {
  const { labels, at } = reviews.get(row);
  return {
    id: row.id,
    image: row.image,
    image_hash: row.hash,
    labels: labels.length ? labels : [data.noLabel],
    review: same(labels, row.labels) ? "confirmed" : "changed",
    decided_at: at ?? null,
    ocr_text: row.text,
    ocr_source: row.sources[0],
    post_text: row.postText ?? undefined,
    ...Object.fromEntries(Object.keys(sectionTitles).map((name, at) => [name, row.sections[at]])),
    reasoning_source: row.sources[1],
    format_version: data.version,
  };
}

function save() {
  readReviews();
  const rows = data.rows.filter((row) => reviews.has(row));
  download("corrections.jsonl", rows.map((row) => `${JSON.stringify(asTableRow(row))}\n`).join(""));
  drafts.set(savedName, Object.fromEntries(rows.map((row) => [row.key, labelsOf(row)])));
  showReviews();
}

if (saveButton) {
  saveButton.onclick = save;
  guardDrafts(countUnsaved, showReviews);
  showReviews();
}
