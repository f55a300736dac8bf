// The table of processes, with their commands.
/* global data, state, select, byId, duration, hasChosen, matcherFor, fillTable, timeColumn */
/* exported showProcesses */
"use strict";

/** @param {Entry[]} entries of all processes, so that another can be chosen @returns {void} */
function showProcesses(entries) {
  const rows = data.processes.map((process, index) => ({ ...process, key: index + 1, time: 0 }));
  let whole = 0;
  for (const entry of entries) {
    const row = rows[data.lanes[entry.lane].process - 1];
    whole += entry.time;
    if (row && hasChosen(entry)) row.time += entry.time;
  }
  // A search is mostly for a function, so it narrows this table only if it finds a command.
  const matches = matcherFor(state.search, rows.map(({ command }) => command || "")).name;
  const found = rows.filter(({ command }) => matches(command || ""));
  const shown = (found.length ? found : rows).filter(({ rank }) => state.rank < 0 || rank === state.rank);
  const ofThread = data.lanes.find(({ thread }) => thread && thread === state.thread);
  /** @param {typeof rows[0]} row */
  const life = ({ start, end }) => Math.max((end || 0) - (start || 0), 0);
  /** @type {Column<typeof rows[0]>[]} */
  const columns = [
    { title: "Process", style: "words", value: ({ title }) => title,
      click: ({ key }) => select({ process: key === state.process ? 0 : key, thread: 0 }) },
    { title: "Command", style: "words wide", value: ({ command }) => command || "" },
    timeColumn("Time", ({ time }) => time, whole),
    { title: "Began", style: "minor", value: ({ start }) => start || 0, text: ({ start }) => duration(start || 0) },
    { title: "Lasted", style: "minor", value: life, text: (row) => duration(life(row)) },
    { title: "Status", style: "minor", value: ({ status }) => (status === null ? -1 : status), text: ({ status }) => (status === null ? "" : String(status)) },
  ];
  const more = fillTable("processes", columns, shown, 2, ({ key }) => key === (ofThread ? ofThread.process : state.process));
  byId("processes-note").textContent = `Of ${duration(whole)} of ${state.view} time.${more}`;
}
