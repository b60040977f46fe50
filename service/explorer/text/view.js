// The view of a text model: verdicts on typed texts, or on one row where texts stand beside other columns.

import { Client, verdictAt } from "../shared/api.js";
import { addStyles, counted, element, parts } from "../shared/dom.js";
import { latest } from "../shared/tasks.js";
import { usualCell } from "../table/columns.js";
import { judged } from "./judged.js";

const MOST_LINES = 50;
const LAYOUT = `
  <section id="try" class="card">
    <h2>Score texts</h2>
    <p>In a flagged text, the words that make it unusual are marked.</p>
    <form>
      <div class="fields"></div>
      <div class="controls"><button class="primary">Score</button></div>
    </form>
    <p class="error" role="alert"></p>
    <ul class="judged" aria-live="polite"></ul>
  </section>
`;

addStyles(new URL("view.css", import.meta.url));

export const describe = ({ texts, columns }) =>
  texts ? `${counted(texts.length, "text")} and ${counted(columns.length, "other column")}` : "texts";

/** `kept.typed` holds what was last scored, by the name of its field. */
export function show(root, model, signal, kept) {
  const client = new Client(model, signal);
  root.innerHTML = LAYOUT;
  const [section, form, alert, list] = parts(root, "#try", "form", ".error", ".judged");
  const inputs = model.schema.texts ? rowInputs(model) : new Map([["Texts, one on each line", textArea(6)]]);
  for (const [name, input] of inputs) {
    Object.assign(input, { id: `cell-${name}`, value: kept.typed?.get(name) ?? input.value });
    form.querySelector(".fields").append(element("label", {}, element("span", {}, name), input));
  }
  const clear = () => list.replaceChildren();
  const judge = model.schema.texts ? judgeRow : judgeLines;
  const score = latest(
    section,
    alert,
    async () => {
      kept.typed = new Map([...inputs].map(([name, { value }]) => [name, value.trim()]));
      list.replaceChildren(...(await judge(client, kept.typed)));
    },
    clear,
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    score();
  });
  if (kept.typed) score();
}

const textArea = (rows) => element("textarea", { rows, dir: "auto" });

function rowInputs({ names, schema }) {
  const input = (name) => {
    const column = schema.columns.find((column) => column.name === name && !column.since);
    return element("input", { placeholder: "missing", value: (column && usualCell(column)) ?? "" });
  };
  return new Map(names.map((name) => [name, schema.texts.includes(name) ? textArea(3) : input(name)]));
}

async function judgeLines(client, typed) {
  const inputs = [...typed.values()][0].split(/\s*\n\s*/);
  if (inputs.length > MOST_LINES)
    throw new Error(`The page takes up to ${MOST_LINES} lines; \`flowgauge score\` takes a file of any size.`);
  const reply = await client.post("explain", { inputs });
  const column = client.model.schema.column ?? "text";
  return inputs.map((text, at) => judged(new Map([[column, text]]), verdictAt(reply, at), reply.reasons[at]));
}

/** As CSV, so that the service reads each typed cell as it would in a file. */
async function judgeRow(client, typed) {
  const line = (cells) => [...cells].map((cell) => `"${cell.replaceAll('"', '""')}"`).join() + "\n";
  const reply = await client.upload("explain", line(typed.keys()) + line(typed.values()), "text/csv");
  const texts = new Map(client.model.schema.texts.map((name) => [name, typed.get(name)]));
  return [judged(texts, verdictAt(reply, 0), reply.reasons[0])];
}
