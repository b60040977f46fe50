// The sections of the image view.

export const UPLOAD = `
  <section id="upload" class="card">
    <h2>Score images</h2>
    <p>Each image gets its likelihood, p-value and verdict.</p>
    <label class="drop"><span>Drop PNG or JPEG files here, or <u>choose some</u></span><input type="file" accept="image/png,image/jpeg" multiple></label>
    <p class="error" role="alert"></p>
    <div class="uploads" aria-live="polite"></div>
  </section>
`;

export const SAMPLES = `
  <section id="samples" class="card">
    <div class="heading">
      <div>
        <h2>Samples</h2>
        <p class="about">Images drawn from the model's density.</p>
      </div>
      <div class="controls">
        <label>Temperature <input type="range" min="0" max="1.2" step="0.1" value="1"> <output></output></label>
        <button type="button">Draw again</button>
      </div>
    </div>
    <p class="error" role="alert"></p>
    <div class="gallery"></div>
  </section>
`;
