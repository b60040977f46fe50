// A square canvas with two labelled axes. Places run from 0 to 1, rightwards and upwards.

import { addStyles, clamp, element } from "../shared/dom.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };
const KEY_STEP = 0.02;

addStyles(new URL("plots.css", import.meta.url));

export class Plot {
  constructor(figure, description) {
    const part = (className, ...children) => element("div", { className }, ...children);
    this.canvas = element("canvas", { width: 720, height: 720, role: "img", ariaLabel: description });
    this.context = this.canvas.getContext("2d");
    this.marker = element("div", { className: "marker", hidden: true });
    this.titles = [part("x title"), part("y title")];
    this.ticks = [part("x ticks"), part("y ticks")];
    this.point = [0.5, 0.5];
    this.figure = figure;
    figure.append(part("plot", part("area", this.canvas, this.marker), ...this.ticks, ...this.titles));
  }

  setScales(scales) {
    this.scales = scales;
    const letters = Math.max(0, ...scales[1].ticks.map(([, text]) => text.length));
    this.figure.style.setProperty("--letters", letters);
    scales.forEach((scale, axis) => {
      this.titles[axis].textContent = scale.title;
      this.ticks[axis].style.setProperty("--count", scale.ticks.length);
      this.ticks[axis].replaceChildren(
        ...scale.ticks.map(([place, text]) => {
          const tick = element("span", { title: text }, text);
          tick.style.setProperty("--place", place);
          return tick;
        }),
      );
    });
  }

  clear() {
    this.context.clearRect(0, 0, this.canvas.width, this.canvas.height);
  }

  /** Marks a point: at the edge if it lies beyond, and not at all if it has no place. */
  mark(places) {
    this.marker.hidden = places.some(Number.isNaN);
    const isBeyond = places.some((place) => place < 0 || place > 1);
    this.marker.classList.toggle("beyond", isBeyond);
    this.point = places.map((place) => (Number.isNaN(place) ? 0.5 : clamp(place, 0, 1)));
    this.marker.style.left = `${100 * this.point[0]}%`;
    this.marker.style.bottom = `${100 * this.point[1]}%`;
  }

  /** Calls `take` with a cell for each axis, on a click, a drag or an arrow key. */
  onPick(take) {
    const cellsAt = (places) => this.scales.map((scale, axis) => scale.pick(clamp(places[axis], 0, 1)));
    const pointAt = (event) => {
      const box = this.canvas.getBoundingClientRect();
      take(cellsAt([(event.clientX - box.left) / box.width, (box.bottom - event.clientY) / box.height]));
    };
    Object.assign(this.canvas, { tabIndex: 0, role: "application" });
    this.canvas.addEventListener("click", pointAt);
    this.canvas.addEventListener("mousemove", (event) => event.buttons === 1 && pointAt(event));
    this.canvas.addEventListener("keydown", (event) => {
      const direction = ARROWS[event.key];
      if (!direction) return;
      event.preventDefault();
      // On an axis of categories or whole numbers, it can take several steps to reach another cell.
      const here = JSON.stringify(cellsAt(this.point));
      for (let step = KEY_STEP; step < 1; step += KEY_STEP) {
        const places = this.point.map((place, axis) => clamp(place + step * direction[axis], 0, 1));
        if (JSON.stringify(cellsAt(places)) === here) continue;
        this.point = places;
        return take(cellsAt(places));
      }
    });
  }
}
