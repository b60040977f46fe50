// The sections of the table view.

export const LAYOUT = `
  <section id="likelihood" class="card">
    <div class="heading">
      <div>
        <h2>Likelihood explorer</h2>
        <p id="held"></p>
      </div>
      <div id="axis-choice" class="controls">
        <label>Across <select id="across"></select></label>
        <label>Up <select id="up"></select></label>
      </div>
    </div>
    <p class="error" role="alert"></p>
    <div class="spaces">
      <figure id="data-space"><figcaption><h3>Data space</h3><span></span></figcaption></figure>
      <figure id="latent-space"><figcaption><h3>Latent space</h3><span></span></figcaption></figure>
      <div id="verdict">
        <div class="judgement" aria-live="polite"></div>
        <h3>Reasons</h3>
        <p>How far the score would fall if one cell changed.</p>
        <div class="explanation"></div>
      </div>
    </div>
    <form id="row">
      <div class="heading">
        <div>
          <h3>The row</h3>
          <p>Type over any cell. An empty cell is missing.</p>
        </div>
        <div class="controls">
          <input type="search" aria-label="Find a column" placeholder="Find a column">
          <button type="reset">Reset</button>
          <button class="primary">Score this row</button>
        </div>
      </div>
      <div class="cells"></div>
      <p class="error" role="alert"></p>
    </form>
  </section>

  <div class="pair">
    <section id="transformer" class="card">
      <h2>Flow transformer</h2>
      <p>Each layer bends Gaussian noise a little further into the shape of the data. A point keeps its colour.</p>
      <p class="error" role="alert"></p>
      <figure></figure>
      <div class="controls">
        <button type="button" disabled>Play</button>
        <input type="range" min="0" step="0.1" value="0" aria-label="Layers applied" disabled>
      </div>
      <p id="stage"></p>
    </section>

    <section id="file" class="card">
      <h2>Score a file</h2>
      <p>The most unusual rows come first. Choose a row's number to see it on the maps.</p>
      <label class="drop"><span>Drop a CSV file here, or <u>choose one</u></span><input type="file" accept=".csv,.tsv,.txt"></label>
      <p class="error" role="alert"></p>
      <p role="status"></p>
      <ol class="results"></ol>
      <button type="button" class="more" hidden>Show more</button>
    </section>
  </div>
`;
