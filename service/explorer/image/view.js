// The view of an image model: verdicts on uploads, and samples.

import { Client } from "../shared/api.js";
import { addStyles, element } from "../shared/dom.js";
import { latest } from "../shared/tasks.js";
import { badge, figures } from "../shared/verdicts.js";
import { SAMPLES, UPLOAD } from "./layout.js";
import { showUploads } from "./uploads.js";

const SAMPLE_COUNT = 24;

addStyles(new URL("view.css", import.meta.url));

export const describe = () => "images";

export function show(root, model, signal, kept) {
  const client = new Client(model, signal);
  root.innerHTML = UPLOAD + SAMPLES;
  showUploads(root.querySelector("#upload"), kept, async (src) => {
    const [verdict] = await client.score([src]);
    return [element("img", { src, alt: "" }), badge(verdict), figures(verdict)];
  });
  showSamples(root.querySelector("#samples"), client);
}

function showSamples(section, client) {
  if (!client.model.can_sample) {
    section.querySelector(".controls").hidden = true;
    section.querySelector(".about").textContent =
      "This model scores embeddings of images, so it cannot draw any. One trained with --arch glow can.";
    return;
  }
  const slider = section.querySelector("input");
  let seed = 0;
  const draw = latest(section, section.querySelector(".error"), async () => {
    const temperature = slider.valueAsNumber;
    section.querySelector("output").value = temperature.toFixed(1);
    const { samples } = await client.post("sample", { n: SAMPLE_COUNT, seed, temperature });
    const images = samples.map((png, at) =>
      element("img", { src: `data:image/png;base64,${png}`, alt: `Sample ${at + 1}` }),
    );
    section.querySelector(".gallery").replaceChildren(...images);
  });
  slider.addEventListener("input", () => draw());
  section.querySelector("button").addEventListener("click", () => {
    seed += 1;
    draw();
  });
  draw();
}
