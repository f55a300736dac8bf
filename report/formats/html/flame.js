// The flamegraph, with callers on top. Only boxes wide enough to see are ever worked out.
/* global data, state, select, byId, make, duration, percent, pathOf, functionOf, placeOf, whereIs, processOf */
/* exported flame */
"use strict";

/**
 * A box's part in one stack. Its id is a function's index, or else starts with a letter.
 * @typedef {{id: number | string, name: string, kind: string}} Step
 */

/**
 * @typedef {object} Box
 * @property {Step} step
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
  const MAX_SEPARATE = 16;
  const HINT = "Click a box to zoom. Press / to search and Escape to reset.";
  /** @type {Object<string, [string, number, number, number]>} meaning, hue, saturation and lightness */
  const COLOURS = {
    native: ["running", 24, 90, 66], inline: ["inlined", 44, 92, 76], python: ["Python", 115, 48, 66],
    shell: ["shell", 80, 45, 66], jit: ["JIT code", 168, 48, 64], kernel: ["in the kernel", 4, 70, 72],
    java: ["Java", 140, 48, 64],
    sleeping: ["sleeping", 210, 72, 76], uninterruptible: ["uninterruptible", 278, 58, 76], stopped: ["stopped", 336, 62, 78],
    gpu: ["GPU kernel", 186, 62, 62], group: ["process or thread", 220, 12, 86], marker: ["unsure or unseen", 0, 0, 72],
  };
  const area = byId("flame");
  /** @type {Box} */
  let root;
  /** @type {Box} */
  let focus;
  /** @type {Map<?EventTarget, Box>} */
  let shown = new Map();
  /** @type {?Step[]} by lane: the box that its stacks stand in, if there is such a row */
  let groups = null;
  /** @type {ReturnType<typeof searchFor>} */
  let found;

  /** @type {Step[]} */
  const functionSteps = data.functions.map(([name, kind], id) => ({ id, name, kind }));

  /** @param {string} name @param {string} kind @returns {Step} */
  const marker = (name, kind) => ({ id: `m${name}`, name, kind });
  /** Bracketed boxes around a stack: those at its outer end, and at its inner. */
  const markers = data.activities.map(({ kind, title, unwind, kernel }) => ({
    outer: unwind === "truncated" ? [marker("[truncated]", "marker")] : [],
    inner: [
      ...(kernel !== null ? [functionSteps[kernel]] : kind === "running" ? [] : [marker(`[${title}]`, kind)]),
      ...(unwind === "inferred" ? [marker("[inferred]", "marker")] : []),
    ],
  }));

  /**
   * Processes are apart, or where there are many, programs.
   * @param {Entry[]} entries @returns {?Step[]}
   */
  function findGroups(entries) {
    if (state.byThread) return data.lanes.map(({ title }, lane) => ({ id: `t${lane}`, name: title, kind: "group" }));
    const count = new Set(entries.map(({ lane }) => data.lanes[lane].process)).size;
    if (count < 2 || state.inverted) return null;
    return data.lanes.map((unused, lane) => {
      const process = processOf(lane);
      const name = !process ? "?" : count > MAX_SEPARATE ? process.name : process.title;
      return { id: `p${name}`, name, kind: "group" };
    });
  }

  /** @param {Entry} entry @param {number} depth @returns {Step | number | undefined} a number is a frame */
  function partAt(entry, depth) {
    if (groups && depth === 0) return groups[entry.lane];
    const { outer, inner } = markers[entry.activity];
    const path = pathOf(state.unfolded ? entry.stack : entry.drawn);
    const length = outer.length + path.length + inner.length;
    const step = depth - (groups ? 1 : 0);
    if (step >= length) return undefined;
    const index = (state.inverted ? length - 1 - step : step) - outer.length;
    if (index < 0) return outer[0];
    return index < path.length ? path[path.length - 1 - index] : inner[index - path.length];
  }

  /** @param {Box} parent @returns {Box[]} */
  function childrenOf(parent) {
    if (parent.children) return parent.children;
    /** @type {Map<number | string, Box>} */
    const boxes = new Map();
    for (const entry of parent.entries) {
      const part = partAt(entry, parent.depth);
      if (part === undefined) continue;
      const step = typeof part === "number" ? functionSteps[functionOf(part)] : part;
      const box = boxes.get(step.id) || /** @type {Box} */ ({ step, time: 0, depth: parent.depth + 1, parent, entries: [] });
      if (box.entries.push(entry) === 1) boxes.set(step.id, box);
      box.time += entry.time;
    }
    parent.children = Array.from(boxes.values()).sort((a, b) => b.time - a.time);
    return parent.children;
  }

  /** @param {Box} box @returns {string} the state that it was mostly in, else its kind of frame */
  function meaningOf(box) {
    /** @type {Object<string, number>} */
    const times = {};
    for (const { activity, time } of box.entries) {
      const kind = data.activities[activity].kind;
      times[kind] = (times[kind] || 0) + time;
    }
    const [most] = Object.keys(times).sort((a, b) => times[b] - times[a]);
    const kind = box.step.kind === "group" || box.step.kind === "marker" || most === "running" ? box.step.kind : most;
    return COLOURS[kind] ? kind : "marker";
  }

  /** @param {string} meaning @param {string} [name] which gives the shade @returns {string} */
  function colourOf(meaning, name = "") {
    const [, hue, saturation, lightness] = COLOURS[meaning];
    const hash = Array.from(name).reduce((sum, c) => (sum * 31 + c.charCodeAt(0)) % 1009, 0);
    const isPlain = !name || meaning === "group" || meaning === "marker";
    return `hsl(${hue + (isPlain ? 0 : (hash % 17) - 8)}, ${saturation}%, ${lightness + (isPlain ? 0 : (hash % 9) - 4)}%)`;
  }

  /** @param {Box} box @returns {string} */
  function facts(box) {
    return `${box.step.name}: ${duration(box.time)}, ${percent(box.time, root.time)}`;
  }

  /** @param {Box} box @returns {string} its facts, with its hottest lines */
  function moreFacts(box) {
    if (typeof box.step.id !== "number") return facts(box);
    /** @type {Map<string, number>} */
    const lines = new Map();
    for (const entry of box.entries) {
      const part = partAt(entry, box.depth - 1);
      const line = typeof part === "number" ? placeOf(part) : "";
      if (line) lines.set(line, (lines.get(line) || 0) + entry.time);
    }
    const hottest = Array.from(lines).sort((a, b) => b[1] - a[1]).slice(0, 3)
      .map(([line, time]) => (lines.size > 1 ? `${line} (${((100 * time) / box.time).toFixed(0)}%)` : line));
    return [facts(box), hottest.join(", ") || whereIs(box.step.id)].filter(Boolean).join("; ");
  }

  /** @param {Box} box @returns {boolean} */
  function isFound(box) {
    if (!state.search || box === root) return false;
    if (typeof box.step.id !== "number") return found.name(box.step.name);
    return found.functions[box.step.id] && box.entries.some((entry) => {
      const part = partAt(entry, box.depth - 1);
      return typeof part !== "number" || found.frames[part];
    });
  }

  /** @param {Box} box @param {number} left @param {number} width
   * @param {number} least the time of two pixels @param {Set<string>} meanings @returns {HTMLElement} */
  function place(box, left, width, least, meanings) {
    const element = make("button", area, box.time > 12 * least ? box.step.name : "");
    const meaning = meaningOf(box);
    meanings.add(meaning);
    element.style.cssText = `left:${100 * left}%;width:${100 * width}%;top:${box.depth * ROW_PIXELS}px;background:${colourOf(meaning, box.step.name)}`;
    element.tabIndex = box === focus ? 0 : -1;
    element.title = facts(box);
    element.setAttribute("aria-label", element.title);
    element.classList.toggle("match", isFound(box));
    element.classList.toggle("picked", box.step.id === state.function);
    shown.set(element, box);
    return (box.element = element);
  }

  /**
   * Those of a whole stack count, though the picture may have folded them.
   * @returns {void}
   */
  function tellMatched() {
    /** @param {Step} step */
    const has = ({ id, name }) => (typeof id === "number" ? found.functions[id] : found.name(name));
    /** @param {number} stack */
    const isIn = (stack) => pathOf(stack).some((frame) => found.frames[frame]);
    const activities = markers.map(({ outer, inner }) => [...outer, ...inner].some(has));
    const lanes = (groups || []).map(has);
    let time = 0;
    for (const entry of state.search ? root.entries : []) {
      if (activities[entry.activity] || lanes[entry.lane] || isIn(entry.stack) || isIn(entry.drawn)) time += entry.time;
    }
    byId("matched").textContent = state.search && `Matched ${percent(time, root.time)}`;
  }

  /** @returns {void} */
  function draw() {
    const least = (2 * focus.time) / Math.max(area.clientWidth, 1);
    const hadFocus = area.contains(document.activeElement);
    /** @type {Set<string>} */
    const meanings = new Set();
    shown.forEach((box) => delete box.element);
    shown = new Map();
    area.textContent = "";
    for (let box = focus.parent; box; box = box.parent) place(box, 0, 1, least, meanings).classList.add("ancestor");
    const queue = root.time ? [{ box: focus, left: 0 }] : [];
    for (const { box, left } of queue) {
      place(box, left, box.time / focus.time, least, meanings);
      let start = left;
      for (const child of childrenOf(box)) {
        if (child.time >= least && queue.length < MAX_BOXES) queue.push({ box: child, left: start });
        start += child.time / focus.time;
      }
    }
    area.style.height = `${queue.length && (queue[queue.length - 1].box.depth + 1) * ROW_PIXELS}px`;
    byId("details").textContent = !root.time ? "No time of this kind was sampled." : focus === root ? HINT : moreFacts(focus);
    byId("flame-legend").textContent = "";
    for (const meaning of Object.keys(COLOURS).filter((each) => meanings.has(each))) {
      make("span", byId("flame-legend"), COLOURS[meaning][0]).style.setProperty("--swatch", colourOf(meaning));
    }
    if (hadFocus && focus.element) focus.element.focus({ preventScroll: true });
  }

  /**
   * Where the way to it has changed, as by inverting, it is the widest box of its name.
   * @returns {Box}
   */
  function findZoomed() {
    const ids = state.zoom ? state.zoom.split("\n") : [];
    /** @type {Box | undefined} */
    let exact = root;
    for (const id of ids) exact = exact && childrenOf(exact).find(({ step }) => String(step.id) === id);
    if (exact) return exact;
    const open = [root];
    for (let box = open.pop(), tries = 0; box && tries < MAX_BOXES; box = open.pop(), tries++) {
      if (String(box.step.id) === ids[ids.length - 1]) return box;
      childrenOf(box).forEach((child) => child.time >= root.time / 2000 && open.push(child));
      open.sort((a, b) => a.time - b.time);
    }
    return root;
  }

  /** @param {Box} box @param {string} key @returns {?Box | undefined} */
  function neighbour(box, key) {
    if (key === "ArrowUp") return box.parent;
    if (key === "ArrowDown") return childrenOf(box).find((child) => child.element);
    const row = Array.from(shown.values()).filter((other) => other.depth === box.depth);
    return row[row.indexOf(box) + (key === "ArrowLeft" ? -1 : 1)];
  }

  area.addEventListener("click", (event) => {
    const clicked = shown.get(event.target);
    if (!clicked) return;
    const ids = [];
    for (let box = clicked; box.parent; box = box.parent) ids.unshift(box.step.id);
    select({ zoom: ids.join("\n"), function: typeof clicked.step.id === "number" ? clicked.step.id : -1 });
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
      if (box && box.element) box.element.title = byId("details").textContent = moreFacts(box);
    });
  }

  return {
    draw,
    /** What a search may find that is no function. */
    names: [...markers.flatMap(({ outer, inner }) => [...outer, ...inner].map(({ name }) => name)), ...data.lanes.map(({ kind, title }) => (kind === "thread" ? title : ""))],
    /** @param {Entry[]} entries @param {ReturnType<typeof searchFor>} matches @returns {void} */
    show(entries, matches) {
      const time = entries.reduce((sum, entry) => sum + entry.time, 0);
      found = matches;
      groups = findGroups(entries);
      root = { step: { id: "all", name: "all", kind: "group" }, time, depth: 0, parent: null, entries };
      focus = findZoomed();
      draw();
      tellMatched();
    },
  };
})();
