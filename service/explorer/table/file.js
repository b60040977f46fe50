// Has the service read and score a dropped CSV file, and lists its most unusual rows with their reasons.

import { identity, verdictAt } from "../shared/api.js";
import { counted, element, onFiles, parts, percent } from "../shared/dom.js";
import { latest } from "../shared/tasks.js";
import { badge, figures } from "../shared/verdicts.js";
import { reasonBars } from "./reasons.js";

const MOST_MEGABYTES = 50;
const FIRST_ROWS = 10;
const REASONS = 3;
const ANY_SIZE = "`flowgauge score` takes any size";

/** `kept.file` holds the file and its last results. `choose` gets a listed row's cells by column name. */
export function showFile(section, client, kept, choose) {
  const [alert, status, list, more] = parts(section, ".error", "[role=status]", ".results", ".more");

  function show() {
    const { name, results } = kept.file ?? {};
    more.hidden = !results || results.rows.length === results.count;
    list.replaceChildren(...(results?.rows ?? []).map((row) => item(results.model.schema, row, choose)));
    status.replaceChildren();
    if (!results) return;
    const { model, count, flagged } = results;
    const promised = percent(model.calibration.false_alarm_rate);
    const isCurrent = identity(model) === identity(client.model);
    status.append(
      element("b", {}, `${flagged.toLocaleString("en")} of ${counted(count, "row")} flagged`),
      ` in ${name} by ${model.model}: ${percent(flagged / count)}, where normal rows give ${promised}.`,
      isCurrent ? "" : element("b", {}, " These results are from a version that is no longer served."),
    );
  }

  const score = latest(section, alert, async (file, listed) => {
    if (!file.results) status.textContent = `Scoring ${file.name}…`;
    try {
      file.results = await scoreFile(client, await file.read(), listed);
    } catch (error) {
      if (file !== kept.file) return;
      if (error.name === "AbortError") throw error;
      const cause = error.message.replace(/\bthe body\b/, "the file");
      const message = `${file.name}: ${cause}${error.status === 413 ? `; ${ANY_SIZE}` : ""}`;
      throw Object.assign(new Error(message), { status: error.status, mayPass: error.mayPass });
    } finally {
      show();
    }
  });

  onFiles(section, (files) => {
    let bytes; // read once, so that another version scores the same bytes even if the file has changed
    kept.file = { name: files[0].name, read: () => (bytes ??= read(files)) };
    show();
    score(kept.file, FIRST_ROWS);
  });
  more.addEventListener("click", () => score(kept.file, 2 * kept.file.results.rows.length));
  show();
  if (kept.file) score(kept.file, Math.max(FIRST_ROWS, kept.file.results?.rows.length ?? 0));
}

async function read([file, ...others]) {
  if (others.length)
    throw new Error(`it came with ${counted(others.length, "other file")}; drop one at a time`);
  if (file.size > MOST_MEGABYTES * 1e6)
    throw new Error(`the page takes up to ${MOST_MEGABYTES} MB; ${ANY_SIZE}`);
  return file.arrayBuffer();
}

async function scoreFile(client, bytes, listed) {
  const reply = await client.upload("explain", bytes, "text/csv", { most_unusual: listed, top: REASONS });
  const rows = reply.most_unusual.map(({ index, row }) => ({
    number: index + 1,
    cells: client.byName(client.asLists([row])[0]),
    verdict: verdictAt(reply, index),
    reasons: reply.reasons[index],
  }));
  const flagged = reply.is_ood.filter(Boolean).length;
  return { model: client.model, count: reply.score.length, flagged, rows };
}

function item(schema, { number, cells, verdict, reasons }, choose) {
  const button = element("button", { type: "button", onclick: () => choose(cells) }, `Row ${number}`);
  const summary = element("div", { className: "summary" }, button, badge(verdict), figures(verdict));
  return element("li", {}, summary, reasonBars(schema, reasons));
}
