// The table of functions, and for one of them its hot lines, callers and callees.
/* global data, state, select, byId, duration, pathOf, functionOf, placeOf, whereIs, fillTable, timeColumn */
/* exported showFunctions */
"use strict";

/**
 * `key` is a function or a frame.
 * @typedef {{key: number, own: number, total: number, counted: ?Entry}} Tally
 */

const showFunctions = (function () {
  const INHERITED = "[inherited from its parent]";

  /**
   * A recursive function's total counts each entry once.
   * @param {Map<number, Tally>} tallies @param {number} key @param {Entry} entry @param {boolean} isOwn
   * @returns {void}
   */
  function count(tallies, key, entry, isOwn) {
    let tally = tallies.get(key);
    if (!tally) tallies.set(key, (tally = { key, own: 0, total: 0, counted: null }));
    if (isOwn) tally.own += entry.time;
    if (tally.counted !== entry) tally.total += entry.time;
    tally.counted = entry;
  }

  /** @param {number} whole @returns {Column<Tally>[]} */
  function times(whole) {
    return [timeColumn("Own", (row) => row.own, whole), timeColumn("With callees", (row) => row.total, whole)];
  }

  /** @param {string} title @returns {Column<Tally>} */
  function names(title) {
    return {
      title, style: "words wide", value: ({ key }) => data.functions[key][0],
      hint: ({ key }) => [data.functions[key][2] || data.functions[key][0], ...data.functions[key].slice(3)].filter(Boolean).join("\n"),
      click: ({ key }) => select({ function: key === state.function ? -1 : key }),
    };
  }

  /** @param {Entry} entry @returns {number} how many of its frames, from the innermost, are not from before a fork */
  function ownDepth({ stack, drawn }) {
    const [path, boxes] = [pathOf(stack), pathOf(drawn)];
    const isForked = boxes.length > 0 && data.functions[functionOf(boxes[boxes.length - 1])][0] === INHERITED;
    return isForked ? path.lastIndexOf(boxes[boxes.length - 2]) + 1 : path.length;
  }

  /** @param {Entry[]} entries @param {number} chosen @param {number} whole @returns {void} */
  function showOne(entries, chosen, whole) {
    /** @type {Map<number, Tally>[]} */
    const [lines, callers, callees] = [new Map(), new Map(), new Map()];
    /** @type {Map<number, number>} the first frame of each line */
    const firsts = new Map();
    for (const entry of entries) {
      const path = pathOf(entry.stack);
      const depth = state.unfolded ? path.length : ownDepth(entry);
      for (let i = 0; i < path.length; i++) {
        if (functionOf(path[i]) !== chosen) continue;
        if (i >= depth) {
          count(lines, 0, entry, i === 0);
          continue;
        }
        const line = data.frames[2 * path[i] + 1];
        firsts.set(line, firsts.get(line) || path[i]);
        count(lines, firsts.get(line) || 0, entry, i === 0);
        if (i + 1 < path.length) count(callers, functionOf(path[i + 1]), entry, i === 0);
        if (i > 0) count(callees, functionOf(path[i - 1]), entry, i === 1);
      }
    }
    byId("chosen").textContent = chosen < 0 ? "" : data.functions[chosen][2] || data.functions[chosen][0];
    /** @type {Column<Tally>} */
    const places = { title: "Hot lines", style: "words wide", value: ({ key }) => (key ? placeOf(key) || "no line" : "inherited by forked children") };
    fillTable("lines", [places, ...times(whole)], Array.from(lines.values()), 2);
    fillTable("callers", [names("Callers"), ...times(whole)], Array.from(callers.values()), 2);
    fillTable("callees", [names("Callees"), ...times(whole)], Array.from(callees.values()), 2);
  }

  /** @param {Entry[]} entries @param {boolean[]} found by function @returns {void} */
  function show(entries, found) {
    let whole = 0;
    /** @type {Map<number, Tally>} */
    const tallies = new Map();
    for (const entry of entries) {
      const path = pathOf(entry.stack);
      const { kernel } = data.activities[entry.activity];
      whole += entry.time;
      for (let i = 0; i < path.length; i++) count(tallies, functionOf(path[i]), entry, i === 0);
      if (kernel !== null) count(tallies, kernel, entry, true);
    }
    const rows = Array.from(tallies.values()).filter(({ key }) => !state.search || found[key]);
    rows.sort((a, b) => (state.search ? 0 : b.own - a.own) || b.total - a.total);
    const chosen = state.function >= 0 ? state.function : rows.length ? rows[0].key : -1;
    /** @type {Column<Tally>} */
    const where = { title: "Where", style: "words minor", value: ({ key }) => whereIs(key) };
    const more = fillTable("functions", [names("Function"), ...times(whole), where], rows, 1, ({ key }) => key === chosen);
    byId("functions-note").textContent = `Of ${duration(whole)} of ${state.view} time.${more}`;
    showOne(entries, chosen, whole);
  }

  return show;
})();
