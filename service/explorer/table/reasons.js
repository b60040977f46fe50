// The cells that make a row unusual, as bars.

import { element, number } from "../shared/dom.js";
import { label, tidyCell, title } from "./columns.js";

const NEGLIGIBLE = 1e-3; // of the first reason

export function reasonBars(schema, reasons) {
  const helpful = reasons.filter(({ contribution }) => contribution > NEGLIGIBLE * reasons[0].contribution);
  if (!helpful.length) return element("p", {}, "No change to one cell would lower the score.");
  const bars = helpful.map(({ column: name, value, expected, contribution }) => {
    const column = schema.columns.find((column) => column.name === name);
    const change = `${label(column, value)} → ${label(column, tidyCell(column, expected))}`;
    const cell = [element("b", {}, title(schema, column)), " ", element("span", {}, change)];
    const fall = element("span", { className: "fall" }, number(contribution, 3));
    const bar = element("progress", { value: contribution / helpful[0].contribution, ariaHidden: "true" });
    return element("li", {}, element("span", { className: "cell" }, ...cell), fall, bar);
  });
  return element("ul", { className: "reasons" }, ...bars);
}
