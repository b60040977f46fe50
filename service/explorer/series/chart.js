// A wide chart of values against row numbers, in SVG. Labels are HTML, so that they keep their size.

import { element, number } from "../shared/dom.js";

const SIZE = 1000;
const MOST_POINTS = 2000;

function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** Draws `values` in the first of `length` places. A null is a gap. Each of `bands` is a list of
 *  [low, high] pairs for the places after the values. `ends` are the labels of the first and last place. */
export function drawChart(figure, { title, values, alarms, length, ends, threshold, bands = [] }) {
  const known = [...values, threshold, ...bands.flat(2)].filter(Number.isFinite);
  const low = known.reduce((a, b) => Math.min(a, b), Infinity);
  const high = known.reduce((a, b) => Math.max(a, b), -Infinity);
  const across = (place) => ((SIZE * place) / Math.max(1, length - 1)).toFixed(1);
  const up = (value) => (SIZE * (high > low ? (high - value) / (high - low) : 0.5)).toFixed(1);
  const point = (place, value) => `${across(place)},${up(value)}`;

  // Where there are more rows than pixels, the highest of each few stands for them.
  const few = Math.ceil(values.length / MOST_POINTS);
  let [line, dots, move] = ["", "", "M"];
  for (let start = 0; start < values.length; start += few) {
    const places = values.slice(start, start + few).map((_, at) => start + at);
    const place = places.reduce((best, at) => (values[at] > values[best] ? at : best));
    if (values[place] !== null) line += `${move}${point(place, values[place])}h0`;
    if (alarms[place]) dots += `M${point(place, values[place] ?? low)}h0`;
    move = values[place] === null ? "M" : "L";
  }

  const svg = shape("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img" });
  svg.ariaLabel = `${title}, with ${alarms.filter(Boolean).length} alarms`;
  for (const band of bands) {
    const side = (which) => band.flatMap((pair, at) => (pair.length ? point(values.length + at, pair[which]) : []));
    svg.append(shape("polygon", { class: "fan", points: [...side(0), ...side(1).reverse()].join(" ") }));
  }
  if (threshold !== undefined) svg.append(shape("path", { class: "threshold", d: `M0,${up(threshold)}H${SIZE}` }));
  svg.append(shape("path", { class: "value", d: line }), shape("path", { class: "alarm", d: dots }));
  const labels = (className, texts) =>
    element("div", { className }, ...texts.map((text) => element("span", {}, text)));
  const range = known.length ? [high, low].map((value) => number(value, 4)) : [];
  figure.className = "series-chart";
  figure.replaceChildren(element("h3", {}, title), labels("range", range), svg, labels("ends", ends));
  return svg;
}
