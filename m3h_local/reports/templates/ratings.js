const form = document.querySelector("form");
const scope = `m3h ratings ${header.comparison} ${header.sample}`;
const fields = [...form.querySelectorAll("fieldset")].map((fieldset) => fieldset.dataset.name);
const nameField = form.elements.rater;
// Each tab has its own rater. Answers that have no name yet are kept under the empty one.
let rater = history.state?.rater ?? "";
const item = (name, whose) => (whose ? `${scope} ${name} by ${whose}` : `${scope} ${name}`);
const kept = (name, whose = rater) => drafts.get(item(name, whose));
const keep = (name, value, whose = rater) => drafts.set(item(name, whose), value);
const answers = (whose = rater) => fields.map((name) => [name, kept(name, whose)]).filter(([, rating]) => rating);
const isUnsaved = (whose = rater) => JSON.stringify(answers(whose)) !== (kept("saved", whose) ?? "[]");
const raters = () => kept("raters", "") ?? [];

function turnTo(name) {
  rater = nameField.value = name;
  history.replaceState({ rater }, "");
  if (name) keep("raters", [...new Set([...raters(), name])], "");
  show();
}

function giveUnnamedTo(name) {
  for (const field of [...fields, "draft", "saved"]) {
    keep(field, kept(field, "") ?? kept(field, name), name);
    keep(field, null, "");
  }
}

// Answers without a name go to the name that is typed next. Those with one never change hands.
function takeName() {
  const name = nameField.value.trim();
  if (name && !rater && answers().length) {
    const question = `${name} already has ratings here. Are those on the page by ${name} too? They will replace any for the same sections.`;
    if (answers(name).length && !confirm(question)) return turnTo("");
    giveUnnamedTo(name);
  }
  turnTo(name);
}

function show() {
  for (const name of fields) {
    for (const input of form.elements[name]) input.checked = input.value === kept(name);
    form.elements[name][0].closest("fieldset").querySelector("button").hidden = !kept(name);
  }
  const others = raters().filter((name) => name !== rater && answers(name).length);
  const listed = others.map((name) => (isUnsaved(name) ? `${name} (not saved)` : name)).join(", ");
  Object.assign(byId("raters"), { hidden: !listed, textContent: `This browser holds ratings by ${listed}. To go on with yours, type your name.` });
  byId("progress").value = `${answers().length} of ${fields.length} rated`;
  Object.assign(byId("unsaved"), isUnsaved() ? { className: "bad", textContent: "Not saved" } : { className: "good", textContent: answers().length ? "Saved" : "" });
}

function answer(name, value) {
  keep(name, value);
  show();
}

form.oninput = ({ target }) => target !== nameField && answer(target.name, target.value);
nameField.onchange = takeName;
for (const fieldset of form.querySelectorAll("fieldset")) {
  fieldset.querySelector("button").onclick = () => answer(fieldset.dataset.name, null);
}

form.onsubmit = (event) => {
  event.preventDefault();
  takeName();
  if (!rater) return;
  const ratings = answers().map(([name, rating]) => {
    const [number, position, section] = name.split(" ");
    return { id: key[number].id, source: key[number].sources[position], section, rating: Number(rating) };
  });
  keep("draft", kept("draft") ?? crypto.getRandomValues(new Uint32Array(2)).join("-"));
  const content = { ...header, rater, draft: kept("draft"), saved_at: new Date().toISOString(), ratings };
  download(`ratings-${rater}.json`, JSON.stringify(content, null, 2));
  answer("saved", JSON.stringify(answers()));
};

byId("next").onclick = () => {
  // The next name would take answers that have none.
  if (!rater && answers().length) return nameField.reportValidity();
  turnTo("");
  scrollTo(0, 0);
};

// Earlier releases kept one rater's answers, with the name among them, and at first as one item.
for (const [name, value] of Object.entries(drafts.get(scope) ?? {})) keep(name, value, "");
drafts.set(scope, null);
const formerRater = kept("rater", "")?.trim();
if (formerRater) giveUnnamedTo(formerRater);
keep("rater", null, "");
guardDrafts(() => ["", ...raters()].some((name) => isUnsaved(name)), show);
turnTo(formerRater || rater);
