// A meme's picture and caption, on every page. Strings among the children become text nodes, so a caption is
// never read as markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const byId = (id) => document.getElementById(id);
const button = (text, onclick, className = "quiet") => make("button", { type: "button", className, onclick }, text);
const percent = (fraction) => `${Math.round(100 * fraction)}%`;
const named = (labels) => labels.join(", ") || "No label";
const same = (some, others) => some.length === others.length && some.every((label) => others.includes(label));

function blurred(content, why = "May show self-harm") {
  const lift = () => {
    Object.assign(content, { inert: false, tabIndex: -1 });
    blur.replaceWith(content);
    content.focus({ preventScroll: true });
  };
  const blur = make("div", { className: "blur" }, content, button(`${why}. Show it`, lift, ""));
  content.inert = !byId("unblur").checked;
  return blur;
}

addEventListener("change", ({ target }) => {
  if (target.id !== "unblur") return;
  for (const content of document.querySelectorAll(".blur > :first-child")) content.inert = !target.checked;
});

function enlarge(address) {
  const dialog = make("dialog", { className: "enlarged" }, button("Close", () => dialog.close()), make("img", { src: address, alt: "The meme" }));
  dialog.onclick = () => dialog.close();
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

// Fitted whole, a comic or a banner could not be read, so it scrolls along its long side.
function picture(address) {
  const image = make("img", { src: address, alt: "The meme" });
  const frame = make("button", { type: "button", className: "picture", title: "Enlarge", onclick: () => enlarge(address) }, image);
  const scroller = make("div", { className: "frame" }, frame);
  image.onload = () => {
    scroller.classList.toggle("tall", image.naturalHeight > 1.7 * image.naturalWidth);
    scroller.classList.toggle("wide", image.naturalWidth > 4 * image.naturalHeight);
  };
  image.onerror = () => scroller.replaceWith(make("p", { className: "bad" }, "Its picture cannot be shown."));
  return scroller;
}

function post({ picture: address, text }) {
  return make("div", { className: "post" }, address && picture(address), make("blockquote", {}, text ?? "", text === "" && "(no text)"));
}

// Up and Down are meant to scroll, and in a group of radio buttons they would change the answer.
addEventListener("keydown", (event) => {
  const step = { ArrowDown: 40, ArrowUp: -40 }[event.key];
  if (step && event.target.type === "radio") {
    event.preventDefault();
    scrollBy(0, step);
  }
});

addEventListener("DOMContentLoaded", () => {
  for (const place of document.querySelectorAll("[data-post]")) place.replaceWith(post(JSON.parse(place.dataset.post)));
  for (const content of document.querySelectorAll("[data-blurred]")) {
    const place = make("div", {});
    content.replaceWith(place);
    place.replaceWith(blurred(content));
  }
});
