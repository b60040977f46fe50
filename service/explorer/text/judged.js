// One row's verdict, with the words that make it unusual marked in its texts.

import { element, number } from "../shared/dom.js";
import { badge, figures } from "../shared/verdicts.js";

const NEGLIGIBLE = 0.1; // of the first reason

/** `texts` maps a column's name to its text. */
export function judged(texts, verdict, reasons) {
  const tells = ({ contribution }, rank) =>
    rank === 0 || contribution > NEGLIGIBLE * Math.abs(reasons[0].contribution);
  const telling = verdict.is_ood ? reasons.filter(tells) : [];
  const paragraphs = [...texts].map(([name, text]) =>
    marked(text, telling.filter(({ column }) => column === name)),
  );
  const cells = telling.filter(({ column }) => !texts.has(column)).map(cell);
  return element(
    "li",
    {},
    element("div", {}, ...paragraphs, ...cells),
    element("div", {}, badge(verdict), figures(verdict)),
  );
}

function marked(text, reasons) {
  const characters = [...text]; // the service counts an emoji as one, and JavaScript's strings as two
  const pieces = [];
  let done = 0;
  for (const { start, end, contribution } of reasons.toSorted((a, b) => a.start - b.start)) {
    if (start < done) continue;
    const title = `It adds ${number(contribution, 3)} to the score`;
    pieces.push(characters.slice(done, start).join(""));
    pieces.push(element("mark", { title }, characters.slice(start, (done = end)).join("")));
  }
  return element("p", { className: "words", dir: "auto" }, ...pieces, characters.slice(done).join(""));
}

function cell({ column, value, expected }) {
  const show = (cell) => (typeof cell === "number" ? number(cell) : (cell ?? "missing"));
  return element("p", { className: "cell" }, element("b", {}, column), ` is ${show(value)}, expected ${show(expected)}`);
}
