// Small helpers for building the page. Strings become text nodes, never markup.

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** The first element within `root` for each selector. */
export const parts = (root, ...selectors) => selectors.map((selector) => root.querySelector(selector));

export function addStyles(url) {
  document.head.append(element("link", { rel: "stylesheet", href: url }));
}

export function number(value, digits = 5) {
  const size = Math.abs(value);
  if (size >= 1e9 || (size < 1e-4 && size > 0)) return Number(value.toPrecision(digits)).toExponential();
  return String(size >= 10 ** digits ? Math.round(value) : Number(value.toPrecision(digits)));
}

export const percent = (share) => `${number(100 * share, 3)}%`;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const mix = (from, to, share) => from + (to - from) * share;
export const clamp = (value, low, high) => Math.min(high, Math.max(low, value));

/** Calls `take` with the files that are dropped on `section`, or chosen with its file input. */
export function onFiles(section, take) {
  const input = section.querySelector("input[type=file]");
  const offer = (files) => files.length && take([...files]);
  input.addEventListener("change", () => {
    offer(input.files);
    input.value = ""; // so that a corrected file of the same name counts as a change
  });
  section.addEventListener("dragover", (event) => {
    event.preventDefault();
    section.classList.add("dragging");
  });
  section.addEventListener("dragleave", () => section.classList.remove("dragging"));
  section.addEventListener("drop", (event) => {
    event.preventDefault();
    section.classList.remove("dragging");
    offer(event.dataTransfer.files);
  });
}
