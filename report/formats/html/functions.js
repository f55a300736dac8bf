// Sortable tables: the functions, and for a chosen one its hot lines, callers and callees.
/* global data, state, byId, make, duration, percent, pathOf, matcherFor */
/* exported functions */
"use strict";

/** @typedef {{name: string, own: number, total: number, counted: ?Entry}} Tally */

const functions = (function () {
  const MAX_ROWS = 200;
  /** @type {Entry[]} */
  let entries = [];
  /** @type {Tally[]} */
  let all = [];
  let whole = 0;
  let chosen = "";
  /** @type {Object<string, {key: "name" | "own" | "total", sign: number}>} */
  const orders = {};

  /**
   * A recursive function's total counts each entry once.
   * @param {Map<string, Tally>} tallies @param {string} name @param {Entry} entry @param {boolean} isOwn
   * @returns {void}
   */
  function count(tallies, name, entry, isOwn) {
    let tally = tallies.get(name);
    if (!tally) tallies.set(name, (tally = { name, own: 0, total: 0, counted: null }));
    if (isOwn) tally.own += entry.time;
    if (tally.counted !== entry) tally.total += entry.time;
    tally.counted = entry;
  }

  /** @param {string} id @param {string} heading @param {Tally[]} rows @param {boolean} areFunctions @returns {void} */
  function fill(id, heading, rows, areFunctions) {
    const order = orders[id] || (orders[id] = { key: id === "functions" ? "own" : "total", sign: -1 });
    rows.sort((a, b) => order.sign * (order.key === "name" ? a.name.localeCompare(b.name) : a[order.key] - b[order.key]) || b.total - a.total);
    byId(id).textContent = "";
    if (rows.length === 0) return;
    const table = make("table", byId(id));
    const head = make("tr", make("thead", table));
    /** @type {["name" | "own" | "total", string][]} */
    const columns = [["name", heading], ["own", "Own"], ["total", "With callees"]];
    columns.forEach(([key, title], index) => {
      const cell = make("th", head);
      if (key === order.key) cell.setAttribute("aria-sort", order.sign < 0 ? "descending" : "ascending");
      make("button", cell, title).addEventListener("click", () => {
        orders[id] = { key, sign: key === order.key ? -order.sign : key === "name" ? 1 : -1 };
        fill(id, heading, rows, areFunctions);
        byId(id).querySelectorAll("button")[index].focus();
      });
    });
    const body = make("tbody", table);
    for (const { name, own, total } of rows.slice(0, MAX_ROWS)) {
      const row = make("tr", body);
      const first = Object.assign(make("td", row, areFunctions ? "" : name), { title: name });
      if (areFunctions) make("button", first, name).addEventListener("click", () => choose(name, id !== "functions"));
      for (const time of [own, total]) {
        const cell = make("td", row, time ? `${duration(time)} (${percent(time, whole)})` : "");
        cell.className = "time";
        cell.style.setProperty("--share", percent(time, whole));
      }
    }
  }

  /** @param {string} name @param {boolean} takesFocus since the button that had it goes @returns {void} */
  function choose(name, takesFocus) {
    chosen = name;
    /** @type {Map<string, Tally>[]} */
    const [lines, callers, callees] = [new Map(), new Map(), new Map()];
    const isChosen = data.frames.map((frame) => frame[0] === name);
    for (const entry of entries) {
      const path = pathOf(entry.stack);
      for (let i = 0; i < path.length; i++) {
        if (!isChosen[path[i]]) continue;
        const [, , file, line] = data.frames[path[i]];
        count(lines, `${(file || "?").split("/").pop()}${line ? `:${line}` : ", no line"}`, entry, i === 0);
        if (i + 1 < path.length) count(callers, data.frames[path[i + 1]][0], entry, i === 0);
        if (i > 0) count(callees, data.frames[path[i - 1]][0], entry, i === 1);
      }
    }
    Object.assign(byId("chosen"), { textContent: name, tabIndex: -1 });
    fill("lines", "Hot lines", Array.from(lines.values()), false);
    fill("callers", "Callers", Array.from(callers.values()), true);
    fill("callees", "Callees", Array.from(callees.values()), true);
    if (takesFocus) byId("chosen").focus();
  }

  /** @returns {void} */
  function filter() {
    const matches = matcherFor(state.search);
    const rows = all.filter(({ name }) => matches(name));
    fill("functions", "Function", rows, true);
    byId("functions-note").textContent = `Of ${duration(whole)} of ${state.view} time` +
      (rows.length > MAX_ROWS ? `. The first ${MAX_ROWS} of ${rows.length}; search for others.` : "");
  }

  return {
    filter,
    /** @param {Entry[]} selected @returns {void} */
    show(selected) {
      entries = selected;
      whole = 0;
      /** @type {Map<string, Tally>} */
      const tallies = new Map();
      for (const entry of entries) {
        const path = pathOf(entry.stack);
        whole += entry.time;
        for (let i = 0; i < path.length; i++) count(tallies, data.frames[path[i]][0], entry, i === 0);
        if (state.view === "gpu") count(tallies, data.activities[entry.activity].title, entry, true);
      }
      all = Array.from(tallies.values()).sort((a, b) => b.own - a.own);
      filter();
      choose(tallies.has(chosen) ? chosen : all.length ? all[0].name : "", false);
    },
  };
})();
