// One row in data space and in latent space, each on a map of the slice through it, with its verdict.

import { HeatMap, grid } from "../plots/heat-map.js";
import { Plot } from "../plots/plot.js";
import { clamp, element, number, parts } from "../shared/dom.js";
import { latest } from "../shared/tasks.js";
import { badge, figures } from "../shared/verdicts.js";
import { flows, label, tidyCell } from "./columns.js";
import { reasonBars } from "./reasons.js";
import { latentScale, withCells } from "./scales.js";

const MAP_CELLS = 300_000; // grid places times columns
const REASONS = 5;

export class Likelihood {
  isWithdrawn = false;
  edits = 0;

  /** The maps go through `row` until another is shown. `setRow` gets the rows that are picked on them. */
  constructor(section, client, row, setRow) {
    Object.assign(this, { client, row });
    const alert = section.querySelector(".error");
    const [judgement, explanation] = parts(section, ".judgement", ".explanation");
    this.data = new Space(section.querySelector("#data-space"), alert, client, false);
    this.latent = new Space(section.querySelector("#latent-space"), alert, client, true);

    this.clear = () => {
      judgement.replaceChildren(element("span", { className: "badge none" }, "This row is not scored yet."));
      explanation.replaceChildren();
      for (const space of [this.data, this.latent]) space.unmark();
    };
    const explain = async (row) => {
      const reasons = await client.reasons(row, REASONS);
      if (row === this.row && !this.isWithdrawn)
        explanation.replaceChildren(reasonBars(client.model.schema, reasons));
    };
    this.explain = latest(explanation, alert, explain, () => explanation.replaceChildren());
    const judge = async (row) => {
      judgement.classList.add("stale");
      const replies = Promise.all([client.score([row]), client.encode([row])]);
      const [[verdict], [latent]] = await replies.finally(() => judgement.classList.remove("stale"));
      this.latent.show(latent, row);
      this.data.show(row, row);
      if (this.isWithdrawn) return this.clear();
      judgement.replaceChildren(badge(verdict), figures(verdict));
      this.explain(row);
    };
    this.judge = latest(judgement, alert, judge, this.clear);

    const decode = async (cells, edits) => {
      const [row] = await client.decode([withCells(this.latent.point, this.latent.scales, cells)]);
      if (edits !== this.edits) return; // a late answer must not replace what was typed or picked since
      setRow(
        row.map((cell, index) => (cell === this.row[index] ? cell : tidyCell(client.columns[index], cell))),
      );
    };
    const pickLatent = latest(section, alert, decode, this.clear);
    this.latent.plot.onPick((cells) => this.latent.point && pickLatent(cells, this.edits));
    this.data.plot.onPick((cells) => {
      this.edits += 1;
      setRow(withCells(this.row, this.data.scales, cells));
    });
  }

  setScales(scales) {
    this.data.setScales(scales);
    this.latent.setScales(scales.map((scale) => latentScale(this.client.columns[scale.index], scale)));
    this.judge(this.row);
  }

  show(row) {
    Object.assign(this, { row, isWithdrawn: false });
    this.judge(row);
  }

  /** Shows no verdict until the next row, because the form holds another row than the one that was judged. */
  withdraw() {
    this.edits += 1;
    this.isWithdrawn = true;
    this.clear();
  }
}

class Space {
  constructor(figure, alert, client, isLatent) {
    Object.assign(this, { figure, client, isLatent, caption: figure.querySelector("figcaption span") });
    this.plot = new Plot(figure, `${figure.querySelector("h3").textContent}. The arrow keys move the point.`);
    this.map = new HeatMap(this.plot, figure, isLatent ? "Gaussian" : "log-likelihood");
    this.refresh = latest(figure, alert, this.drawMap.bind(this), this.clearMap.bind(this));
  }

  setScales(scales) {
    this.scales = scales;
    this.clearMap();
    this.figure.hidden = this.isLatent ? !scales.some(({ isLatent }) => isLatent) : scales[0].index === null;
    const isCurve = scales[1].index === null && !scales[0].bands;
    this.plot.setScales(isCurve ? [scales[0], { ...scales[1], title: "density" }] : scales);
  }

  /** `point` is `row` in this space. */
  show(point, row) {
    this.point = point;
    const coordinates = this.scales.map(({ index, isLatent, place }) => {
      if (index === null) return { place: 0.5 };
      const column = this.client.columns[index];
      if (!isLatent) return { place: place(point[index]), text: label(column, point[index]) };
      return flows(column, row[index])
        ? { place: place(point[index]), text: number(point[index], 3) }
        : { place: NaN, text: "not in the flow" };
    });
    this.plot.mark(coordinates.map(({ place }) => place));
    this.caption.textContent = coordinates.flatMap(({ text }) => text ?? []).join(", ");
    if (!this.figure.hidden) this.refresh();
  }

  unmark() {
    this.plot.marker.hidden = true;
    this.caption.textContent = "";
  }

  clearMap() {
    this.plot.clear();
    this.drawnSlice = null;
  }

  async drawMap() {
    const { client, scales, point } = this;
    const slice = JSON.stringify([scales.map(({ index }) => index), withCells(point, scales, ["", ""])]);
    if (slice === this.drawnSlice) return;
    const area = MAP_CELLS / point.length;
    const side = scales[1].index === null ? clamp(area, 12, 360) : clamp(Math.sqrt(area), 12, 96);
    // An even count misses latent 0, which a column that is often exactly 0 would pass through as that.
    const { counts, places } = grid(scales, 2 * Math.floor(side / 2));
    const cells = places.map((place) => scales.map((scale, axis) => scale.cell(place[axis])));
    const points = cells.map((pair) => withCells(point, scales, pair));
    const verdicts = await client.score(this.isLatent ? await client.decode(points) : points);
    if (scales !== this.scales) return;
    const normal = (z, axis) => (scales[axis].isLatent ? -(z * z + Math.log(2 * Math.PI)) / 2 : 0);
    const gaussian = ([across, up]) => normal(across, 0) + normal(up, 1);
    const logDensity = this.isLatent ? cells.map(gaussian) : verdicts.map(({ log_prob }) => log_prob);
    const excess = verdicts.map(({ score }) => score - client.model.calibration.threshold);
    this.map.draw(counts, logDensity, excess);
    this.drawnSlice = slice;
  }
}
