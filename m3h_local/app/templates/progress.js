// How far the labelling, the reading and the learning have come.
const number = (value) => value.toLocaleString("en");
const READABLE_CURVE = 100;
let counts = task.labels.map(() => 0);

function showState(state) {
  counts = state.counts;
  document.querySelectorAll(".choice .count").forEach((cell, at) => (cell.textContent = number(counts[at])));
  Object.assign(byId("bar"), { max: task.settles ? state.labelled + state.awaited : state.memes, value: state.labelled });
  byId("progress").value = [
    task.settles ? `${number(state.labelled)} agreed` : `${number(state.labelled)} of ${number(state.memes)} labelled`,
    state.awaited && `${number(state.awaited)} to decide`,
    state.outdated > state.awaited && `${number(state.outdated)} under an older definition`,
    state.skipped && `${number(state.skipped)} skipped`,
    state.read < state.memes && `${number(state.read)} read so far`,
    state.failed && `${number(state.failed)} unreadable`,
  ].filter(Boolean).join(", ");
  if (state.problem) Object.assign(byId("basis"), { className: "bad", textContent: state.problem });
  if (!state.basis) return;
  if (!state.problem) byId("basis").textContent = `Suggestions are dashed, and come from ${state.basis}.`;
  byId("saving").value = state.saving;
  showCurve(state.curve, state.labelled);
}

function showCurve(curve, labelled) {
  const line = (title, cells) => make("tr", {}, make("th", {}, title), cells.map((cell) => make("td", {}, cell)));
  const points = curve.map(([, score]) => Math.round(100 * score));
  const lines = [line("Labels learnt", curve.map(([size]) => number(size))), line("Macro-F1", points.map(String))];
  byId("curve").replaceChildren(...(curve.length ? lines : []));
  byId("advice").textContent = curve.length
    ? "Averaged over the labels that you have given, and cross-validated on your memes, which are harder than most. " +
      (labelled < READABLE_CURVE
        ? `With fewer than ${READABLE_CURVE} labels it can swing by 30 points, so go on whether it rises or falls.`
        : "While it rises, more labels help.")
    : labelled < 10
      ? "A cross-validated score appears after ten labels."
      : "The cross-validated score is being worked out.";
}
