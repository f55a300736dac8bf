// Time by source line: of the user's own code, as in lines.csv, or the innermost of any.
/* global data, state, select, byId, duration, pathOf, functionOf, placeOf, hasChosen, fillTable, timeColumn */
/* exported showSource */
"use strict";

/**
 * Code with no lines is not charged to the C library's call of it.
 * @param {number} frame @returns {boolean}
 */
function hasLine(frame) {
  return data.frames[2 * frame + 1] > 0 && !/^(__libc_start_\w+|start_thread|_*(GI___)?clone3?)$/.test(data.functions[functionOf(frame)][0]);
}

/** @param {Entry[]} entries @param {boolean[]} found by frame @returns {void} */
function showSource(entries, found) {
  const isAny = state.anyCode || data.charges.length === 0;
  /** @typedef {{frame: number, call: string, time: number}} Line */
  /** @type {Map<number | string, Line>} */
  const lines = new Map();
  /** @param {number} frame @param {Entry} entry @returns {boolean} whether the search finds it, or what it calls */
  const isAtOrBelow = (frame, { stack }) => {
    const path = pathOf(stack);
    return found[frame] || path.slice(0, Math.max(path.findIndex((each) => functionOf(each) === functionOf(frame)), 0)).some((each) => found[each]);
  };
  let whole = 0;
  for (const entry of entries) {
    const [frame, call] = isAny ? [pathOf(entry.stack).find(hasLine), ""] : data.charges[entry.charge - 1] || [];
    whole += entry.time;
    if (!frame || !hasChosen(entry) || (state.search && !isAtOrBelow(frame, entry))) continue;
    const key = isAny ? `${functionOf(frame)} ${data.frames[2 * frame + 1]}` : entry.charge;
    const line = lines.get(key) || { frame, call: call || "", time: 0 };
    lines.set(key, line);
    line.time += entry.time;
  }
  /** @type {Column<Line>[]} */
  const columns = [
    { title: "Line", style: "words", value: ({ frame }) => placeOf(frame) || "no line", hint: ({ frame }) => placeOf(frame, true) },
    { title: "Function", style: "words", value: ({ frame }) => data.functions[functionOf(frame)][0],
      click: ({ frame }) => select({ function: functionOf(frame) === state.function ? -1 : functionOf(frame) }) },
    { title: "Calls into", style: isAny ? "absent" : "words", value: ({ call }) => call },
    timeColumn("Time", ({ time }) => time, whole),
  ];
  const more = fillTable("source", columns, Array.from(lines.values()), 3);
  byId("source-note").textContent = lines.size ? `Of ${duration(whole)} of ${state.view} time.${more}` : "None of this time has a line.";
}
