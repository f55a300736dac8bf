// A lane for each thread, GPU queue and counter, and the selection of a range of time.
/* global data, state, byId, make, duration, eachCell */
/* exported timeline */
"use strict";

const timeline = (function () {
  const HEIGHT = 34;
  const FIRST_SHOWN = { thread: 24, gpu: 16, counter: 6 };
  const MORE_SHOWN = 200;
  const STATES = ["running", "uninterruptible", "stopped", "sleeping", "gpu"];
  /** @type {Object<string, [number, string]>} */
  const UNITS = {
    bytes: [2 ** 20, "MiB"], hertz: [1e6, "MHz"], microwatts: [1e6, "W"], millicelsius: [1e3, "\u00b0C"],
    nanoseconds: [1e9, "s"], percent: [1, "%"], count: [1, ""],
  };
  const binTime = (data.end - data.start) / data.bins;
  const from = /** @type {HTMLInputElement} */ (byId("from"));
  const to = /** @type {HTMLInputElement} */ (byId("to"));
  let extra = 0;

  /** @param {number} lane @returns {keyof FIRST_SHOWN} */
  function groupOf(lane) {
    const kind = data.lanes[lane].kind;
    return kind === "thread" ? "thread" : kind === "kernels" || kind === "copies" ? "gpu" : "counter";
  }

  /** @returns {number[]} the busiest threads and queues, and the counters that say most */
  function chooseLanes() {
    const worth = data.lanes.map(({ title }) => (/^GPU /.test(title) ? 3 : / rss$/.test(title) ? 2 : / load$/.test(title) ? 1 : 0));
    const starts = data.lanes.map(() => data.bins);
    eachCell((lane, stack, activity, firstBin, lastBin, wall, cpu) => {
      starts[lane] = groupOf(lane) === "thread" && !/^rank /.test(data.lanes[lane].title) ? Math.min(starts[lane], firstBin) : 0;
      if (groupOf(lane) !== "counter") worth[lane] += groupOf(lane) === "gpu" ? wall : cpu + wall / 1000;
    });
    return Object.entries(FIRST_SHOWN).flatMap(([group, limit]) =>
      data.lanes.map((lane, index) => index).filter((lane) => groupOf(lane) === group)
        .sort((a, b) => worth[b] - worth[a]).slice(0, limit + extra)
        .sort((a, b) => starts[a] - starts[b] || data.lanes[a].title.localeCompare(data.lanes[b].title, "en", { numeric: true })));
  }

  /** @param {number[]} lanes @returns {Map<number, Float64Array[]>} by bin: each state's time, or a counter's sum and count */
  function sumLanes(lanes) {
    const sums = new Map(lanes.map((lane) => [lane, STATES.map(() => new Float64Array(data.bins))]));
    const stateOf = data.activities.map(({ kind }) => Math.max(STATES.indexOf(kind), 0));
    eachCell((lane, stack, activity, firstBin, lastBin, first, second) => {
      const series = sums.get(lane);
      if (series && groupOf(lane) === "counter") {
        series[0][firstBin] += first;
        series[1][firstBin] += second;
      } else if (series) {
        for (let bin = firstBin; bin <= lastBin; bin++) series[stateOf[activity]][bin] += first / (lastBin + 1 - firstBin);
      }
    });
    return sums;
  }

  /** @param {string} name @returns {string} */
  function colour(name) {
    return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
  }

  /** @param {CanvasRenderingContext2D} pen @param {Float64Array[]} series @param {string[]} colours @param {boolean} isThread */
  function paintStates(pen, series, colours, isThread) {
    for (let bin = 0; bin < data.bins; bin++) {
      const total = series.reduce((sum, times) => sum + times[bin], 0);
      // A row is spread evenly over the bins that it touches, so a thread's bin may not add up.
      const whole = isThread && total > binTime / 4 ? total : Math.max(binTime, total);
      let top = HEIGHT;
      series.forEach((times, index) => {
        if (!times[bin]) return;
        const height = Math.max((HEIGHT * times[bin]) / whole, 2);
        pen.fillStyle = colours[index];
        pen.fillRect(bin, (top -= height), 1, height);
      });
    }
  }

  /**
   * A total is shown as its rate.
   * @param {CanvasRenderingContext2D} pen @param {Float64Array[]} series @param {Data["lanes"][0]} lane
   * @returns {string} the top of its scale
   */
  function paintCounter(pen, [sums, counts], { kind, unit }) {
    const bins = Array.from(counts.keys()).filter((bin) => counts[bin]);
    const means = bins.map((bin) => sums[bin] / counts[bin]);
    const values = kind === "level" ? means :
      means.map((mean, i) => (i ? (1e9 * (mean - means[i - 1])) / ((bins[i] - bins[i - 1]) * binTime) : 0));
    const most = Math.max(0, ...values);
    pen.fillStyle = colour("counter");
    values.forEach((value, i) => {
      const start = i ? bins[i - 1] + 1 : bins[0];
      pen.fillRect(start, HEIGHT, bins[i] + 1 - start, most ? (-HEIGHT * value) / most : 0);
    });
    const [divisor, symbol] = UNITS[unit || "count"] || [1, unit];
    return `, up to ${Number((most / divisor).toPrecision(3))} ${symbol}${kind === "level" ? "" : "/s"}`;
  }

  /** @returns {void} */
  function draw() {
    const lanes = chooseLanes();
    const colours = STATES.map(colour);
    byId("lanes").textContent = "";
    sumLanes(lanes).forEach((series, lane) => {
      const row = make("div", byId("lanes"));
      const title = make("span", row, data.lanes[lane].title);
      const canvas = Object.assign(make("canvas", row), { width: data.bins, height: HEIGHT });
      const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
      if (groupOf(lane) === "counter") title.textContent += paintCounter(pen, series, data.lanes[lane]);
      else paintStates(pen, series, colours, groupOf(lane) === "thread");
      title.title = title.textContent || "";
    });
    byId("more-lanes").hidden = lanes.length === data.lanes.length;
    byId("more-lanes").textContent = `Show more of the ${data.lanes.length} lanes`;
  }

  /** @param {number} first @param {number} last bin edges, in either order @returns {void} */
  function select(first, last) {
    state.from = Math.min(first, last, data.bins - 1);
    state.to = Math.max(first, last, state.from + 1);
    [from.value, to.value] = [String(state.from), String(state.to)];
    const selection = byId("selection");
    selection.hidden = state.to - state.from === data.bins;
    selection.style.left = `${(100 * state.from) / data.bins}%`;
    selection.style.width = `${(100 * (state.to - state.from)) / data.bins}%`;
    const [start, end] = [state.from, state.to].map((bin) => duration(data.start + bin * binTime));
    from.setAttribute("aria-valuetext", start);
    to.setAttribute("aria-valuetext", end);
    byId("range").textContent = `${start} to ${end}`;
  }

  /** @param {() => void} changed @returns {void} */
  function listen(changed) {
    const overlay = byId("overlay");
    /** @param {PointerEvent} event @returns {number} */
    const edgeAt = (event) => {
      const { left, width } = overlay.getBoundingClientRect();
      return Math.round(data.bins * Math.min(Math.max((event.clientX - left) / width, 0), 1));
    };
    let anchor = -1;
    overlay.addEventListener("pointerdown", (event) => {
      anchor = edgeAt(event);
      overlay.setPointerCapture(event.pointerId);
      event.preventDefault();
    });
    overlay.addEventListener("pointermove", (event) => anchor >= 0 && select(anchor, edgeAt(event)));
    overlay.addEventListener("lostpointercapture", () => (anchor = -1));
    overlay.addEventListener("pointerup", (event) => {
      if (anchor === edgeAt(event)) select(0, data.bins);
      changed();
    });
    from.addEventListener("input", () => select(Math.min(Number(from.value), state.to - 1), state.to));
    to.addEventListener("input", () => select(state.from, Math.max(Number(to.value), state.from + 1)));
    for (const slider of [from, to]) slider.addEventListener("change", changed);
    byId("all-time").addEventListener("click", () => {
      select(0, data.bins);
      changed();
    });
    byId("more-lanes").addEventListener("click", () => {
      extra += MORE_SHOWN;
      draw();
    });
  }

  from.max = to.max = String(data.bins);
  select(0, data.bins);
  for (let tick = 0; tick <= 4; tick++) make("span", byId("axis"), duration(data.start + (tick * (data.end - data.start)) / 4));
  return { draw, listen, select };
})();
