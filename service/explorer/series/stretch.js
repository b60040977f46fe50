// One stretch of rows: a column's values, their scores, the reasons of their alarms, and a forecast fan.

import { counted, element, number, parts } from "../shared/dom.js";
import { latest } from "../shared/tasks.js";
import { drawChart } from "./chart.js";

const FORECAST_ROWS = 32;
const PATHS = 20;
const BANDS = [0.05, 0.25]; // the share of the paths on either side of each
const MOST_ALARMS = 8;

const cellOf = (row, { source, path }) => path.reduce((outer, key) => outer?.[key], row[source]) ?? null;

/** The values of the context columns: those of `row`, or else usual ones. Undefined if there are none. */
export function contextFor({ columns }, row) {
  const usual = ({ categories, edges, levels }) => categories[0] ?? edges[edges.length >> 1] ?? levels[0] ?? null;
  const given = columns.filter(({ context }) => context);
  const cells = given.map((column) => [column.source, row ? row[column.source] : usual(column)]);
  return given.length ? Object.fromEntries(cells) : undefined;
}

/** Returns a function that shows a stretch: a title, and for each row its `cells`, verdict and `reason`. */
export function stretchView(section, client, kept) {
  const { schema, calibration, history_rows } = client.model;
  const [which, chosen, status, list] = parts(section, "#which", "#column", "#shown", ".alarms");
  const [valuesFigure, scoresFigure] = parts(section, "#values", "#scores");
  const columns = schema.columns.filter(({ kind }) => kind === "number" || kind === "boolean");
  const timeOf = (cells) => String(cells[schema.time]).replace("T", " ");
  const moment = ({ cells }) => (schema.has_dates ? Date.parse(cells[schema.time]) : cells[schema.time]);
  const nameOf = ({ cells }) => (schema.series === null ? "" : String(cells[schema.series]));
  let stretch;

  const draw = latest(section, section.querySelector(".error"), async () => {
    const rows = stretch.rows.filter((row) => nameOf(row) === which.value).sort((a, b) => moment(a) - moment(b));
    const column = columns[chosen.selectedIndex];
    const valueOf = (cells) => (cellOf(cells, column) === null ? null : Number(cellOf(cells, column)));
    const shared = { alarms: rows.map(({ is_ood }) => is_ood), length: rows.length + FORECAST_ROWS };
    const ends = [timeOf(rows[0].cells), `${counted(FORECAST_ROWS, "row")} after ${timeOf(rows.at(-1).cells)}`];
    const { threshold } = calibration;
    status.textContent = `${stretch.title}: ${shared.alarms.filter(Boolean).length} of ${counted(rows.length, "row")} flagged.`;
    drawChart(scoresFigure, { ...shared, title: "score", values: rows.map(({ score }) => score), threshold, ends });
    list.replaceChildren(...alarmRuns(rows).map((run) => alarmItem(run, timeOf)));
    if (!column) return;
    const chart = { ...shared, title: column.name, values: rows.map(({ cells }) => valueOf(cells)), ends: [] };
    drawChart(valuesFigure, chart);

    const history = rows.slice(-history_rows).map(({ cells }) => cells);
    const fields = { n: FORECAST_ROWS, history, context: contextFor(schema, history.at(-1)) };
    const path = async (seed) => (await client.post("sample", { ...fields, seed })).samples;
    const paths = await Promise.all(Array.from({ length: PATHS }, (_, seed) => path(seed)));
    const steps = paths[0].map((_, step) => paths.map((rows) => valueOf(rows[step])).filter(Number.isFinite));
    drawChart(valuesFigure, { ...chart, bands: BANDS.map((share) => steps.map((step) => middle(step, share))) });
  });

  chosen.append(...columns.map(({ name }) => element("option", { value: name, selected: name === kept.column }, name)));
  chosen.parentElement.hidden = !columns.length;
  which.parentElement.hidden = schema.series === null;
  chosen.addEventListener("change", () => {
    kept.column = chosen.value;
    if (stretch) draw();
  });
  which.addEventListener("change", () => draw());

  return (title, rows) => {
    stretch = { title, rows };
    // The stretch opens on its most unusual row.
    const worst = rows.reduce((a, b) => (b.score > a.score ? b : a));
    which.replaceChildren(...[...new Set(rows.map(nameOf))].map((name) => element("option", { value: name }, name)));
    which.value = nameOf(worst);
    if (!kept.column && worst.is_ood && columns.some(({ name }) => name === worst.reason.column))
      chosen.value = worst.reason.column;
    draw();
  };
}

/** The least and the greatest of `values`, once `share` of them are taken off either end. */
function middle(values, share) {
  const sorted = values.toSorted((a, b) => a - b);
  const cut = Math.floor(share * sorted.length);
  return sorted.length ? [sorted[cut], sorted.at(-1 - cut)] : [];
}

/** The runs of flagged rows with the highest peaks. */
function alarmRuns(rows) {
  const runs = [];
  rows.forEach((row, at) => {
    if (row.is_ood && !rows[at - 1]?.is_ood) runs.push({ first: row, peak: row, count: 0 });
    if (!row.is_ood) return;
    const run = runs.at(-1);
    run.count += 1;
    if (row.score > run.peak.score) run.peak = row;
  });
  return runs.sort((a, b) => b.peak.score - a.peak.score).slice(0, MOST_ALARMS);
}

function alarmItem({ first, peak, count }, timeOf) {
  const { column, change, value, expected } = peak.reason;
  const show = (cell) => (typeof cell === "number" ? number(cell) : (cell ?? "empty"));
  const when = `${counted(count, "row")} from ${timeOf(first.cells)}`;
  const peakText = `At its peak, with a score of ${number(peak.score, 3)}, the value was ${show(value)}`;
  const detail = ` for ${when}. ${peakText} where ${show(expected)} was expected.`;
  return element("li", {}, element("b", {}, `${column}: ${change}`), detail);
}
