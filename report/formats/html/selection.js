// The one selection that every panel shows. It lives in the page's address, so that Back works and
// a link can lead to it.
/* global data, eachCell, pathOf, functionOf, placeOf, processOf, matcherFor */
/* exported hasKernels, state, select, resetSelection, watchSelection, timeOfBin, selectedBins, isInScope, weightOf, listEntries, hasChosen, searchFor */
"use strict";

const hasKernels = data.lanes.some(({ kind }) => kind === "kernels");
const hasThreads = data.lanes.some(({ kind }) => kind === "thread");

/** `function` is an index, and `zoom` the ids of the boxes that lead to one. */
const NOTHING = {
  view: hasKernels && !hasThreads ? "gpu" : data.view === "gpu" && !hasKernels ? "wall" : data.view,
  from: data.start, to: data.end, rank: -1, process: 0, thread: 0, function: -1, search: "", zoom: "",
  inverted: false, byThread: false, unfolded: false, anyCode: false, show: "",
};
const state = { ...NOTHING };

/**
 * The time of one stack in one state, within the selection. Without "By thread", its lane is only
 * one of its process's.
 * @typedef {{lane: number, stack: number, drawn: number, charge: number, activity: number, time: number}} Entry
 */

/** @type {() => void} */
let selectionChanged = () => {};

/**
 * Whatever is missing, or makes no sense here, is as at the start.
 * @returns {void}
 */
function readAddress() {
  const given = new URLSearchParams(window.location.hash.slice(1));
  for (const [key, initial] of Object.entries(NOTHING)) {
    const text = given.get(key);
    const number = text && Number.isSafeInteger(Number(text)) ? Number(text) : initial;
    Object.assign(state, { [key]: text === null ? initial : typeof initial === "number" ? number : typeof initial === "boolean" || text });
  }
  if (!["active", "wall", "cpu", "blocked", ...(hasKernels ? ["gpu"] : [])].includes(state.view)) state.view = NOTHING.view;
  if (!data.functions[state.function]) state.function = -1;
  if (!data.processes[state.process - 1]) state.process = 0;
  if (!data.processes.some(({ rank }) => rank === state.rank)) state.rank = -1;
}

/** @param {Partial<typeof state>} changes @param {boolean} [isDraft] it needs no step of its own in the history @returns {void} */
function select(changes, isDraft = false) {
  Object.assign(state, { show: "" }, changes);
  const initial = new Map(Object.entries(NOTHING));
  const parts = Object.entries(state).filter(([key, value]) => value !== initial.get(key));
  const address = `#${new URLSearchParams(parts.map(([key, value]) => [key, String(value)]))}`;
  if (address !== (window.location.hash || "#")) window.history[isDraft ? "replaceState" : "pushState"](null, "", address);
  selectionChanged();
}

/**
 * How it is shown stays.
 * @returns {void}
 */
function resetSelection() {
  const { from, to, rank, process, thread, search, zoom } = NOTHING;
  select({ from, to, rank, process, thread, search, zoom, function: -1 });
}

/** @param {() => void} changed which is called at once too @returns {void} */
function watchSelection(changed) {
  selectionChanged = changed;
  const follow = () => {
    readAddress();
    changed();
  };
  window.addEventListener("popstate", follow);
  follow();
}

/** @param {number} bin @returns {number} */
function timeOfBin(bin) {
  return Math.round(data.start + (bin * (data.end - data.start)) / data.bins);
}

/** @returns {[number, number]} the first, and the one after the last */
function selectedBins() {
  /** @param {number} time */
  const edge = (time) => Math.round((data.bins * (time - data.start)) / Math.max(data.end - data.start, 1));
  const first = Math.min(Math.max(edge(state.from), 0), data.bins - 1);
  return [first, state.to >= data.end ? data.bins : Math.max(edge(state.to), first + 1)];
}

/**
 * A lane that is nobody's, such as a CPU's, is in every scope.
 * @param {number} lane @returns {boolean}
 */
function isInScope(lane) {
  const { process, thread } = data.lanes[lane];
  const owner = processOf(lane);
  return (!state.process || !process || process === state.process) && (!state.thread || !thread || thread === state.thread) &&
    (state.rank < 0 || !owner || owner.rank === state.rank);
}

/** @param {number} lane @param {number} activity @param {number} wall @param {number} cpu @returns {number} a cell's time in the view */
function weightOf(lane, activity, wall, cpu) {
  if (data.lanes[lane].kind !== (state.view === "gpu" ? "kernels" : "thread")) return 0;
  const { kind, idle } = data.activities[activity];
  if ((state.view === "blocked" && kind === "running") || (state.view === "active" && idle)) return 0;
  return state.view === "cpu" ? cpu : wall;
}

/** @param {(lane: number) => boolean} wanted @returns {Entry[]} */
function listEntries(wanted) {
  const [from, to] = selectedBins();
  const lanes = data.lanes.map((lane, index) => wanted(index));
  /** @type {Map<number, Entry>} */
  const entries = new Map();
  eachCell((lane, trio, activity, firstBin, lastBin, wall, cpu) => {
    const inside = Math.min(lastBin + 1, to) - Math.max(firstBin, from);
    const time = inside > 0 && lanes[lane] ? (weightOf(lane, activity, wall, cpu) * inside) / (lastBin + 1 - firstBin) : 0;
    if (!time) return;
    const key = ((state.byThread ? lane : data.lanes[lane].process) * data.activities.length + activity) * (data.trios.length + 1) + trio;
    const known = entries.get(key);
    const [stack, drawn, charge] = known || state.view === "gpu" ? [0, 0, 0] : data.trios.slice(3 * trio, 3 * trio + 3);
    if (known) known.time += time;
    else entries.set(key, { lane, stack, drawn, charge, activity, time });
  });
  return Array.from(entries.values());
}

/**
 * Whether the chosen function, if there is one, is in it.
 * @param {{stack: number, drawn: number, activity: number}} entry @returns {boolean}
 */
function hasChosen({ stack, drawn, activity }) {
  /** @param {number} frame */
  const isChosen = (frame) => functionOf(frame) === state.function;
  return state.function < 0 || data.activities[activity].kernel === state.function || pathOf(stack).some(isChosen) || pathOf(drawn).some(isChosen);
}

/**
 * @param {string[]} boxes the names that are no function's
 * @returns {{name: (name: string) => boolean, functions: boolean[], frames: boolean[]}} what the search finds
 */
function searchFor(boxes) {
  const terms = state.search ? data.functions.map(([label, , ...others]) => [label, ...others.map((term) => term || "")]) : [];
  const matches = matcherFor(state.search, [...terms.flat(), ...boxes]);
  const whole = terms.map((each) => each.some(matches.name));
  const functions = whole.slice();
  const frames = Array.from({ length: state.search ? data.frames.length / 2 : 0 }, (unused, frame) =>
    frame > 0 && (whole[functionOf(frame)] || matches.line(placeOf(frame, true))));
  frames.forEach((isFound, frame) => isFound && (functions[functionOf(frame)] = true));
  return { name: matches.name, functions, frames };
}
