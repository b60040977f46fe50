// The sections of the view of a time series.

export const LAYOUT = `
  <section id="series" class="card">
    <div class="heading">
      <div>
        <h2>The series and its forecast</h2>
        <p id="shown" role="status"></p>
      </div>
      <div class="controls">
        <label id="series-choice">Series <select id="which"></select></label>
        <label>Column <select id="column"></select></label>
      </div>
    </div>
    <p class="error" role="alert"></p>
    <figure id="values"></figure>
    <figure id="scores"></figure>
    <p class="keys"><span class="value">values and scores</span><span class="threshold">threshold</span><span class="alarm">alarm</span><span class="fan">50% and 90% of forecasts</span></p>
    <ol class="alarms"></ol>
  </section>
  <section id="file" class="card">
    <h2>Score a file</h2>
    <p>Each row is judged by the earlier rows of the file. Click the chart, or move the slider, to see a stretch above.</p>
    <label class="drop"><span>Drop a CSV file here, or <u>choose one</u></span><input type="file" accept=".csv,.tsv,.txt"></label>
    <p class="error" role="alert"></p>
    <p role="status"></p>
    <figure id="overview"></figure>
    <div class="controls" hidden><label>First row shown <input type="range" min="0" value="0"></label></div>
  </section>
`;
