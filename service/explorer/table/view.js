// The view of a table model. Its parts share one row, and one choice of two columns.

import { addStyles, clamp, counted, element, parts } from "../shared/dom.js";
import { TableClient } from "./client.js";
import { flows, tidyCell, title, usualCell } from "./columns.js";
import { showFile } from "./file.js";
import { LAYOUT } from "./layout.js";
import { Likelihood } from "./likelihood.js";
import { RowForm } from "./row-form.js";
import { NO_SCALE, dataScale, hasScale } from "./scales.js";
import { Transformer } from "./transformer.js";

const SAMPLED_CELLS = 100_000;

addStyles(new URL("view.css", import.meta.url));

export const describe = (schema) => counted(schema.columns.length, "column");

/** What is kept names its columns, since another version may have others, or another order. */
export async function show(root, model, signal, kept) {
  const client = new TableClient(model, signal);
  const { columns } = client;
  const offered = [...columns.keys()].filter((index) => hasScale(columns[index]));
  // At first, the two columns that are most plainly numbers.
  const ranks = columns.map(
    ({ context, continuous, kind, levels }) =>
      8 * context + 4 * !continuous + 2 * (kind !== "number") + (levels.length > 0),
  );
  const keptAxes = (kept.axes ?? []).flatMap((name) => offered.filter((at) => columns[at].name === name));
  let chosen = [...new Set([...keptAxes, ...offered.toSorted((a, b) => ranks[a] - ranks[b])])].slice(0, 2);
  const samples = await drawSamples(client);
  const firstRow = await typicalRow(client, samples, chosen);

  root.innerHTML = LAYOUT;
  const [section, choice, held] = parts(root, "#likelihood", "#axis-choice", "#held");
  const likelihood = new Likelihood(section, client, firstRow, (row) => form.setRow(row));
  const form = new RowForm(section.querySelector("#row"), client, firstRow, likelihood, kept);
  const transformer = new Transformer(root.querySelector("#transformer"), client, samples);
  showFile(root.querySelector("#file"), client, kept, (cells) => {
    form.enter(cells);
    section.scrollIntoView({ block: "start" });
  });

  const name = (index) => title(model.schema, columns[index]);
  const selects = [...choice.querySelectorAll("select")];
  const showAxes = () => {
    selects.forEach((select, axis) => (select.value = chosen[axis]));
    const scales = [0, 1].map((axis) =>
      axis < chosen.length ? dataScale(columns[chosen[axis]], chosen[axis], name(chosen[axis])) : NO_SCALE,
    );
    likelihood.setScales(scales);
    transformer.setScales(scales);
  };
  selects.forEach((select, axis) => {
    select.append(...offered.map((index) => element("option", { value: index }, name(index))));
    select.addEventListener("change", () => {
      const index = Number(select.value);
      chosen = chosen.includes(index) ? chosen.toReversed() : chosen.with(axis, index);
      kept.axes = chosen.map((at) => columns[at].name);
      showAxes();
    });
  });
  choice.hidden = offered.length <= 2;
  const others = columns.length - chosen.length;
  held.textContent = chosen.length
    ? "Click a map, or use the arrow keys on it. "
    : "No column varies, so there is no map. ";
  if (others && chosen.length) {
    held.append(others > 1 ? `The other ${counted(others, "column")} are` : "The other column is");
    held.append(" held as in the row below, or on the latent map as in that row's latent.");
  }
  showAxes();
}

function drawSamples(client) {
  const given = client.columns.filter((column) => column.context);
  const context = Object.fromEntries(given.map((column) => [column.name, usualCell(column)]));
  const n = clamp(Math.round(SAMPLED_CELLS / client.columns.length), 20, 2000);
  return client.sample({ n, seed: 0, context: given.length ? context : null });
}

/** A sample with a low score, since each column's usual value can add up to a row that never occurs. */
async function typicalRow(client, samples, shown) {
  const verdicts = await client.score(samples.slice(0, 200));
  const ranked = verdicts.map(({ score }, at) => {
    const numbers = shown.filter((index) => flows(client.columns[index], samples[at][index])).length;
    return { row: samples[at], score, numbers };
  });
  return ranked
    .sort((a, b) => b.numbers - a.numbers || a.score - b.score)[0]
    .row.map((cell, index) => tidyCell(client.columns[index], cell));
}
