const form = document.querySelector("form");
const draftName = `m3h ratings ${header.comparison} ${header.sample}`;
const entries = () => Object.fromEntries(new FormData(form));

function showProgress() {
  const rated = form.querySelectorAll(":checked").length;
  form.querySelector("output").value = `${rated} of ${form.querySelectorAll("fieldset").length} rated`;
}

form.addEventListener("input", () => {
  showProgress();
  localStorage.setItem(draftName, JSON.stringify(entries()));
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const { rater, ...given } = entries();
  const ratings = Object.entries(given).map(([name, rating]) => {
    const [number, position, section] = name.split(" ");
    return { id: key[number].id, source: key[number].sources[position], section, rating: Number(rating) };
  });
  const content = JSON.stringify({ ...header, rater: rater.trim(), ratings }, null, 2);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([content], { type: "application/json" }));
  link.download = `ratings-${rater.trim()}.json`;
  link.click();
});

form.addEventListener("reset", () => {
  localStorage.removeItem(draftName);
  setTimeout(showProgress);
});

for (const [name, value] of Object.entries(JSON.parse(localStorage.getItem(draftName) ?? "{}"))) {
  form.elements[name].value = value;
}
showProgress();
