// The service's public API, which is all that the page knows of a model.

const ROOT = new URL("../../", import.meta.url); // a proxy may serve everything under a prefix
const KEY = "flowgauge-api-key";
const LONGEST_SECONDS = 120; // twice the service's default timeout; by then the connection is lost

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY, key);

/** Names a version by its content, because a rebuilt model can have the name and number of the old one. */
export const identity = ({ model, checksum }) => `${model}@${checksum}`;

/** The text of the reply. An error has the reply's `status`, and `mayPass` if a later try could succeed. */
export async function request(path, { body, type, signal, seconds = LONGEST_SECONDS } = {}) {
  // The maps score thousands of made-up rows, which must not look like drift in the metrics.
  const headers = { "X-Flowgauge-Monitor": "off" };
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  if (type) headers["Content-Type"] = type;
  const limit = AbortSignal.any([AbortSignal.timeout(1000 * seconds), ...(signal ? [signal] : [])]);
  const method = type ? "POST" : "GET";
  let response, text;
  try {
    response = await fetch(new URL(path, ROOT), { method, headers, body, signal: limit });
    text = await response.text();
  } catch {
    signal?.throwIfAborted();
    throw Object.assign(new Error("The service does not answer."), { mayPass: true });
  }
  if (response.ok) return text;
  const { status } = response;
  // A reply without the service's own message comes from a proxy in front of it.
  const { error } = await new Response(text).json().catch(() => ({}));
  const mayPass = [401, 404, 503].includes(status) || (status >= 500 && !error);
  throw Object.assign(new Error(error ?? `The service answered with status ${status}.`), { status, mayPass });
}

/** Calls to one version of a model, as /models describes it. No other version ever answers them. */
export class Client {
  constructor(model, signal) {
    this.model = model;
    this.signal = signal;
  }

  post(path, fields) {
    return this.send(path, JSON.stringify({ ...fields, model: identity(this.model) }), "application/json");
  }

  /** Sends a file as it is, for the service to read. */
  upload(path, bytes, type, options) {
    const query = new URLSearchParams({ ...options, model: identity(this.model) });
    return this.send(`${path}?${query}`, bytes, type);
  }

  async send(path, body, type) {
    try {
      return JSON.parse(await request(path, { body, type, signal: this.signal }));
    } catch (error) {
      if (error.status === 404) error.message = "The service has changed its model. The page will follow.";
      // The page's own numbering of its inputs means nothing to the user.
      error.message = error.message.replace(/^\w+ \d+ \(inputs\[\d+\]\)[,:]? */, "");
      throw error;
    }
  }

  /** Each input's log_prob, score, p_value and is_ood. */
  async score(inputs) {
    const reply = await this.post("log_prob", { inputs });
    return inputs.map((_, index) => verdictAt(reply, index));
  }
}

export const verdictAt = ({ log_prob, score, p_value, is_ood }, index) => ({
  log_prob: log_prob[index],
  score: score[index],
  p_value: p_value[index],
  is_ood: is_ood[index],
});
