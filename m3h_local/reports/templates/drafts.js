// Work that the browser keeps until it is saved as a file. Each answer is an item of its own, so two tabs
// cannot erase each other's. A browser can forbid storage, and the work then lasts as long as the page.
const drafts = {
  kept: new Map(),
  hasStorage: true,
  get(name) {
    this.use(() => this.kept.set(name, JSON.parse(localStorage.getItem(name))));
    return this.kept.get(name) ?? null;
  },
  set(name, value) {
    this.kept.set(name, value);
    this.use(() => (value === null ? localStorage.removeItem(name) : localStorage.setItem(name, JSON.stringify(value))));
  },
  names() {
    let names = [...this.kept.keys()];
    this.use(() => (names = Object.keys(localStorage)));
    return names;
  },
  use(action) {
    try {
      if (this.hasStorage) action();
    } catch {
      this.hasStorage = false;
      byId("no-storage").hidden = false;
    }
  },
};

function guardDrafts(isUnsaved, refresh) {
  addEventListener("beforeunload", (event) => !drafts.hasStorage && isUnsaved() && event.preventDefault());
  for (const change of ["storage", "focus"]) addEventListener(change, refresh);
}

function download(name, content) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  make("a", { href, download: name }).click();
}
