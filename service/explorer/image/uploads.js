// Verdicts on the user's images.

import { element, onFiles, parts } from "../shared/dom.js";
import { latest } from "../shared/tasks.js";

const MOST_UPLOADS = 100;
const MOST_MEGABYTES = 40;

/**
 * `kept.images` holds the newest files, which each version scores afresh.
 * `judge` takes an image as a data: URL, and gives the elements that show it and its verdict.
 */
export function showUploads(section, kept, judge) {
  const [alert, list] = parts(section, ".error", ".uploads");
  const waiting = [];

  const scoreWaiting = latest(section, alert, async (offered) => {
    for (; waiting.length; waiting.shift()) {
      const [file] = waiting;
      list.prepend(
        element("figure", {}, element("figcaption", {}, file.name), ...(await resultOf(file, judge))),
      );
      list.children[MOST_UPLOADS]?.remove();
    }
    if (offered > MOST_UPLOADS)
      throw new Error(
        `The page takes up to ${MOST_UPLOADS} images at once; \`flowgauge score\` takes a folder of any size.`,
      );
  });
  onFiles(section, (files) => {
    if (files.length <= MOST_UPLOADS) {
      kept.images = [...kept.images, ...files].slice(-MOST_UPLOADS);
      waiting.push(...files);
    }
    scoreWaiting(files.length);
  });
  waiting.push(...(kept.images ??= []));
  scoreWaiting(0);
}

async function resultOf(file, judge) {
  try {
    if (file.size > MOST_MEGABYTES * 1e6)
      throw new Error(`The page takes images of up to ${MOST_MEGABYTES} MB.`);
    const src = await new Promise((resolve, reject) => {
      const reader = Object.assign(new FileReader(), {
        onload: () => resolve(reader.result),
        onerror: () => reject(reader.error),
      });
      reader.readAsDataURL(file);
    });
    return await judge(src);
  } catch (error) {
    if (error.mayPass || error.name === "AbortError") throw error; // no fault of this image
    return [element("p", { className: "error" }, error.message)];
  }
}
