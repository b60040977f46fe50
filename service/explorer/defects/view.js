// The view of a model of defects: each upload under its heat map and boxes.

import { UPLOAD } from "../image/layout.js";
import { showUploads } from "../image/uploads.js";
import { Client, verdictAt } from "../shared/api.js";
import { addStyles, counted, element, number } from "../shared/dom.js";
import { badge, figures } from "../shared/verdicts.js";

addStyles(new URL("view.css", import.meta.url));

export const describe = () => "defects in images";

export function show(root, model, signal, kept) {
  const client = new Client(model, signal);
  root.innerHTML = UPLOAD;
  root.querySelector("#upload p").textContent =
    "Colour shows where an image is unusual, and a box marks each region that passes the threshold. " +
    "Point at an image to see it without the colour.";
  showUploads(root.querySelector("#upload"), kept, async (src) => {
    const reply = await client.post("log_prob", { inputs: [src], maps: true });
    const verdict = verdictAt(reply, 0);
    return [overlay(src, reply.maps[0]), badge(verdict), figures(verdict)];
  });
}

function overlay(src, { width, height, heat_map, boxes }) {
  const outlines = boxes.map((box) => {
    const title = `Score ${number(box.score)}, ${box.width} x ${box.height} pixels at ${box.x}, ${box.y}`;
    const outline = element("div", { className: "box", title });
    Object.assign(outline.style, {
      left: `${(100 * box.x) / width}%`,
      top: `${(100 * box.y) / height}%`,
      width: `${(100 * box.width) / width}%`,
      height: `${(100 * box.height) / height}%`,
    });
    return outline;
  });
  const heat = element("img", {
    className: "heat",
    src: `data:image/png;base64,${heat_map}`,
    alt: `Heat map with ${counted(boxes.length, "flagged region")}`,
  });
  return element("div", { className: "overlay" }, element("img", { src, alt: "" }), heat, ...outlines);
}
