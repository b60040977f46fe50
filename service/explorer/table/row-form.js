// The row as a form, with a field for each column.

import { element } from "../shared/dom.js";
import { latest } from "../shared/tasks.js";
import { cellOf, title } from "./columns.js";

const COLUMNS_WITHOUT_SEARCH = 24;
const PLAIN_NUMBER = /^[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?$/i;

export class RowForm {
  /** `likelihood` shows the verdict. `kept.cells` holds the text of the fields, once the user has set any. */
  constructor(form, client, firstRow, likelihood, kept) {
    Object.assign(this, { client, likelihood, kept });
    const { columns, model } = client;
    const fields = columns.map((column, index) => field(model.schema, column, index));
    this.inputs = fields.map((field) => field.querySelector("input"));
    this.alert = form.querySelector(".error");
    this.submit = latest(form, this.alert, () => this.score());
    form.querySelector(".cells").append(...fields);
    this.fill(client.byName(firstRow));
    if (kept.cells) this.enter(kept.cells);

    form.querySelector(".cells").addEventListener("input", () => this.edited());
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.submit();
    });
    form.addEventListener("reset", (event) => {
      event.preventDefault();
      this.setRow(firstRow);
    });
    const search = form.querySelector("[type=search]");
    search.hidden = columns.length <= COLUMNS_WITHOUT_SEARCH;
    search.addEventListener("input", () => {
      const wanted = search.value.trim().toLowerCase();
      fields.forEach((field) => (field.hidden = !field.title.toLowerCase().includes(wanted)));
    });
  }

  /** Shows a row that this version takes, and its verdict. */
  setRow(row) {
    this.fill(this.client.byName(row));
    this.keep();
    this.likelihood.show(row);
  }

  /** Takes cells by column name as if they were typed, and scores them. */
  enter(cells) {
    this.fill(cells);
    this.edited();
    this.submit();
  }

  fill(cells) {
    this.clearErrors();
    this.client.columns.forEach(({ name }, index) => {
      if (cells.has(name)) this.inputs[index].value = cells.get(name) ?? "";
    });
  }

  keep() {
    this.kept.cells = this.client.byName(this.inputs.map(({ value }) => value));
  }

  edited() {
    this.keep();
    this.likelihood.withdraw();
  }

  async score() {
    const { client, kept } = this;
    const { cells } = kept;
    const row = client.columns.map((column, index) => read(column, this.inputs[index].value.trim()));
    this.clearErrors();
    try {
      await client.score([row]);
      if (cells === kept.cells) this.likelihood.show(row);
    } catch (error) {
      const index = client.columns.findIndex(({ name }) => error.message.startsWith(prefix(name)));
      if (index < 0) throw error;
      if (cells === kept.cells)
        this.refuse(this.inputs[index], error.message.slice(prefix(client.columns[index].name).length));
    }
  }

  refuse(input, message) {
    const field = input.closest("div");
    field.append(element("p", { className: "error", role: "alert" }, message));
    field.hidden = false;
    field.scrollIntoView({ block: "nearest" });
    input.ariaInvalid = "true";
  }

  clearErrors() {
    this.alert.textContent = "";
    for (const input of this.inputs.filter(({ ariaInvalid }) => ariaInvalid)) {
      input.ariaInvalid = null;
      input.closest("div").querySelector(".error").remove();
    }
  }
}

/** How the service's message about a cell begins. It quotes names as Python does. */
const prefix = (name) => (name.includes("'") ? `column "${name}": ` : `column '${name}': `);

function field(schema, column, index) {
  const name = title(schema, column) + (column.context ? " (context)" : "");
  const id = `cell-${column.name}`;
  const input = element("input", { id, placeholder: "missing", autocomplete: "off", spellcheck: false });
  const field = element("div", { title: name }, element("label", {}, element("span", {}, name), input));
  field.classList.toggle("wide", column.kind === "date" || column.kind === "time_of_day");
  if (column.kind === "category" || column.kind === "boolean") {
    const options = column.levels.map((level) => element("option", { value: cellOf(column, level) }));
    field.append(element("datalist", { id: `levels-${index}` }, ...options));
    input.setAttribute("list", `levels-${index}`);
  }
  return field;
}

/** Anything but a plain number goes as text, which the service reads or refuses. */
function read(column, text) {
  // JSON would turn an infinite number into null, which means missing.
  const isNumber = column.kind === "number" && PLAIN_NUMBER.test(text) && Number.isFinite(Number(text));
  return isNumber ? Number(text) : text || null;
}
