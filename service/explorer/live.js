// The live strip: the model's recent traffic, from differences between readings of /metrics.

import { identity } from "./shared/api.js";
import { counted, number, percent } from "./shared/dom.js";

const WINDOW_SECONDS = 60;
const ROW_COUNTERS = [
  ...["rows", "ood_rows", "shadow_rows", "shadow_ood_rows"],
  ...["shadow_current_ood_rows", "shadow_disagreements", "shadow_failed_rows"],
];
const SAMPLE = new RegExp(
  `^flowgauge_(request_duration_seconds|requests|${ROW_COUNTERS.join("|")})_(?:bucket|total)\\{(.*)\\} (\\S+)$`,
  "gm",
);
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;
const NO_MODEL = "none"; // the label of requests that were refused before they named a served model

export class LiveStrip {
  readings = [];

  /** `trial` shows a candidate beside the current version, on the rows that both have scored. */
  constructor(root, trial) {
    this.tiles = [...root.children];
    this.trialTiles = [...trial.children];
  }

  /** Forgets the traffic so far, so that it is never shown as recent. */
  clear(note) {
    this.readings = [];
    for (const tile of [...this.tiles, ...this.trialTiles]) fill(tile, "–", note, []);
  }

  /** Takes the text of /metrics. */
  add(metrics, model) {
    const versions = [model, model.candidate ?? model].map(identity).join();
    const reading = { ...parse(metrics, model.name), versions };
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
    // The counters go on from one candidate to the next.
    const ofThisPair = this.readings.slice(this.readings.findLastIndex((old) => old.versions !== versions) + 1);
    if (model.candidate) showTrial(this.trialTiles, ofThisPair, model);
  }
}

function parse(text, name) {
  const [buckets, statuses] = [new Map(), new Map()];
  const reading = { name, seconds: Date.now() / 1000, buckets, statuses };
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
  const counts = Object.fromEntries(ROW_COUNTERS.map((name) => [name, last[name] - first[name] || 0]));
  const seconds = last.seconds - first.seconds;
  return {
    answers,
    failures,
    ...counts,
    seconds,
    errors: failures.reduce((sum, [, count]) => sum + count, 0),
    rate: answers / seconds,
    flagged: counts.ood_rows / counts.rows,
    byCurrent: counts.shadow_current_ood_rows / counts.shadow_rows,
    byCandidate: counts.shadow_ood_rows / counts.shadow_rows,
    byOne: counts.shadow_disagreements / counts.shadow_rows,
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

/** The figures over all the readings, and a function that gives one figure's history. */
function summarise(readings) {
  const all = between(readings[0], readings.at(-1));
  const steps = readings.slice(1).map((reading, at) => between(readings[at], reading));
  const history = (field) =>
    steps.map((step, at) => [readings.at(-1).seconds - readings[at + 1].seconds, step[field]]);
  return [all, history];
}

function show([rate, errors, latency, flagged], readings, promised) {
  const [all, history] = summarise(readings);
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

function showTrial([current, candidate, disagreements, failures], readings, model) {
  const [all, history] = summarise(readings);
  const share = (field) => (all.shadow_rows ? percent(all[field]) : "–");
  for (const [tile, field, version] of [
    [current, "byCurrent", model],
    [candidate, "byCandidate", model.candidate],
  ]) {
    const promised = version.calibration.false_alarm_rate;
    fill(tile, share(field), `${version.model}; ${percent(promised)} promised`, history(field), promised);
  }
  const rows = `of ${counted(all.shadow_rows, "row")} that both scored`;
  fill(disagreements, share("byOne"), rows, history("byOne"));
  const period = `in the last ${Math.round(all.seconds)} s`;
  fill(failures, all.shadow_failed_rows.toLocaleString("en"), period, history("shadow_failed_rows"));
  failures.classList.toggle("alarming", all.shadow_failed_rows > 0);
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
