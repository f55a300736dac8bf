// A table that sorts by any of its columns.
/* global byId, make, duration, percent */
/* exported fillTable, timeColumn */
"use strict";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => string | number} value by which it sorts
 * @property {(row: Row) => string} [text] if that is not the value
 * @property {(row: Row) => string} [hint]
 * @property {(row: Row) => void} [click]
 * @property {string} [style] classes: "words" is set to the left, "minor" left out on a phone, and "absent" everywhere
 * @property {number} [whole] of which its bar shows the share
 */

const MAX_ROWS = 200;
/** @type {Map<string, {column: number, sign: number}>} */
const tableOrders = new Map();

/** @template Row @param {string} title @param {(row: Row) => number} value @param {number} whole @returns {Column<Row>} */
function timeColumn(title, value, whole) {
  return { title, value, whole, style: "time", text: (row) => (value(row) ? `${duration(value(row))} (${percent(value(row), whole)})` : "") };
}

/**
 * @template Row
 * @param {string} id @param {Column<Row>[]} columns @param {Row[]} rows
 * @param {number} first the column that it sorts by, downward, until another is clicked
 * @param {(row: Row) => boolean} [isSelected]
 * @returns {string} a sentence if rows are left out
 */
function fillTable(id, columns, rows, first, isSelected = () => false) {
  const order = tableOrders.get(id) || { column: first, sign: -1 };
  const { value } = columns[order.column];
  const collator = new Intl.Collator("en", { numeric: true });
  rows.sort((a, b) => {
    const [x, y] = [value(a), value(b)];
    return order.sign * (typeof x === "number" ? x - Number(y) : collator.compare(x, String(y)));
  });
  const area = byId(id);
  const { scrollTop } = area;
  const focused = Array.from(area.querySelectorAll("button")).findIndex((button) => button === document.activeElement);
  area.textContent = "";
  if (rows.length === 0) return "";
  const table = make("table", area);
  const head = make("tr", make("thead", table));
  columns.forEach(({ title, style = "" }, column) => {
    const cell = Object.assign(make("th", head), { className: style });
    if (column === order.column) cell.setAttribute("aria-sort", order.sign < 0 ? "descending" : "ascending");
    make("button", cell, title).addEventListener("click", () => {
      tableOrders.set(id, { column, sign: column === order.column ? -order.sign : style.includes("words") ? 1 : -1 });
      fillTable(id, columns, rows, first, isSelected);
    });
  });
  const body = make("tbody", table);
  for (const row of rows.filter((each, index) => index < MAX_ROWS || isSelected(each))) {
    const line = make("tr", body);
    if (isSelected(row)) line.setAttribute("aria-selected", "true");
    for (const column of columns) {
      const { click, hint } = column;
      const text = String((column.text || column.value)(row));
      const cell = Object.assign(make("td", line, click ? "" : text), { className: column.style || "", title: hint ? hint(row) : text });
      if (click) make("button", cell, text).addEventListener("click", () => click(row));
      if (column.whole !== undefined) cell.style.setProperty("--share", percent(Number(column.value(row)), column.whole));
    }
  }
  area.scrollTop = scrollTop;
  const successor = area.querySelectorAll("button")[focused];
  if (successor) successor.focus({ preventScroll: true });
  return rows.length > MAX_ROWS ? ` The first ${MAX_ROWS} of ${rows.length}; sort or search for others.` : "";
}
