// The recording, and what the page's parts share. Names only ever pass through textContent.
/* exported data, state, byId, make, duration, percent, eachCell, listEntries, pathOf, matcherFor */
"use strict";

/**
 * @typedef {object} Data
 * @property {string} view
 * @property {number} start in nanoseconds, as are all times
 * @property {number} end
 * @property {number} bins how many equal stretches lie between those
 * @property {[string, string, ?string, ?number][]} frames name, kind, file or module, and line
 * @property {number[]} stacks a parent and a frame for each
 * @property {number[]} cells seven numbers each; see eachCell
 * @property {{kind: string, title: string, unit: ?string}[]} lanes
 * @property {{kind: string, title: string, unwind: ?string}[]} activities
 * @property {{title: ?string, detail: ?string, involved: boolean}[]} nodes
 * @property {{from: number, to: number, label: string, proved: boolean}[]} edges
 * @property {boolean} graphIsCut
 */

/**
 * The time of one stack in one state, within the selected range.
 * @typedef {{lane: number, stack: number, activity: number, time: number}} Entry
 */

/** @param {string} id @returns {HTMLElement} */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @type {Data} */
const data = JSON.parse(byId("data").textContent || "");

const state = { view: data.view, inverted: false, byThread: false, search: "", from: 0, to: data.bins };

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Element | DocumentFragment} parent @param {string} [text]
 * @returns {HTMLElementTagNameMap[Tag]}
 */
function make(tag, parent, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

/** @param {number} ns @returns {string} */
function duration(ns) {
  if (ns === 0) return "0";
  if (ns < 1e6) return `${(ns / 1e3).toFixed(0)} \u00b5s`;
  if (ns < 1e9) return `${(ns / 1e6).toFixed(1)} ms`;
  if (ns < 120e9) return `${(ns / 1e9).toFixed(2)} s`;
  return ns < 7200e9 ? `${(ns / 60e9).toFixed(1)} min` : `${(ns / 3600e9).toFixed(1)} h`;
}

/** @param {number} part @param {number} whole @returns {string} */
function percent(part, whole) {
  return `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;
}

/**
 * The last two numbers are wall and CPU time; of GPU work, time and count; of a counter, the sum
 * and the count of its readings.
 * @param {(lane: number, stack: number, activity: number, firstBin: number, lastBin: number,
 *          first: number, second: number) => void} visit
 * @returns {void}
 */
function eachCell(visit) {
  const c = data.cells;
  for (let i = 0; i < c.length; i += 7) {
    visit(c[i], c[i + 1], c[i + 2], c[i + 3], c[i + 4], c[i + 5], c[i + 6]);
  }
}

/** @returns {Entry[]} */
function listEntries() {
  const kind = state.view === "gpu" ? "kernels" : "thread";
  /** @type {Map<number, Entry>} */
  const entries = new Map();
  eachCell((lane, stack, activity, firstBin, lastBin, wall, cpu) => {
    const inside = Math.min(lastBin + 1, state.to) - Math.max(firstBin, state.from);
    if (inside <= 0 || data.lanes[lane].kind !== kind) return;
    if (state.view === "blocked" && data.activities[activity].kind === "running") return;
    const time = ((state.view === "cpu" ? cpu : wall) * inside) / (lastBin + 1 - firstBin);
    const key = ((state.byThread ? lane : 0) * data.activities.length + activity) * data.stacks.length + stack;
    const known = entries.get(key);
    if (known) known.time += time;
    else if (time) entries.set(key, { lane, stack, activity, time });
  });
  return Array.from(entries.values());
}

/** @type {number[][]} */
const knownPaths = [];

/** @param {number} stack @returns {number[]} its frames, innermost first */
function pathOf(stack) {
  if (!knownPaths[stack]) {
    knownPaths[stack] = [];
    for (let at = stack; at; at = data.stacks[2 * at]) knownPaths[stack].push(data.stacks[2 * at + 1]);
  }
  return knownPaths[stack];
}

/**
 * Plain text, as for "operator[", or else a regular expression.
 * @param {string} text @returns {(name: string) => boolean}
 */
function matcherFor(text) {
  const lower = text.toLowerCase();
  /** @type {?RegExp} */
  let pattern;
  try {
    pattern = new RegExp(text, "i");
  } catch (error) {
    pattern = null;
  }
  return (name) => name.toLowerCase().includes(lower) || (pattern !== null && pattern.test(name));
}
