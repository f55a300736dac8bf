// Lanes for threads, under their processes and programs, and for GPU queues and counters; and the
// selection of a range of time.
/* global data, state, select, selectedBins, timeOfBin, isInScope, hasChosen, processOf, byId, make, duration, eachCell */
/* exported timeline */
"use strict";

/**
 * One lane, or several that it sums up.
 * @typedef {object} Track
 * @property {string} id
 * @property {string} title
 * @property {number[]} lanes
 * @property {Track[]} inner
 * @property {boolean} isOpen until it is clicked
 * @property {{process: number, thread: number}} [chooses]
 */

const timeline = (function () {
  const HEIGHT = 34;
  const [FIRST_SHOWN, FIRST_COUNTERS, MORE_SHOWN] = [16, 6, 100];
  const DRAG_PIXELS = 6;
  const STATES = ["running", "uninterruptible", "stopped", "sleeping", "gpu", "idle"];
  /** @type {Object<string, [number, string]>} */
  const UNITS = {
    bytes: [2 ** 20, "MiB"], hertz: [1e6, "MHz"], microwatts: [1e6, "W"], millicelsius: [1e3, "\u00b0C"],
    nanoseconds: [1e9, "s"], percent: [1, "%"], count: [1, ""],
  };
  const binTime = (data.end - data.start) / data.bins;
  const from = /** @type {HTMLInputElement} */ (byId("from"));
  const to = /** @type {HTMLInputElement} */ (byId("to"));
  /** @type {Map<string, boolean>} */
  const opened = new Map();
  /** @type {Map<string, number>} */
  const extras = new Map();

  /** @param {number} lane @returns {boolean} */
  function isCounter(lane) {
    return data.lanes[lane].kind === "level" || data.lanes[lane].kind === "total";
  }

  // Busy lanes are shown first, and of the counters those that say most.
  const worth = data.lanes.map(({ title }, lane) => Number(isCounter(lane) && (/^GPU /.test(title) ? 3 : / rss$/.test(title) ? 1 : / load$/.test(title) ? 2 : 0)));
  const peaks = data.lanes.map(() => 0);
  eachCell((lane, trio, activity, firstBin, lastBin, first, second) => {
    if (isCounter(lane)) peaks[lane] = Math.max(peaks[lane], first / second);
    else worth[lane] += data.lanes[lane].kind === "thread" ? second + (data.activities[activity].idle ? 0 : first / 10) : first;
  });
  const mostMemory = data.lanes.reduce((best, { title }, lane) => (/ rss$/.test(title) && (best < 0 || peaks[lane] > peaks[best]) ? lane : best), -1);
  if (mostMemory >= 0) worth[mostMemory] = 4;

  /** @param {number[]} lanes @param {(lane: number) => string} keyOf @returns {[string, number[]][]} */
  function groupBy(lanes, keyOf) {
    /** @type {Map<string, number[]>} */
    const groups = new Map(lanes.map((lane) => [keyOf(lane), []]));
    for (const lane of lanes) (groups.get(keyOf(lane)) || []).push(lane);
    return Array.from(groups);
  }

  /** @param {number} lane @returns {Track} */
  function laneTrack(lane) {
    const { title, thread } = data.lanes[lane];
    return { id: `l${lane}`, title, lanes: [lane], inner: [], isOpen: false, chooses: thread ? { process: state.process, thread } : undefined };
  }

  /** @param {number[]} lanes @returns {Track[]} */
  function processTracks(lanes) {
    const groups = groupBy(lanes, (lane) => String(data.lanes[lane].process));
    return groups.map(([key, own]) => ({
      id: `p${key}`, title: (processOf(own[0]) || { title: "?" }).title, lanes: own, inner: own.length > 1 ? own.map(laneTrack) : [],
      isOpen: groups.length === 1 || own.some((lane) => data.lanes[lane].thread === state.thread), chooses: { process: Number(key), thread: 0 },
    }));
  }

  /**
   * The threads beside a chosen one stay, so that another can be chosen.
   * @returns {Track[]}
   */
  function threadTracks() {
    const lanes = data.lanes.map((lane, index) => index).filter((lane) => data.lanes[lane].kind === "thread" &&
      (!state.process || data.lanes[lane].process === state.process) && (state.rank < 0 || (processOf(lane) || { rank: -1 }).rank === state.rank));
    const processes = processTracks(lanes);
    if (processes.length <= FIRST_SHOWN) return processes;
    return groupBy(lanes, (lane) => (processOf(lane) || { name: "?" }).name).map(([name, own]) => {
      const inner = processTracks(own);
      return inner.length === 1 ? { ...inner[0], isOpen: false } :
        { id: `n${name}`, title: `${name}, ${inner.length} processes`, lanes: own, inner, isOpen: own.some((lane) => data.lanes[lane].thread === state.thread) };
    });
  }

  /** @typedef {{track: Track, depth: number, series: Float64Array[], canvas: HTMLCanvasElement, title: HTMLElement}} TrackRow */

  /** @param {number} depth @returns {HTMLElement} the cell for its name */
  function addRow(depth) {
    const cell = make("span", make("div", byId("lanes")));
    cell.style.setProperty("--depth", String(depth));
    return cell;
  }

  /** @param {Track} track @param {number} depth @param {TrackRow[]} rows @returns {void} */
  function addTrack(track, depth, rows) {
    const { chooses } = track;
    const cell = addRow(depth);
    const isOpen = opened.has(track.id) ? opened.get(track.id) : track.isOpen;
    if (track.inner.length) {
      const fold = Object.assign(make("button", cell), { id: `fold-${track.id}` });
      fold.setAttribute("aria-expanded", String(isOpen));
      fold.setAttribute("aria-label", `The lanes of ${track.title}`);
      fold.addEventListener("click", () => opened.set(track.id, !isOpen) && draw());
    }
    const title = chooses ? Object.assign(make("button", cell, track.title), { id: `choose-${track.id}` }) : make("b", cell, track.title);
    if (!chooses && !track.inner.length) title.style.fontWeight = "normal";
    if (chooses) {
      const isChosen = state.process === chooses.process && state.thread === chooses.thread;
      title.setAttribute("aria-pressed", String(isChosen));
      title.addEventListener("click", () => select(isChosen ? { thread: 0, process: chooses.thread ? state.process : 0 } : chooses));
    }
    const canvas = Object.assign(make("canvas", /** @type {Element} */ (cell.parentElement)), { width: data.bins, height: HEIGHT });
    rows.push({ track, depth, canvas, title, series: STATES.map(() => new Float64Array(data.bins)) });
    if (isOpen) addTracks(track.id, track.inner, depth + 1, FIRST_SHOWN, rows);
  }

  /** @param {string} id @param {Track[]} tracks @param {number} depth @param {number} first how many are shown @param {TrackRow[]} rows @returns {void} */
  function addTracks(id, tracks, depth, first, rows) {
    const limit = first + (extras.get(id) || 0);
    const ranked = tracks.map((track) => ({ track, sum: track.lanes.reduce((sum, lane) => sum + worth[lane], 0) })).sort((a, b) => b.sum - a.sum);
    const shown = ranked.filter(({ track }, index) => index < limit || (state.thread && track.lanes.some((lane) => data.lanes[lane].thread === state.thread)));
    if (tracks.length <= first) shown.sort((a, b) => a.track.title.localeCompare(b.track.title, "en", { numeric: true }));
    for (const { track } of shown) addTrack(track, depth, rows);
    if (shown.length === tracks.length) return;
    const more = Object.assign(make("button", addRow(depth), `${tracks.length - shown.length} more`), { className: "more", id: `more-${id}` });
    more.addEventListener("click", () => extras.set(id, limit - first + MORE_SHOWN) && draw());
  }

  /**
   * By bin: each state's time, or a counter's sum and count.
   * @param {TrackRow[]} rows @returns {void}
   */
  function sumLanes(rows) {
    /** @type {Float64Array[][][]} */
    const takers = data.lanes.map(() => []);
    for (const { track, series } of rows) track.lanes.forEach((lane) => takers[lane].push(series));
    const stateOf = data.activities.map(({ kind, idle }) => Math.max(STATES.indexOf(idle ? "idle" : kind), 0));
    eachCell((lane, trio, activity, firstBin, lastBin, first, second) => {
      const isThread = data.lanes[lane].kind === "thread";
      if (state.function >= 0 && isThread && takers[lane].length && !hasChosen({ stack: data.trios[3 * trio], drawn: data.trios[3 * trio + 1], activity })) return;
      for (const series of takers[lane]) {
        if (isCounter(lane)) {
          series[0][firstBin] += first;
          series[1][firstBin] += second;
        } else {
          for (let bin = firstBin; bin <= lastBin; bin++) series[stateOf[activity]][bin] += first / (lastBin + 1 - firstBin);
        }
      }
    });
  }

  /** @param {string} name @returns {string} */
  function colour(name) {
    return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
  }

  /**
   * Idle time is only the ground.
   * @param {CanvasRenderingContext2D} pen @param {Float64Array[]} series @param {string[]} colours
   */
  function paintStates(pen, series, colours) {
    const [busy, idle] = [series.slice(0, -1), series[series.length - 1]];
    for (let bin = 0; bin < data.bins; bin++) {
      const whole = Math.max(busy.reduce((sum, times) => sum + times[bin], 0), binTime);
      pen.fillStyle = colours[series.length - 1];
      if (idle[bin]) pen.fillRect(bin, 0, 1, HEIGHT);
      let top = HEIGHT;
      busy.forEach((times, index) => {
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
    const others = data.lanes.map((lane, index) => index).filter((lane) => data.lanes[lane].kind !== "thread" && isInScope(lane));
    const focused = byId("lanes").contains(document.activeElement) && document.activeElement ? document.activeElement.id : "";
    const colours = STATES.map(colour);
    /** @type {TrackRow[]} */
    const rows = [];
    byId("lanes").textContent = "";
    addTracks("threads", threadTracks(), 0, FIRST_SHOWN, rows);
    addTracks("gpus", others.filter((lane) => !isCounter(lane)).map(laneTrack), 0, FIRST_SHOWN, rows);
    addTracks("counters", others.filter(isCounter).map(laneTrack), 0, FIRST_COUNTERS, rows);
    sumLanes(rows);
    for (const { track, series, canvas, title } of rows) {
      const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
      const process = track.id.startsWith("p") ? processOf(track.lanes[0]) : undefined;
      if (isCounter(track.lanes[0])) title.textContent += paintCounter(pen, series, data.lanes[track.lanes[0]]);
      else paintStates(pen, series, colours);
      title.title = (process && process.command) || title.textContent || "";
    }
    if (focused && byId(focused)) byId(focused).focus({ preventScroll: true });
    showRange(...selectedBins());
  }

  /** @param {number} first @param {number} last bin edges @returns {void} */
  function showRange(first, last) {
    [from.value, to.value] = [String(first), String(last)];
    const selection = byId("selection");
    selection.hidden = byId("all-time").hidden = last - first === data.bins;
    selection.style.left = `${(100 * first) / data.bins}%`;
    selection.style.width = `${(100 * (last - first)) / data.bins}%`;
    const [start, end] = [first, last].map((bin) => duration(timeOfBin(bin)));
    from.setAttribute("aria-valuetext", start);
    to.setAttribute("aria-valuetext", end);
    byId("range").textContent = byId("all-time").textContent = `${start} to ${end}`;
  }

  /** @param {number} a @param {number} b @returns {[number, number]} in order, and at least a bin apart */
  function rangeOf(a, b) {
    const first = Math.min(a, b, data.bins - 1);
    return [first, Math.max(a, b, first + 1)];
  }

  /** @param {[number, number]} range @param {boolean} [isDraft] @returns {void} */
  function choose([first, last], isDraft = false) {
    select({ from: timeOfBin(first), to: timeOfBin(last) }, isDraft);
  }

  /**
   * A finger that scrolls the page begins as one that drags does, so nothing is chosen before it is lifted.
   * @returns {void}
   */
  function listenForDrags() {
    const overlay = byId("overlay");
    /** @param {number} x @returns {number} */
    const edgeAt = (x) => {
      const { left, width } = overlay.getBoundingClientRect();
      return Math.round(data.bins * Math.min(Math.max((x - left) / width, 0), 1));
    };
    /** @type {?PointerEvent} */
    let anchor = null;
    /** @param {PointerEvent} event @returns {?[number, number]} */
    const dragged = ({ clientX, clientY, pointerType }) => {
      const least = anchor && pointerType === "touch" ? Math.max(DRAG_PIXELS, Math.abs(clientY - anchor.clientY)) : 2;
      return anchor && Math.abs(clientX - anchor.clientX) >= least ? rangeOf(edgeAt(anchor.clientX), edgeAt(clientX)) : null;
    };
    overlay.addEventListener("pointerdown", (event) => {
      anchor = event;
      overlay.setPointerCapture(event.pointerId);
      event.preventDefault();
    });
    overlay.addEventListener("pointermove", (event) => anchor && showRange(...(dragged(event) || selectedBins())));
    overlay.addEventListener("pointerup", (event) => {
      const range = dragged(event);
      if (range || (anchor && event.pointerType !== "touch")) choose(range || [0, data.bins]);
    });
    for (const type of ["pointercancel", "lostpointercapture"]) {
      overlay.addEventListener(type, () => {
        anchor = null;
        showRange(...selectedBins());
      });
    }
  }

  from.max = to.max = String(data.bins);
  for (const slider of [from, to]) {
    /** @returns {[number, number]} */
    const range = () => rangeOf(Math.min(Number(from.value), slider === from ? Number(to.value) - 1 : data.bins), Math.max(Number(to.value), Number(from.value)));
    slider.addEventListener("input", () => showRange(...range()));
    slider.addEventListener("change", () => choose(range(), state.from !== data.start || state.to !== data.end));
  }
  byId("all-time").addEventListener("click", () => choose([0, data.bins]));
  listenForDrags();
  for (let tick = 0; tick <= 4; tick++) make("span", byId("axis"), duration(timeOfBin((tick * data.bins) / 4)));
  return { draw };
})();
