// Calls to a table model. Rows are lists of cells, in the order of `schema.columns`.
// A latent goes on with the further parts of its timestamps.

import { Client } from "../shared/api.js";
import { gapBetween, timeAfter } from "./columns.js";

export class TableClient extends Client {
  columns = this.model.schema.columns;
  parts = this.columns.flatMap(({ parts }) => parts);
  names = [...this.columns.map(({ name }) => name), ...this.parts];

  post(path, fields) {
    const inputs = fields.inputs?.map((row) => this.asInput(row, path === "decode"));
    return super.post(path, { ...fields, inputs });
  }

  async reasons(row, top) {
    return (await this.post("explain", { inputs: [row], top })).reasons[0];
  }

  async sample(fields) {
    return this.asLists((await this.post("sample", fields)).samples);
  }

  async encode(rows) {
    return this.asLists((await this.post("encode", { inputs: rows })).latent, true);
  }

  /** The rows once standardised, then after each layer. */
  async layers(rows) {
    const { layers } = await this.post("encode", { inputs: rows, layers: true });
    return layers.map((layer) => this.asLists(layer, true));
  }

  async decode(latents) {
    return this.asLists((await this.post("decode", { inputs: latents })).outputs);
  }

  asLists(rows, isLatent = false) {
    const keys = new Set(this.columns.flatMap(({ source, parts }) => [source, ...(isLatent ? parts : [])]));
    return rows.map((row) => {
      const sent = Array.isArray(row) ? Object.fromEntries([...keys].map((key, at) => [key, row[at]])) : row;
      const cells = this.columns.map(
        ({ source, path }) => path.reduce((outer, key) => outer?.[key], sent[source]) ?? null,
      );
      return isLatent ? [...cells, ...this.parts.map((name) => sent[name])] : this.withGaps(cells, gapBetween);
    });
  }

  /** The values within lists and records go by their flat names, such as `load.cpu`. */
  asInput(row, isLatent) {
    if (this.columns.every(({ path, since, parts }) => !path.length && !since && !parts.length)) return row;
    const cells = isLatent ? row : this.withGaps(row, timeAfter);
    return Object.fromEntries(cells.map((cell, at) => [this.names[at], cell]));
  }

  withGaps(cells, convert) {
    return this.columns.map((column, at) =>
      column.since ? convert(column, cells[this.names.indexOf(column.since)], cells[at]) : cells[at],
    );
  }

  /** The row's cells by column name, as any version can take them. */
  byName(row) {
    return new Map(this.columns.map(({ name }, index) => [name, row[index]]));
  }
}
