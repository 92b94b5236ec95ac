// A row's number to the labels that a person confirmed or chose. The browser keeps them between visits.
const draftName = `m3h corrections ${data.key}`;
const reviews = new Map();
const saveButton = document.getElementById("save");
let isUnsaved = false;

function readDraft() {
  const stored = JSON.parse(localStorage.getItem(draftName));
  reviews.clear();
  for (const [number, labels] of stored ?? []) reviews.set(number, labels);
}

function review(row, labels) {
  withStorage(readDraft); // Another tab may hold the same page.
  if (labels) reviews.set(row.number, labels);
  else reviews.delete(row.number);
  withStorage(() => localStorage.setItem(draftName, JSON.stringify([...reviews])));
  isUnsaved = true;
  showSaveButton();
}

// A browser can forbid storage to local files. Reviews then last as long as the page.
let hasStorage = true;
function withStorage(action) {
  try {
    if (hasStorage) action();
  } catch {
    hasStorage = false;
  }
}

function showSaveButton() {
  saveButton.textContent = `Save ${reviews.size.toLocaleString("en")} reviewed`;
  saveButton.disabled = !reviews.size;
}

function labelForm(row) {
  const box = () => make("input", { type: data.multiLabel ? "checkbox" : "radio", name: "label" });
  const boxes = data.labels.map(box);
  const none = !data.multiLabel && !data.labels.includes(data.noLabel) && box();
  const button = make("button", { type: "button", className: "quiet" });
  const state = make("output", { className: "good" });
  const form = make(
    "form",
    { ariaLabel: `Labels of ${row.id}` },
    boxes.map((input, number) => scoreLine(row, number, input)),
    none && make("label", { className: "score" }, none, make("span", {}, "None of these")),
    make("div", { className: "review" }, button, state),
  );
  const show = () => {
    const labels = reviews.get(row.number);
    boxes.forEach((input, number) => (input.checked = (labels ?? row.labels).includes(data.labels[number])));
    if (none) none.checked = labels?.length === 0;
    button.textContent = labels ? "Undo" : "Confirm";
    state.value = !labels ? "" : same(labels, row.labels) ? "Confirmed" : "Changed";
  };
  form.onchange = () => {
    review(row, data.labels.filter((_, number) => boxes[number].checked));
    show();
  };
  button.onclick = () => {
    review(row, reviews.has(row.number) ? null : row.labels);
    show();
  };
  form.onsubmit = (event) => event.preventDefault();
  show();
  return form;
}

function asTableRow([number, labels]) {
  const row = data.rows[number];
  return {
    id: row.id,
    image: row.image,
    labels: labels.length ? labels : [data.noLabel],
    review: same(labels, row.labels) ? "confirmed" : "changed",
    ocr_text: row.text,
    ocr_source: row.sources[0],
    ...Object.fromEntries(Object.keys(sectionTitles).map((name, at) => [name, row.sections[at]])),
    reasoning_source: row.sources[1],
    format_version: data.version,
  };
}

function save() {
  withStorage(readDraft);
  const lines = [...reviews].sort(([a], [b]) => a - b).map((entry) => `${JSON.stringify(asTableRow(entry))}\n`);
  const href = URL.createObjectURL(new Blob(lines, { type: "application/octet-stream" }));
  make("a", { href, download: "corrections.jsonl" }).click();
  isUnsaved = false;
}

if (saveButton) {
  withStorage(readDraft);
  showSaveButton();
  saveButton.onclick = save;
  addEventListener("beforeunload", (event) => isUnsaved && !hasStorage && event.preventDefault());
}
