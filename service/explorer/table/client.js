// Calls to a table model. Rows are lists of cells, in the order of `schema.columns`.

import { Client } from "../shared/api.js";

export class TableClient extends Client {
  columns = this.model.schema.columns;

  async reasons(row, top) {
    return (await this.post("explain", { inputs: [row], top })).reasons[0];
  }

  async sample(fields) {
    return this.asLists((await this.post("sample", fields)).samples);
  }

  async encode(rows) {
    return this.asLists((await this.post("encode", { inputs: rows })).latent);
  }

  /** The rows once standardised, then after each layer. */
  async layers(rows) {
    const { layers } = await this.post("encode", { inputs: rows, layers: true });
    return layers.map((layer) => this.asLists(layer));
  }

  async decode(latents) {
    return this.asLists((await this.post("decode", { inputs: latents })).outputs);
  }

  asLists(rows) {
    return this.model.schema.named ? rows.map((row) => this.columns.map(({ name }) => row[name])) : rows;
  }

  /** The row's cells by column name, as any version can take them. */
  byName(row) {
    return new Map(this.columns.map(({ name }, index) => [name, row[index]]));
  }
}
