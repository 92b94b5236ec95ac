// The labels that a person confirmed or chose. They are kept by the meme's content, so they outlast the page.
// Those of a random sample are kept apart, since a hand-picked meme would bias it.
const reviewSets = {
  corrections: { scope: data.task, file: "corrections.jsonl", noun: "reviewed" },
  sample: { scope: `${data.task} sample ${location.pathname}`, file: "random-sample.jsonl", noun: "of the random sample" },
};
let reviewSet = reviewSets.corrections;
let reviews = new Map();
let savedReviews = {};
const saveButton = byId("save");
const reviewName = (row) => `m3h review ${reviewSet.scope} ${row.key}`;
const savedName = () => `m3h saved ${reviewSet.scope} ${location.pathname}`;

function readReviews() {
  // Listing the names first spares a large page one look-up for each meme.
  let names = drafts.kept.keys();
  drafts.use(() => (names = Object.keys(localStorage)));
  const present = new Set(names);
  const found = data.rows.filter((row) => present.has(reviewName(row))).map((row) => [row, drafts.get(reviewName(row))]);
  reviews = new Map(found.filter(([, labels]) => labels));
  savedReviews = drafts.get(savedName()) ?? {};
}

const isLearnt = (row) => row.trained && reviews.has(row) && same(row.trained, reviews.get(row).length ? reviews.get(row) : [data.noLabel]);
const isSaved = (row) => isLearnt(row) || JSON.stringify(savedReviews[row.key]) === JSON.stringify(reviews.get(row));
const countUnsaved = () => data.rows.filter((row) => (reviews.has(row) || savedReviews[row.key]) && !isSaved(row)).length;

function showReviews() {
  readReviews();
  const unsaved = countUnsaved();
  saveButton.textContent = `Save ${reviews.size.toLocaleString("en")} ${reviewSet.noun}`;
  saveButton.disabled = !reviews.size;
  Object.assign(byId("unsaved"), {
    className: unsaved ? "bad" : "good",
    value: unsaved ? `${unsaved.toLocaleString("en")} not saved` : reviews.size ? "All saved" : "",
  });
  for (const form of byId("cards").querySelectorAll("form")) form.refresh();
}

function labelForm(row) {
  const box = () => make("input", { type: data.multiLabel ? "checkbox" : "radio", name: "label" });
  const boxes = data.labels.map(box);
  const none = !data.multiLabel && !data.labels.includes(data.noLabel) && box();
  const review = (labels) => {
    drafts.set(reviewName(row), labels);
    drafts.set(`${reviewName(row)} at`, labels && new Date().toISOString());
    showReviews();
  };
  // If another tab has reviewed it meanwhile, that stands.
  const confirm = button("Confirm", () => review(drafts.get(reviewName(row)) ?? row.labels));
  const undo = button("Undo", () => review(null));
  const state = make("output", {});
  const form = make(
    "form",
    { ariaLabel: `Labels of ${row.id}` },
    boxes.map((input, number) => scoreLine(row, number, input)),
    none && make("label", { className: "score" }, none, make("span", {}, "None of these")),
    make("div", { className: "review" }, confirm, state, undo),
  );
  form.refresh = () => {
    const labels = reviews.get(row);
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

function asTableRow([row, labels]) {
  return {
    id: row.id,
    image: row.image,
    image_hash: row.hash,
    labels: labels.length ? labels : [data.noLabel],
    review: reviewSet === reviewSets.sample ? "random" : same(labels, row.labels) ? "confirmed" : "changed",
    decided_at: drafts.get(`${reviewName(row)} at`),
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
  download(reviewSet.file, [...reviews].map((entry) => `${JSON.stringify(asTableRow(entry))}\n`).join(""));
  drafts.set(savedName(), Object.fromEntries([...reviews].map(([row, labels]) => [row.key, labels])));
  showReviews();
}

// Earlier releases kept one item for a whole page, by row number.
function adoptOldDraft() {
  const name = `m3h corrections ${data.key}`;
  for (const [number, labels] of drafts.get(name) ?? []) drafts.set(reviewName(data.rows[number]), labels);
  drafts.set(name, null);
}

if (saveButton) {
  adoptOldDraft();
  saveButton.onclick = save;
  guardDrafts(countUnsaved, showReviews);
}
