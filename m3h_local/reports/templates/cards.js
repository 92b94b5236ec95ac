// A prediction in the gallery.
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
    row.answers.length && answers(row),
    row.evidence && evidence(row.evidence),
    row.near.length && neighbours(row),
  );
}

function answers(row) {
  const listed = row.answers.map(([label, chance, usual]) => `${label} ${exact(chance)} (usually ${exact(usual)})`);
  return make(
    "p",
    { className: "answers" },
    make("b", {}, "The reasoner's chance of Yes: "),
    `${listed.join(", ")}.`,
    row.evidence && !row.evidence.shares.answers && make("span", { className: "faint" }, " These did not move the label."),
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
      caption && (example.blurred ? blurred(caption) : caption),
    );
  });
  return make("details", {}, make("summary", {}, "Nearest labelled examples"), make("ol", {}, items));
}

const exact = (fraction) => `${(100 * fraction).toFixed(1)}%`;

function scoreLine(row, number, input) {
  const line = make(
    input ? "label" : "div",
    { className: row.labels.includes(data.labels[number]) ? "score given" : "score" },
    input,
    make("span", {}, data.labels[number]),
    row.thresholds && make("span", { className: "faint" }, `needs ${exact(row.thresholds[number])}`),
    make("span", {}, row.thresholds ? exact(row.scores[number]) : percent(row.scores[number])),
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
    !row.error && tag(`${percent(row.confidence)} ${data.isCalibrated ? "confidence" : "score"}`, ""),
    row.truth && tag(`True: ${named(row.truth)}`, same(row.truth, row.labels) ? "good" : "bad"),
    row.unfamiliar && tag("Unfamiliar", "bad"),
    row.unread && tag("Writing not read", "bad"),
    row.language && row.language !== "en" && tag(`Language: ${row.language}`, ""),
    row.lost && tag("Picture missing or replaced", "bad"),
    make("span", { className: "faint id" }, row.id),
  );
}

function card(row) {
  const content = make("div", { className: "columns" }, post({ text: row.text, picture: data.pictures[row.picture] }), reasoning(row));
  const verdict = row.error
    ? make("p", { className: "bad" }, row.error)
    : data.withTruth
      ? make("div", {}, data.labels.map((_, number) => scoreLine(row, number)))
      : labelForm(row);
  const body = make("div", { className: "judged" }, row.blurred ? blurred(content) : content, verdict);
  return make("article", { className: "card" }, heading(row), body);
}
