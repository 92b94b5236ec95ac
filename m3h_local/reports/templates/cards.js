// Strings among the children become text nodes, so a caption is never read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const percent = (fraction) => `${Math.round(100 * fraction)}%`;
const named = (labels) => labels.join(", ") || "No label";
const same = (some, others) => some.length === others.length && some.every((label) => others.includes(label));

function veiled(content) {
  const button = make("button", { type: "button" }, "May show self-harm. Show it");
  const veil = make("div", { className: "veil" }, content, button);
  content.inert = true;
  button.onclick = () => {
    Object.assign(content, { inert: false, tabIndex: -1 });
    veil.replaceWith(content);
    content.focus({ preventScroll: true });
  };
  return veil;
}

function post(row) {
  const picture = row.picture !== null && make("img", { src: data.pictures[row.picture], alt: "The meme" });
  return make("div", { className: "post" }, picture, make("blockquote", {}, row.text || "(no text)"));
}

function reasoning(row) {
  const entries = Object.values(sectionTitles).flatMap((title, number) =>
    row.sections[number] ? [make("dt", {}, title), make("dd", {}, row.sections[number])] : [],
  );
  const weight = row.weight !== null && row.weight < 1 && `This reasoning has a weight of ${row.weight} in the label.`;
  return make(
    "div",
    {},
    entries.length ? make("dl", {}, entries) : make("p", { className: "faint" }, "No reasoning."),
    weight && make("p", { className: "faint" }, weight),
    row.evidence && evidence(row.evidence),
    row.near.length && neighbours(row),
  );
}

function evidence({ shares, words, coverage }) {
  const parts = Object.entries(shares).filter(([, share]) => share >= 0.005).sort(([, a], [, b]) => b - a);
  const moved = parts.map(([part, share]) => `${part} ${percent(share)}`).join(", ");
  return make(
    "p",
    { className: "evidence" },
    make("b", {}, "Why this label: "),
    moved ? `${moved}.` : "nothing in the meme, only how common the label is.",
    words.length && [" Strongest words:", ...words.flatMap((word) => [" ", make("mark", {}, word)])],
    coverage < 1 && make("span", { className: "faint" }, ` This is the linear head's ${percent(coverage)} of the blend.`),
  );
}

function neighbours(row) {
  const items = row.near.map(([number, similarity]) => {
    const example = data.examples[number];
    const caption = example.text && make("blockquote", {}, example.text);
    return make(
      "li",
      {},
      `${named(example.labels)} `,
      make("span", { className: "faint" }, `${example.id}, similarity ${similarity.toFixed(2)}`),
      caption && (example.veiled ? veiled(caption) : caption),
    );
  });
  return make("details", {}, make("summary", {}, "Nearest labelled examples"), make("ol", {}, items));
}

function scoreLine(row, number, input) {
  const line = make(
    input ? "label" : "div",
    { className: row.labels.includes(data.labels[number]) ? "score given" : "score" },
    input,
    make("span", {}, data.labels[number]),
    make("span", {}, percent(row.scores[number])),
  );
  line.style.setProperty("--share", percent(row.scores[number]));
  return line;
}

function heading(row) {
  const tag = (text, kind) => make("span", { className: `tag ${kind}` }, text);
  return make(
    "header",
    {},
    make("h3", {}, row.error ? "Failed" : named(row.labels)),
    !row.error && tag(`${percent(row.confidence)} confidence`, ""),
    row.truth && tag(`True: ${named(row.truth)}`, same(row.truth, row.labels) ? "good" : "bad"),
    row.unfamiliar && tag("Unfamiliar", "bad"),
    make("span", { className: "faint id" }, row.id),
  );
}

function card(row) {
  const content = make("div", { className: "columns" }, post(row), reasoning(row));
  const verdict = row.error
    ? make("p", { className: "bad" }, row.error)
    : data.withTruth
      ? make("div", {}, data.labels.map((_, number) => scoreLine(row, number)))
      : labelForm(row);
  const body = make("div", { className: "judged" }, row.veiled ? veiled(content) : content, verdict);
  return make("article", { className: "card" }, heading(row), body);
}
