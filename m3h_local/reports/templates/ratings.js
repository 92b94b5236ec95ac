const form = document.querySelector("form");
const scope = `m3h ratings ${header.comparison} ${header.sample}`;
const fields = [...form.querySelectorAll("fieldset")].map((fieldset) => fieldset.dataset.name);
const kept = (name) => drafts.get(`${scope} ${name}`);
const keep = (name, value) => drafts.set(`${scope} ${name}`, value);
const answers = () => fields.map((name) => [name, kept(name)]).filter(([, rating]) => rating);
const isUnsaved = () => JSON.stringify(answers()) !== (kept("saved") ?? "[]");

function show() {
  for (const name of fields) {
    for (const input of form.elements[name]) input.checked = input.value === kept(name);
    form.elements[name][0].closest("fieldset").querySelector("button").hidden = !kept(name);
  }
  if (document.activeElement !== form.elements.rater) form.elements.rater.value = kept("rater") ?? "";
  byId("progress").value = `${answers().length} of ${fields.length} rated`;
  Object.assign(byId("unsaved"), isUnsaved() ? { className: "bad", textContent: "Not saved" } : { className: "good", textContent: answers().length ? "Saved" : "" });
}

function answer(name, value) {
  keep(name, value);
  show();
}

form.oninput = ({ target }) => answer(target.name, target.value);
for (const fieldset of form.querySelectorAll("fieldset")) {
  fieldset.querySelector("button").onclick = () => answer(fieldset.dataset.name, null);
}

form.onsubmit = (event) => {
  event.preventDefault();
  const rater = form.elements.rater.value.trim();
  const ratings = answers().map(([name, rating]) => {
    const [number, position, section] = name.split(" ");
    return { id: key[number].id, source: key[number].sources[position], section, rating: Number(rating) };
  });
  keep("draft", kept("draft") ?? crypto.getRandomValues(new Uint32Array(2)).join("-"));
  const content = { ...header, rater, draft: kept("draft"), saved_at: new Date().toISOString(), ratings };
  download(`ratings-${rater}.json`, JSON.stringify(content, null, 2));
  answer("saved", JSON.stringify(answers()));
};

byId("clear").onclick = () => {
  if (!confirm(`Clear every rating in this browser?${isUnsaved() ? " Some have not been saved." : ""}`)) return;
  for (const name of [...fields, "rater", "draft", "saved"]) keep(name, null);
  show();
};

// Earlier releases kept the whole form as one item.
for (const [name, value] of Object.entries(drafts.get(scope) ?? {})) keep(name, value);
drafts.set(scope, null);
guardDrafts(isUnsaved, show);
show();
