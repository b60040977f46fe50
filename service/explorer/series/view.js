// The view of a time series: a stretch of rows from a dropped file, or else from the model's own samples.

import { Client, verdictAt } from "../shared/api.js";
import { addStyles, clamp, counted, onFiles, parts, percent } from "../shared/dom.js";
import { latest } from "../shared/tasks.js";
import { drawChart } from "./chart.js";
import { LAYOUT } from "./layout.js";
import { contextFor, stretchView } from "./stretch.js";

const SAMPLED_ROWS = 200;
const STRETCH_ROWS = 500;

addStyles(new URL("view.css", import.meta.url));

export const describe = ({ columns, history_rows }) =>
  `a time series of ${counted(columns.length, "column")}, judged by ${counted(history_rows, "earlier row")}`;

const rowsOf = (reply) =>
  reply.most_unusual.map(({ index, row }) => ({
    cells: row,
    reason: reply.reasons[index][0],
    ...verdictAt(reply, index),
  }));

export async function show(root, model, signal, kept) {
  const client = new Client(model, signal);
  root.innerHTML = LAYOUT;
  const showStretch = stretchView(root.querySelector("#series"), client, kept);
  showFile(root.querySelector("#file"), client, kept, showStretch);
  if (kept.file) return;
  const { samples } = await client.post("sample", { n: SAMPLED_ROWS, seed: 0, context: contextFor(model.schema) });
  const reply = await client.post("explain", { inputs: samples, most_unusual: SAMPLED_ROWS, in_order: true, top: 1 });
  if (!kept.file) showStretch("Rows drawn from the model", rowsOf(reply));
}

/** `kept.file` holds the file's name, a promise of its bytes, and the first row of the stretch on show. */
function showFile(section, client, kept, showStretch) {
  const [alert, status, overview, slider] = parts(section, ".error", "[role=status]", "#overview", "[type=range]");
  const { threshold, false_alarm_rate } = client.model.calibration;
  let scored; // the file that the overview shows

  function clear() {
    scored = undefined;
    status.textContent = "";
    overview.replaceChildren();
    slider.closest(".controls").hidden = true;
  }

  async function showOverview(file, bytes) {
    const { score, is_ood } = await client.upload("log_prob", bytes, "text/csv", {});
    const [length, flagged] = [score.length, is_ood.filter(Boolean).length];
    const share = `${percent(flagged / length)}, where normal rows give ${percent(false_alarm_rate)}`;
    status.textContent = `${flagged} of ${counted(length, "row")} flagged in ${file.name}: ${share}.`;
    const ends = ["row 1", `row ${length}`];
    const svg = drawChart(overview, { title: "score", values: score, alarms: is_ood, length, threshold, ends });
    slider.max = Math.max(0, length - STRETCH_ROWS);
    slider.closest(".controls").hidden = length <= STRETCH_ROWS;
    const around = (row) => clamp(Math.round(row - STRETCH_ROWS / 2), 0, Number(slider.max));
    svg.addEventListener("click", ({ clientX }) => {
      const box = svg.getBoundingClientRect();
      move(around((length * (clientX - box.left)) / box.width));
    });
    file.first ??= around(score.reduce((best, value, at) => (value > score[best] ? at : best), 0));
    scored = file;
  }

  const update = latest(
    section,
    alert,
    async (file) => {
      const bytes = await file.bytes;
      if (scored !== file) await showOverview(file, bytes);
      const first = (slider.value = file.first);
      const options = { history_rows: first, most_unusual: STRETCH_ROWS, in_order: true, top: 1 };
      const rows = rowsOf(await client.upload("explain", bytes, "text/csv", options));
      showStretch(`Rows ${first + 1} to ${first + rows.length} of ${file.name}`, rows);
    },
    clear,
  );

  function move(first) {
    kept.file.first = first;
    update(kept.file);
  }
  slider.addEventListener("change", () => move(slider.valueAsNumber));
  onFiles(section, ([file]) => update((kept.file = { name: file.name, bytes: file.arrayBuffer() })));
  if (kept.file) update(kept.file);
}
