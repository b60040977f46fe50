// A column's cells as the API writes them, and as the numbers in which /models describes the column.

import { number } from "../shared/dom.js";

const DAY = 86_400_000;
const WEEKDAYS = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];

const moment = (milliseconds) => new Date(Math.round(milliseconds / 1000) * 1000).toISOString().slice(0, 19);

/** Milliseconds since 1970, from a timestamp or a time of day. A time with no zone is taken as it stands. */
function parseTime(cell) {
  const text = String(cell).replace(/^\d\d:/, "1970-01-01T$&");
  return /^\d{4}/.test(text) ? Date.parse(/[T ][\d:.]+$/.test(text) ? `${text}Z` : text) : NaN;
}

/** The page shows a timestamp that follows another as the seconds, or days, between the two. */
export function gapBetween(column, start, end) {
  const [from, to] = [start, end].map(parseTime);
  const gap = column.has_time ? (to - from) / 1000 : Math.floor(to / DAY) - Math.floor(from / DAY);
  return Number.isNaN(gap) ? end : gap;
}

export function timeAfter(column, start, gap) {
  const time = parseTime(start) + gap * (column.has_time ? 1000 : DAY);
  if (typeof gap !== "number" || Number.isNaN(new Date(time).getTime())) return gap;
  return moment(time) + (/:\d\d[\d.]*(Z|[+-][\d:]+)$/.test(start) ? "Z" : "");
}

export function cellOf(column, value) {
  switch (column.kind) {
    case "category":
      return column.categories[value] ?? "(other)";
    case "boolean":
      return value !== 0;
    case "date":
      return moment(value * DAY).replace("T00:00:00", "");
    case "time_of_day":
      return moment((column.anchor + value / 24) * DAY);
    case "weekday":
      return moment((column.anchor + value) * DAY).slice(0, 10);
    case "long_ago":
      return moment(column.anchor * DAY);
    default:
      return value;
  }
}

/** NaN for a gap, or for text that the column does not know. */
export function valueOf(column, cell) {
  if (cell === null) return NaN;
  if (column.kind === "number") return cell;
  const text = String(cell).toLowerCase();
  if (column.kind === "boolean") return Number(text === "true" || text === "1");
  if (column.kind === "category") {
    const code = column.categories.findIndex((name) => name.toLowerCase() === text);
    return code < 0 ? NaN : code;
  }
  const days = parseTime(text.toUpperCase()) / DAY;
  if (column.kind === "weekday") return (new Date(days * DAY).getUTCDay() + 6) % 7;
  return column.kind === "time_of_day" ? (days - Math.floor(days)) * 24 : days;
}

export const isModelledNumber = (column) => column.continuous && !column.context;

/** Whether the cell goes through the flow, and is not a gap or a value with a probability of its own. */
export const flows = (column, cell) =>
  isModelledNumber(column) && cell !== null && !column.levels.includes(valueOf(column, cell));

/** A cell for reading, without the made-up date that carries a weekday or a time of day. */
export function label(column, cell) {
  if (cell === null) return "missing";
  if (typeof cell === "number") return number(cell, 7);
  const value = valueOf(column, cell);
  if (column.kind === "weekday") return WEEKDAYS[value] ?? cell;
  if (column.kind === "time_of_day" && !Number.isNaN(value)) return cellOf(column, value).slice(11, 16);
  return String(cell);
}

export const title = (schema, { name, since, has_time }) =>
  (schema.named ? name : `column ${name}`) +
  (since ? ` (${has_time ? "seconds" : "days"} since ${since})` : "");

/** A computed number without the digits that mean nothing in its column. */
export function tidy(column, value) {
  const { edges, levels } = column;
  if (levels.includes(value)) return value;
  if (edges.every(Number.isInteger)) return Math.round(value);
  const narrowest = Math.min(1, ...edges.slice(1).map((edge, at) => edge - edges[at]));
  const decimals = Math.ceil(-Math.log10(narrowest)) + 1;
  return decimals > 100 ? value : Number(value.toFixed(decimals));
}

export const tidyCell = (column, cell) =>
  column.continuous && typeof cell === "number" ? tidy(column, cell) : cell;

/** The lowest of the column's edges that has at least `share` of its numbers at or under it. */
export function quantile(column, share) {
  const counts = column.counts.slice(1 + column.levels.length);
  let rest = share * counts.reduce((sum, count) => sum + count);
  return column.edges.find((_, at) => (rest -= counts[at]) <= 0) ?? column.edges.at(-1);
}

/** The column's levels, commonest first. */
export function commonLevels(column) {
  const ranked = column.levels.map((level, at) => [level, column.counts[1 + at]]).sort((a, b) => b[1] - a[1]);
  return ranked.map(([level]) => level);
}

export function usualCell(column) {
  const value = column.continuous ? quantile(column, 0.5) : commonLevels(column)[0];
  return value === undefined ? null : cellOf(column, value);
}
