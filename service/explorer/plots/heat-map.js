// A density as colours, with the flagged region hatched and its boundary drawn.

import { clamp, element, mix } from "../shared/dom.js";

// Five stops of viridis, whose lightness rises evenly, so that it reads without colour vision.
const STOPS = [0x440154, 0x3b528b, 0x21918c, 0x5ec962, 0xfde725].map((rgb) =>
  [16, 8, 0].map((bits) => (rgb >> bits) & 255),
);
const SHADES = Array.from({ length: 256 }, (_, shade) => {
  const at = (shade / 256) * (STOPS.length - 1);
  const [from, to] = STOPS.slice(Math.floor(at));
  return from.map((part, channel) => mix(part, to[channel], at % 1));
});
const NATS = 10; // from the brightest colour to the darkest
const HATCH_PIXELS = 16;

/** The places at which a map is computed: along each axis, and all of them, row by row from the bottom. */
export function grid(scales, side) {
  const counts = scales.map((scale) => scale.bands ?? side);
  const [across, up] = counts.map((count) => Array.from({ length: count }, (_, at) => (at + 0.5) / count));
  return { counts, places: up.flatMap((y) => across.map((x) => [x, y])) };
}

export class HeatMap {
  constructor(plot, figure, quantity) {
    this.plot = plot;
    this.ends = [element("span"), element("span")];
    const ramp = element("canvas", { width: SHADES.length, height: 1 });
    const pixels = new Uint8ClampedArray(SHADES.flatMap((shade) => [...shade, 255]));
    ramp.getContext("2d").putImageData(new ImageData(pixels, SHADES.length), 0, 0);
    const scale = element("span", { className: "ramp" }, quantity, this.ends[0], ramp, this.ends[1]);
    this.flagged = element("span", { className: "flagged" }, "flagged");
    figure.append(element("div", { className: "legend" }, scale, this.flagged));
  }

  /** `excess` is each grid place's score less the threshold. */
  draw(counts, logDensity, excess) {
    const { context, canvas, scales } = this.plot;
    const size = canvas.width;
    const top = Math.max(...logDensity);
    const [heat, over] = [logDensity, excess].map((field) => enlarge(field, counts, scales, size));
    const image = context.createImageData(size, size);
    for (let at = 0; at < size * size; at++) {
      const x = at % size;
      const y = (at - x) / size;
      // The excess over its slope is the distance to the boundary, which gives a smooth line.
      const slopeX = scales[0].bands ? 0 : over[at] - over[x ? at - 1 : at + 1];
      const slopeY = scales[1].bands ? 0 : over[at] - over[y ? at - size : at + size];
      const line = clamp(2.2 - Math.abs(over[at]) / (Math.sqrt(slopeX ** 2 + slopeY ** 2) + 1e-30), 0, 1);
      const brightness = clamp(1 - (top - heat[at]) / NATS, 0, 1);
      const shade = SHADES[Math.round(255 * brightness)];
      const isHatched = over[at] > 0 && (x + y) % HATCH_PIXELS < 2;
      for (let channel = 0; channel < 3; channel++) {
        const ground = isHatched ? mix(shade[channel], brightness > 0.6 ? 0 : 255, 0.28) : shade[channel];
        image.data[4 * at + channel] = mix(ground, 255, line);
      }
      image.data[4 * at + 3] = 255;
    }
    context.putImageData(image, 0, 0);
    if (counts[1] === 1 && !scales[0].bands) this.drawCurve(logDensity.map((value) => Math.exp(value - top)));
    const flagged = excess.filter((value) => value > 0).length;
    this.flagged.textContent = { 0: "none flagged", [excess.length]: "all flagged" }[flagged] ?? "flagged";
    this.ends[0].textContent = `≤ ${(top - NATS).toFixed(1)}`;
    this.ends[1].textContent = top.toFixed(1);
  }

  drawCurve(heights) {
    const { context, canvas } = this.plot;
    context.beginPath();
    heights.forEach((height, at) =>
      context.lineTo(((at + 0.5) / heights.length) * canvas.width, (0.97 - 0.9 * height) * canvas.height),
    );
    Object.assign(context, { strokeStyle: "#000", lineWidth: 8, lineJoin: "round" }).stroke();
    Object.assign(context, { strokeStyle: "#fff", lineWidth: 4 }).stroke();
  }
}

/** A value for each pixel, from the top left: interpolated along numbers, and constant within a band. */
function enlarge(field, counts, scales, size) {
  const [across, up] = counts.map((count, axis) =>
    Array.from({ length: size }, (_, pixel) => {
      const at = clamp(((pixel + 0.5) / size) * count - 0.5, 0, count - 1);
      return scales[axis].bands
        ? [Math.round(at), Math.round(at), 0]
        : [Math.floor(at), Math.ceil(at), at % 1];
    }),
  );
  const pixels = new Float64Array(size * size);
  up.reverse().forEach(([below, above, share], y) => {
    const line = Array.from({ length: counts[0] }, (_, x) =>
      mix(field[below * counts[0] + x], field[above * counts[0] + x], share),
    );
    across.forEach((pair, x) => (pixels[y * size + x] = mix(line[pair[0]], line[pair[1]], pair[2])));
  });
  return pixels;
}
