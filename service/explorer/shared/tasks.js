// Work that waits for the service: what the page shows meanwhile, and what happens when it fails.

export const PATIENCE_SECONDS = 5;
const MOST_RETRIES = 5; // unless the service is only busy: the request itself may be what brings it down
const WAITING = "The service has not answered yet. The page is still waiting.";

const retries = new Set();

/** Runs again the tasks whose last failure may pass. Call it when the service answers. */
export function retryTasks() {
  for (const retry of [...retries]) retry();
}

/** Wraps `task` so that it runs once at a time, and then only for the newest call that had to wait.
 *  Meanwhile `busy` is marked as such. If the task is slow or fails, `alert` says so, and `clear` is
 *  called to take away an earlier result that would pass for this one. */
export function latest(busy, alert, task, clear = () => {}) {
  let newest, message;
  let isDue = false;
  let isRunning = false;
  let retriesLeft = 0;

  const say = (text) => {
    if (text || alert.textContent === message) alert.textContent = message = text; // tasks may share an alert
    if (text) clear();
  };
  async function run() {
    retries.delete(run);
    isDue = true;
    if (isRunning) return;
    isRunning = true;
    busy.ariaBusy = "true";
    while (isDue) {
      isDue = false;
      say("");
      const timer = setTimeout(say, 1000 * PATIENCE_SECONDS, WAITING);
      try {
        await task(...newest);
        say("");
      } catch (error) {
        say(error.name === "AbortError" ? "" : error.message);
        if (error.mayPass && !isDue && (error.status === 503 || retriesLeft-- > 0)) retries.add(run);
      }
      clearTimeout(timer);
    }
    isRunning = false;
    busy.ariaBusy = "false";
  }
  return (...parameters) => {
    newest = parameters;
    retriesLeft = MOST_RETRIES;
    run();
  };
}
