// Connects the controls to the page's parts.
/* global data, state, byId, listEntries, drawGraph, flame, timeline, functions */
"use strict";

(function () {
  const view = /** @type {HTMLSelectElement} */ (byId("view"));
  const [inverted, byThread, search] = /** @type {HTMLInputElement[]} */ (["inverted", "by-thread", "search"].map(byId));
  const page = document.documentElement.classList;
  const prefersDark = window.matchMedia("(prefers-color-scheme: dark)");

  /** @returns {void} */
  function update() {
    Object.assign(state, { view: view.value, inverted: inverted.checked, byThread: byThread.checked, search: search.value });
    const entries = listEntries();
    flame.show(entries);
    functions.show(entries);
  }

  /** @param {boolean} dark @returns {void} */
  function setTheme(dark) {
    page.toggle("dark", dark);
    timeline.draw();
  }

  /** @returns {void} */
  function reset() {
    search.value = "";
    timeline.select(0, data.bins);
    update();
  }

  for (const control of [view, inverted, byThread]) control.addEventListener("change", update);
  search.addEventListener("input", () => {
    state.search = search.value;
    flame.highlight();
    functions.filter();
  });
  byId("reset").addEventListener("click", reset);
  byId("theme").addEventListener("click", () => setTheme(!page.contains("dark")));
  prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
  window.addEventListener("resize", flame.draw);
  window.addEventListener("keydown", (event) => {
    if (event.key === "Escape") reset();
    if (event.key !== "/" || document.activeElement === search) return;
    event.preventDefault();
    search.focus();
  });
  timeline.listen(update);

  const hasKernels = data.lanes.some(({ kind }) => kind === "kernels");
  if (!hasKernels) view.remove(view.length - 1);
  const hasThreads = data.lanes.some(({ kind }) => kind === "thread");
  view.value = hasKernels && !hasThreads ? "gpu" : data.view === "gpu" && !hasKernels ? "wall" : data.view;
  page.add("scripted");
  drawGraph();
  setTheme(prefersDark.matches);
  update();
})();
