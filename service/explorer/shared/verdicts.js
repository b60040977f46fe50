// A verdict, as every kind of input has it.

import { element, number } from "./dom.js";

export function badge({ is_ood }) {
  const [className, text] = is_ood ? ["badge ood", "▲ Out of distribution"] : ["badge", "● Normal"];
  return element("span", { className }, text);
}

export function figures(verdict) {
  const names = { log_prob: "log-likelihood", score: "score", p_value: "p-value" };
  const entries = Object.entries(names).map(([field, name]) => {
    const value = element("dd", { className: field, title: verdict[field] }, number(verdict[field]));
    return element("div", {}, element("dt", {}, name), value);
  });
  return element("dl", { className: "figures" }, ...entries);
}
