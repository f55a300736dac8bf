// The flamegraph, with callers on top. Only boxes wide enough to see are ever worked out.
/* global data, state, byId, make, duration, percent, pathOf, matcherFor */
/* exported flame */
"use strict";

/**
 * @typedef {object} Box
 * @property {string} name
 * @property {string} kind
 * @property {number} time
 * @property {number} depth
 * @property {?Box} parent
 * @property {Entry[]} entries
 * @property {Box[]} [children]
 * @property {HTMLElement} [element]
 */

const flame = (function () {
  const ROW_PIXELS = 19;
  const MAX_BOXES = 4000;
  const HINT = "Click a box to zoom. Press / to search and Escape to reset.";
  /** @type {Object<string, number[]>} hue, saturation and lightness */
  const COLOURS = {
    native: [24, 90, 66], inline: [44, 92, 76], python: [115, 48, 66], jit: [168, 48, 64],
    sleeping: [210, 72, 76], uninterruptible: [278, 58, 76], stopped: [336, 62, 78],
    gpu: [186, 62, 62], group: [220, 12, 86], marker: [0, 0, 72],
  };
  const area = byId("flame");
  /** @type {Box} */
  let root;
  /** @type {Box} */
  let focus;
  /** @type {Map<?EventTarget, Box>} */
  let shown = new Map();

  /** Bracketed boxes around a stack, as [name, kind]: those at its outer end, and at its inner. */
  const markers = data.activities.map(({ kind, title, unwind }) => ({
    outer: unwind === "truncated" ? [["[truncated]", "marker"]] : [],
    inner: [
      ...(kind === "running" ? [] : [[kind === "gpu" ? title : `[${title}]`, kind]]),
      ...(unwind === "inferred" ? [["[inferred]", "marker"]] : []),
    ],
  }));

  /** @param {Entry} entry @param {number} depth @returns {string[] | Data["frames"][0] | undefined} a name and a kind */
  function stepAt(entry, depth) {
    if (state.byThread && depth === 0) return [data.lanes[entry.lane].title, "group"];
    const { outer, inner } = markers[entry.activity];
    const path = pathOf(entry.stack);
    const length = outer.length + path.length + inner.length;
    const step = depth - Number(state.byThread);
    if (step >= length) return undefined;
    const index = (state.inverted ? length - 1 - step : step) - outer.length;
    if (index < 0) return outer[0];
    return index < path.length ? data.frames[path[path.length - 1 - index]] : inner[index - path.length];
  }

  /** @param {Box} parent @returns {Box[]} */
  function childrenOf(parent) {
    if (parent.children) return parent.children;
    /** @type {Map<string, Box>} */
    const named = new Map();
    for (const entry of parent.entries) {
      const step = stepAt(entry, parent.depth);
      if (!step) continue;
      const box = named.get(step[0]) ||
        /** @type {Box} */ ({ name: step[0], kind: step[1], time: 0, depth: parent.depth + 1, parent, entries: [] });
      if (box.entries.push(entry) === 1) named.set(box.name, box);
      box.time += entry.time;
    }
    parent.children = Array.from(named.values()).sort((a, b) => b.time - a.time);
    return parent.children;
  }

  /** @param {Box} box @returns {string} by the state that it was mostly in, else its kind of frame */
  function colourOf(box) {
    /** @type {Object<string, number>} */
    const times = {};
    for (const { activity, time } of box.entries) {
      const kind = data.activities[activity].kind;
      times[kind] = (times[kind] || 0) + time;
    }
    const [most] = Object.keys(times).sort((a, b) => times[b] - times[a]);
    const isPlain = box.kind === "group" || box.kind === "marker";
    const [hue, saturation, lightness] = COLOURS[isPlain || most === "running" ? box.kind : most] || COLOURS.marker;
    const hash = isPlain ? 4 : Array.from(box.name).reduce((sum, c) => (sum * 31 + c.charCodeAt(0)) % 1009, 0);
    return `hsl(${hue + (hash % 17) - 8}, ${saturation}%, ${lightness + (hash % 9) - 4}%)`;
  }

  /** @param {Box} box @returns {string} */
  function facts(box) {
    return `${box.name}: ${duration(box.time)}, ${percent(box.time, root.time)}`;
  }

  /** @param {Box} box @param {number} left @param {number} width
   * @param {number} least the time of two pixels @returns {HTMLElement} */
  function place(box, left, width, least) {
    const element = make("button", area, box.time > 12 * least ? box.name : "");
    element.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${box.depth * ROW_PIXELS}px;background:${colourOf(box)}`;
    element.tabIndex = box === focus ? 0 : -1;
    element.title = facts(box);
    element.setAttribute("aria-label", element.title);
    shown.set(element, box);
    return (box.element = element);
  }

  /** @returns {void} */
  function highlight() {
    const matches = matcherFor(state.search);
    shown.forEach((box) => box.element && box.element.classList.toggle("match", state.search !== "" && box !== root && matches(box.name)));
    byId("matched").textContent = "";
    if (state.search === "") return;
    const frames = data.frames.map(([name]) => matches(name));
    const activities = markers.map(({ outer, inner }) => [...outer, ...inner].some(([name]) => matches(name)));
    const lanes = data.lanes.map(({ title }) => state.byThread && matches(title));
    let time = 0;
    for (const entry of root.entries) {
      if (activities[entry.activity] || lanes[entry.lane] || pathOf(entry.stack).some((frame) => frames[frame])) time += entry.time;
    }
    byId("matched").textContent = `Matched ${percent(time, root.time)}`;
  }

  /** @returns {void} */
  function draw() {
    const least = (2 * focus.time) / Math.max(area.clientWidth, 1);
    shown.forEach((box) => delete box.element);
    shown = new Map();
    area.textContent = "";
    for (let box = focus.parent; box; box = box.parent) place(box, 0, 1, least).className = "ancestor";
    const queue = root.time ? [{ box: focus, left: 0 }] : [];
    for (const { box, left } of queue) {
      place(box, left, box.time / focus.time, least);
      let start = left;
      for (const child of childrenOf(box)) {
        if (child.time >= least && queue.length < MAX_BOXES) queue.push({ box: child, left: start });
        start += child.time / focus.time;
      }
    }
    area.style.height = `${queue.length && (queue[queue.length - 1].box.depth + 1) * ROW_PIXELS}px`;
    byId("details").textContent = root.time ? HINT : "No time of this kind was sampled.";
    highlight();
  }

  /** @param {Box} box @param {string} key @returns {?Box | undefined} */
  function neighbour(box, key) {
    if (key === "ArrowUp") return box.parent;
    if (key === "ArrowDown") return childrenOf(box).find((child) => child.element);
    const row = Array.from(shown.values()).filter((other) => other.depth === box.depth);
    return row[row.indexOf(box) + (key === "ArrowLeft" ? -1 : 1)];
  }

  area.addEventListener("click", (event) => {
    focus = shown.get(event.target) || focus;
    draw();
    if (focus.element) focus.element.focus({ preventScroll: true });
  });
  area.addEventListener("keydown", (event) => {
    const box = shown.get(event.target);
    if (!box || !event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const next = neighbour(box, event.key);
    if (next && next.element) next.element.focus();
  });
  for (const type of ["mouseover", "focusin"]) {
    area.addEventListener(type, (event) => {
      const box = shown.get(event.target);
      if (box) byId("details").textContent = facts(box);
    });
  }

  return {
    draw,
    highlight,
    /** @param {Entry[]} entries @returns {void} */
    show(entries) {
      const time = entries.reduce((sum, entry) => sum + entry.time, 0);
      focus = root = { name: "all", kind: "group", time, depth: 0, parent: null, entries };
      draw();
    },
  };
})();
