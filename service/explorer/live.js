// The live strip: the model's recent traffic, from differences between readings of /metrics.

import { counted, number, percent } from "./shared/dom.js";

const WINDOW_SECONDS = 60;
const SAMPLE =
  /^flowgauge_(request_duration_seconds_bucket|requests_total|rows_total|ood_rows_total)\{(.*)\} (\S+)$/gm;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;
const NO_MODEL = "none"; // the label of requests that were refused before they named a served model

export class LiveStrip {
  readings = [];

  constructor(root) {
    this.tiles = [...root.children];
  }

  /** Forgets the traffic so far, so that it is never shown as recent. */
  clear(note) {
    this.readings = [];
    for (const tile of this.tiles) fill(tile, "–", note, []);
  }

  /** Takes the text of /metrics. */
  add(metrics, model) {
    const reading = parse(metrics, model.name);
    const last = this.readings.at(-1);
    const hasRestarted = [...(last?.statuses ?? [])].some(
      ([status, count]) => !(reading.statuses.get(status) >= count),
    );
    const recent = this.readings.filter(
      ({ name, seconds }) =>
        !hasRestarted && name === model.name && reading.seconds - seconds <= WINDOW_SECONDS,
    );
    if (!recent.length) this.clear("measuring");
    this.readings = [...recent, reading];
    if (recent.length) show(this.tiles, this.readings, model.calibration.false_alarm_rate);
  }
}

function parse(text, name) {
  const [buckets, statuses] = [new Map(), new Map()];
  const reading = { name, seconds: Date.now() / 1000, buckets, statuses, rows_total: 0, ood_rows_total: 0 };
  for (const [, metric, pairs, value] of text.matchAll(SAMPLE)) {
    const { model, endpoint, le, status } = Object.fromEntries(
      [...pairs.matchAll(LABEL)].map(([, key, text]) => [key, text.replace(/\\(["\\])/g, "$1")]),
    );
    const add = (counts, key) => counts.set(key, (counts.get(key) ?? 0) + Number(value));
    if (endpoint && endpoint !== "log_prob" && endpoint !== "infer") continue;
    if (model === name && status) add(statuses, status);
    else if (model === name && le) add(buckets, le === "+Inf" ? Infinity : Number(le));
    else if (model === name) reading[metric] = Number(value);
    else if (model === NO_MODEL && status) add(statuses, `${status} and no model`);
  }
  return reading;
}

function between(first, last) {
  const [buckets, statuses] = ["buckets", "statuses"].map((counts) =>
    [...last[counts]].map(([key, count]) => [key, count - (first[counts].get(key) ?? 0)]),
  );
  const answers = statuses.find(([status]) => status === "200")?.[1] ?? 0;
  const failures = statuses.filter(([status, count]) => status !== "200" && count);
  const rows = last.rows_total - first.rows_total;
  const seconds = last.seconds - first.seconds;
  return {
    answers,
    failures,
    rows,
    seconds,
    errors: failures.reduce((sum, [, count]) => sum + count, 0),
    rate: answers / seconds,
    flagged: (last.ood_rows_total - first.ood_rows_total) / rows,
    median: quantile(buckets, 0.5),
    slow: quantile(buckets, 0.99),
  };
}

/** Interpolated within a bucket, as Prometheus does. */
function quantile(buckets, share) {
  const rank = share * buckets.at(-1)?.[1];
  if (!rank) return NaN;
  const at = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, count]] = [buckets[at - 1] ?? [0, 0], buckets[at]];
  return high === Infinity ? low : low + ((high - low) * (rank - below)) / (count - below);
}

function show([rate, errors, latency, flagged], readings, promised) {
  const all = between(readings[0], readings.at(-1));
  const steps = readings.slice(1).map((reading, at) => between(readings[at], reading));
  const history = (field) =>
    steps.map((step, at) => [readings.at(-1).seconds - readings[at + 1].seconds, step[field]]);
  const milliseconds = (seconds) => (seconds ? `${number(1000 * seconds, 2)} ms` : "–");
  const period = `in the last ${Math.round(all.seconds)} s`;
  const causes = all.failures.map(([status, count]) => `${count.toLocaleString("en")} with status ${status}`);
  const rows = `${all.rows ? `of ${counted(all.rows, "row")}; ` : ""}${percent(promised)} promised`;
  fill(rate, `${number(all.rate, 3)}/s`, `${all.answers.toLocaleString("en")} ${period}`, history("rate"));
  fill(errors, all.errors.toLocaleString("en"), causes.join(", ") || period, history("errors"));
  errors.classList.toggle("alarming", all.errors > 0);
  const slowest = all.slow ? `99% under ${milliseconds(all.slow)}` : "";
  fill(latency, milliseconds(all.median), slowest, history("median"));
  fill(flagged, all.rows ? percent(all.flagged) : "–", rows, history("flagged"), promised);
}

/** `history` holds pairs of an age in seconds and a value. */
function fill(tile, value, note, history, guide = 0) {
  tile.classList.remove("alarming");
  tile.querySelector("b").textContent = value;
  tile.querySelector("span").textContent = note;
  const known = history.filter(([, entry]) => Number.isFinite(entry));
  const top = Math.max(2 * guide, ...known.map(([, entry]) => entry)) || 1;
  const points = known.map(([age, entry]) => `${1 - age / WINDOW_SECONDS},${1 - entry / top}`);
  tile.querySelector("polyline").setAttribute("points", points.join(" "));
  tile.querySelector("line")?.setAttribute("transform", `translate(0 ${1 - guide / top})`);
}
