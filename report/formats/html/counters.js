// The table of each kernel's hardware counters.
/* global data, state, byId, duration, fillTable, matcherFor */
/* exported showCounters */
"use strict";

/** @typedef {{kernel: string, time: ?number, name: string, launches: number, mean: number, least: number, most: number}} KernelCounter */

/** @returns {void} */
function showCounters() {
  byId("counters-panel").hidden = data.countedKernels.length === 0;
  if (byId("counters-panel").hidden) return;
  const all = data.countedKernels.flatMap(({ label, time, counters }) =>
    counters.map(([name, launches, mean, least, most]) => ({ kernel: label, time, name, launches, mean, least, most })));
  const matches = matcherFor(state.search, all.flatMap(({ kernel, name }) => [kernel, name])).name;
  /** @param {string} title @param {"launches" | "mean" | "least" | "most"} key @param {string} [style] @returns {Column<KernelCounter>} */
  const number = (title, key, style) => ({
    title, style, value: (row) => row[key], hint: (row) => String(row[key]),
    text: (row) => row[key].toLocaleString("en", Math.abs(row[key]) < 1000 ? { maximumSignificantDigits: 4 } : { maximumFractionDigits: 0 }),
  });
  /** @type {Column<KernelCounter>[]} */
  const columns = [
    { title: "Kernel", style: "words wide", value: ({ kernel }) => kernel },
    { title: "Total time", style: "minor", value: ({ time }) => time || 0, text: ({ time }) => (time === null ? "" : duration(time)) },
    { title: "Counter", style: "words", value: ({ name }) => name },
    number("Mean", "mean"), number("Least", "least", "minor"), number("Most", "most", "minor"), number("Launches", "launches", "minor"),
  ];
  const more = fillTable("counters", columns, all.filter(({ kernel, name }) => !state.search || matches(kernel) || matches(name)), 1);
  byId("counters-note").textContent = `Each value is that of one launch. The table is of the whole recording.${more}` +
    (data.countersLeftOut ? ` ${data.countersLeftOut.toLocaleString("en")} more are only in gpu_counters.csv and Perfetto.` : "");
}
