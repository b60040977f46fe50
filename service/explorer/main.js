// Watches the service, and shows the version that it serves of the chosen model.

import * as kinds from "./kinds.js";
import { LiveStrip } from "./live.js";
import { hasKey, identity, request, setKey } from "./shared/api.js";
import { element, parts, percent } from "./shared/dom.js";
import { PATIENCE_SECONDS, latest, retryTasks } from "./shared/tasks.js";

const SECONDS_BETWEEN_CHECKS = 2;

const [choice, signIn, views] = parts(document, "#model", "#sign-in", "#views");
const [live, trial] = parts(document, "#live", "#trial");
const [facts, outage, alert, notice] = parts(document, "#facts", "#service-error", "#page-error", "#notice");
const strip = new LiveStrip(live, trial);
const keptWork = new Map(); // by model name
let wanted = new URLSearchParams(location.search).get("model");
let models = [];
let shown = null;
let leaving = new AbortController();

async function check() {
  const get = (path) => request(path, { seconds: PATIENCE_SECONDS });
  try {
    const [list, metrics] = await Promise.all([get("models"), get("metrics")]);
    ({ models } = JSON.parse(list));
    outage.textContent = "";
    signIn.hidden = true;
    live.hidden = views.hidden = false;
    choose();
    strip.add(metrics, currentOf(shown));
    retryTasks();
  } catch (error) {
    strip.clear("no answer from the service");
    if (error.status === 401) askForKey();
    else outage.textContent = `${error.message} The page will carry on when the service is back.`;
  }
}

function askForKey() {
  live.hidden = trial.hidden = views.hidden = true;
  signIn.hidden = false;
  signIn.elements.key.select();
  outage.textContent = hasKey() ? "The service did not accept that key." : "";
}

const currentOf = (version) => models.find(({ name }) => name === version.name);

/** Shows the wanted model's current version or candidate, unless it is on show already. */
function choose(byUser = false) {
  wanted ||= models[0].name;
  const served = new Map(); // by the name that outlives a version
  for (const model of models) {
    served.set(model.name, model);
    if (model.candidate) served.set(`${model.name}:candidate`, model.candidate);
  }
  const named = served.get(wanted) ?? [...served.values()].find(({ model }) => wanted === model);
  const model = named ?? models.find(({ name }) => wanted.startsWith(`${name}:`)) ?? models[0];
  const options = [...served].map(([value, { name, model }]) =>
    element("option", { value }, value === name ? model : `${model} (candidate)`),
  );
  if (options.map(({ text }) => text).join() !== [...choice.options].map(({ text }) => text).join())
    choice.replaceChildren(...options);
  const value = model === currentOf(model) ? model.name : `${model.name}:candidate`;
  if (choice.value !== value) choice.value = value;
  trial.hidden = !currentOf(model).candidate;
  choice.parentElement.hidden = false;
  if (shown && identity(shown) === identity(model)) return;

  notice.textContent = "";
  if (!named) notice.textContent = `No model called "${wanted}" is served here, so this is ${model.model}.`;
  else if (shown?.name === model.name && !byUser)
    notice.textContent = `The service replaced ${versionOf(shown)} with ${versionOf(model)}, which the page now uses.`;
  if (shown?.name !== model.name) strip.clear("measuring");
  shown = model;
  leaving.abort();
  leaving = new AbortController();
  show(model, leaving.signal);
}

const versionOf = ({ model, checksum }) => `${model} (${checksum.slice(0, 8)})`;

const show = latest(views, alert, async (model, signal) => {
  const { schema, density, calibration } = model;
  const view = kinds[schema.kind];
  const focused = document.activeElement.id;
  views.style.minHeight = `${views.offsetHeight}px`; // so that the page keeps its scroll position
  views.replaceChildren();
  facts.textContent = [
    view?.describe(schema) ?? schema.kind,
    `${density.architecture.name} flow`,
    `${percent(calibration.false_alarm_rate)} false alarms promised`,
    ...(model.created ? [`saved ${model.created.slice(0, 10)}`] : []),
  ].join(" · ");
  if (!view) throw new Error(`This page has no view of ${schema.kind} models. Reloading it may bring one.`);
  if (!keptWork.has(model.name)) keptWork.set(model.name, {});
  await view.show(views, model, signal, keptWork.get(model.name));
  views.style.minHeight = "";
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
});

choice.addEventListener("change", () => {
  wanted = choice.value;
  history.replaceState(null, "", `?${new URLSearchParams({ model: wanted })}`);
  choose(true);
});
signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  setKey(signIn.elements.key.value.trim());
  check();
});
// A file that misses its drop zone would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

for (;;) {
  if (signIn.hidden) await check();
  await new Promise((resolve) => setTimeout(resolve, 1000 * SECONDS_BETWEEN_CHECKS));
}
