// Axes. A scale maps cells to places from 0 to 1 with `place`, and back with `cell`. `pick` is `cell`, tidied.

import { clamp, number } from "../shared/dom.js";
import { cellOf, commonLevels, isModelledNumber, label, quantile, tidy, valueOf } from "./columns.js";

const MOST_BANDS = 10;
const MARGIN = 0.3; // beyond the bulk of a column, so that the boundary is in view
const LATENT_REACH = 4.5;

/** Stands in for the second axis where there is only one column to show. */
export const NO_SCALE = {
  title: "",
  index: null,
  bands: 1,
  ticks: [],
  place: () => 0.5,
  cell() {},
  pick() {},
};

export const hasScale = (column) => column.continuous || column.levels.length > 1;

export function dataScale(column, index, title) {
  const isTimeOfDay = column.kind === "time_of_day";
  return { title, index, isTimeOfDay, ...(column.continuous ? numberScale(column) : bandScale(column)) };
}

/** Discrete and context columns pass through the flow unchanged, and so keep their scale. */
export function latentScale(column, scale, title = `latent ${scale.title}`) {
  if (!column || !isModelledNumber(column)) return scale;
  const place = (value) => (value === null ? NaN : 0.5 + value / (2 * LATENT_REACH));
  const cell = (at) => (at - 0.5) * 2 * LATENT_REACH;
  const ticks = [-4, -2, 0, 2, 4].map((value) => [place(value), String(value)]);
  return { title, index: scale.index, isLatent: true, ticks, place, cell, pick: cell };
}

/** A copy of `row` with a cell for each scale. */
export function withCells(row, scales, cells) {
  const copy = [...row];
  scales.forEach(({ index, isTimeOfDay }, axis) => {
    const day = isTimeOfDay && /^\d{4}-\d\d-\d\d/.exec(row[index])?.[0]; // such an axis leaves the date alone
    if (index !== null) copy[index] = day ? day + cells[axis].slice(day.length) : cells[axis];
  });
  return copy;
}

function bandScale(column) {
  const levels = commonLevels(column)
    .slice(0, MOST_BANDS)
    .sort((a, b) => a - b);
  const middle = (band) => (band < 0 ? NaN : (band + 0.5) / levels.length);
  const cell = (at) => cellOf(column, levels[clamp(Math.floor(at * levels.length), 0, levels.length - 1)]);
  return {
    bands: levels.length,
    ticks: levels.map((level, band) => [middle(band), label(column, cellOf(column, level))]),
    place: (value) => middle(levels.indexOf(valueOf(column, value))),
    cell,
    pick: cell,
  };
}

function numberScale(column) {
  const [low, lower, upper, high] = [0.009, 0.19, 0.79, 0.989].map((share) => quantile(column, share));
  // Long tails get an axis that is linear up to the knee and logarithmic beyond.
  const knee = Math.min(...[low, lower, upper, high].map(Math.abs).filter(Boolean));
  const isLong =
    column.kind === "number" && high - low > 5 * (upper - lower) && Math.max(high, -low) > 30 * knee;
  const bend = isLong ? (value) => Math.asinh(value / knee) : (value) => value;
  const unbend = isLong ? (value) => Math.sinh(value) * knee : (value) => value;
  const margin = MARGIN * (bend(high) - bend(low)) || 1;
  const [start, end] =
    column.kind === "time_of_day" ? [0, 23.999] : [bend(low) - margin, bend(high) + margin];
  const place = (value) => (bend(value) - start) / (end - start);
  const value = (at) => unbend(start + at * (end - start));

  let ticks = isLong
    ? powersOfTen(knee, value(0), value(1))
    : roundNumbers(start, end, column.kind === "date" ? 3 : 7);
  if (column.kind === "time_of_day") ticks = [0, 6, 12, 18];
  const digits = 3 + Math.max(0, Math.ceil(Math.log10(Math.abs(start / (end - start)))));
  const text = (tick) =>
    column.kind === "number" ? number(tick, Math.min(digits, 17)) : label(column, cellOf(column, tick));
  return {
    ticks: ticks.map((tick) => [place(tick), text(tick)]),
    place: (cell) => place(valueOf(column, cell)),
    cell: (at) => cellOf(column, value(at)),
    pick: (at) => cellOf(column, tidy(column, value(at))),
  };
}

function roundNumbers(low, high, most) {
  const least = (high - low) / most;
  const unit = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].find((factor) => factor * unit >= least) * unit;
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, at) => (first + at) * step);
}

function powersOfTen(knee, low, high) {
  const powers = [];
  for (let power = Math.ceil(Math.log10(knee)); 10 ** power <= Math.max(high, -low); power++)
    powers.push(10 ** power);
  const kept = powers.filter((_, at) => (at + 1) % Math.ceil(powers.length / 4) === 0);
  return [...kept.map((power) => -power), 0, ...kept].filter((tick) => tick >= low && tick <= high);
}
