// Samples on their way through the flow, from Gaussian noise to the data's own units.

import { Plot } from "../plots/plot.js";
import { mix, parts } from "../shared/dom.js";
import { latest } from "../shared/tasks.js";
import { flows, isModelledNumber } from "./columns.js";
import { latentScale } from "./scales.js";

const COLOURS = ["#3d8fe0", "#e8862a", "#12a37f", "#cc79a7"]; // one for each quadrant of the noise
const SECONDS_TO_PLAY = 5;

export class Transformer {
  constructor(section, client, samples) {
    Object.assign(this, { client, samples });
    this.plot = new Plot(section.querySelector("figure"), "Samples after the chosen number of layers");
    [this.slider, this.button, this.caption] = parts(section, "input", "button", "#stage");
    this.slider.addEventListener("input", () => {
      this.pause();
      this.draw(this.slider.valueAsNumber);
    });
    this.button.addEventListener("click", () => (this.frame ? this.pause() : this.play()));

    const isInFlow = ({ index }) => index !== null && isModelledNumber(client.columns[index]);
    this.setScales = latest(section, section.querySelector(".error"), async (scales) => {
      if (section.classList.toggle("idle", !scales.some(isInFlow))) {
        this.pause();
        this.caption.textContent =
          "Only modelled columns of numbers pass through the flow, and neither axis shows one.";
        return;
      }
      this.layers ??= (await client.layers(samples)).reverse();
      this.stages = this.stagesOn(scales);
      this.slider.max = this.stages.length - 1;
      this.slider.disabled = this.button.disabled = false;
      this.draw(this.slider.valueAsNumber);
    });
  }

  stagesOn(scales) {
    const { columns, model } = this.client;
    const moving = scales.filter(({ index }) => index !== null && isModelledNumber(columns[index]));
    const isDrawn = (at) => moving.every(({ index }) => flows(columns[index], this.samples[at][index]));
    const kept = [...this.samples.keys()].filter(isDrawn);
    // Points in a band are spread over it, evenly but with no pattern along the other axis.
    const spread = (scale, at) => (scale.bands ? (((at * 0.618034) % 1) - 0.5) * (0.8 / scale.bands) : 0);
    const stage = (name, rows, axes) => ({
      name,
      axes,
      points: kept.map((at) => axes.map((scale) => scale.place(rows[at][scale.index]) + spread(scale, at))),
    });
    const titled = (prefix) =>
      scales.map((scale) => latentScale(columns[scale.index], scale, `${prefix} ${scale.title}`));
    const kinds = model.density.layers.toReversed();
    const afterLayer = (rows, at) => {
      const axes = titled(at + 1 < kinds.length ? "partly transformed" : "standardised");
      return stage(`After layer ${at + 1} of ${kinds.length} (${kinds[at]})`, rows, axes);
    };
    return [
      stage("Gaussian noise", this.layers[0], titled("latent")),
      ...this.layers.slice(1).map(afterLayer),
      stage("Samples in the data's own units", this.samples, scales),
    ];
  }

  /** Between two stages, each point is on the straight line from one to the other. */
  draw(position) {
    const { context, canvas } = this.plot;
    const [from, to, nearest] = [Math.floor, Math.ceil, Math.round].map(
      (round) => this.stages[round(position)],
    );
    if (nearest.axes !== this.plot.scales) this.plot.setScales(nearest.axes);
    this.caption.textContent = this.slider.ariaValueText = nearest.name;
    this.plot.clear();
    context.globalAlpha = 0.75;
    const radius = from.points.length > 500 ? 3.5 : 6;
    from.points.forEach((start, at) => {
      const [x, y] = start.map((place, axis) => mix(place, to.points[at][axis], position % 1));
      const [right, above] = this.stages[0].points[at].map(
        (place, axis) => nearest.axes[axis].index !== null && place > 0.5,
      );
      context.fillStyle = COLOURS[right + 2 * above];
      context.beginPath();
      context.arc(x * canvas.width, (1 - y) * canvas.height, radius, 0, 2 * Math.PI);
      context.fill();
    });
  }

  play() {
    const last = this.stages.length - 1;
    const first = this.slider.valueAsNumber < last ? this.slider.valueAsNumber : 0;
    const started = performance.now();
    const step = () => {
      const played = (performance.now() - started) / (1000 * SECONDS_TO_PLAY);
      const position = Math.min(last, first + last * played);
      this.slider.value = position;
      this.draw(position);
      if (position < last) this.frame = requestAnimationFrame(step);
      else this.pause();
    };
    this.button.textContent = "Pause";
    step();
  }

  pause() {
    cancelAnimationFrame(this.frame);
    this.frame = null;
    this.button.textContent = "Play";
  }
}
