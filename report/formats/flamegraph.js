// Zoom, search and details for the flamegraph. Names only ever pass through textContent.
/* global matcherFor */
"use strict";
(function () {
  const SVG = "http://www.w3.org/2000/svg";
  const HTML = "http://www.w3.org/1999/xhtml";
  const CHARACTER_PIXELS = 7;
  const ROW_PIXELS = 18;
  const TALL_SHARE = 0.0025;
  const HINT = "Click a box to zoom. Press / to search and Escape to reset.";

  /**
   * @typedef {object} Box
   * @property {Element} element
   * @property {Element} label
   * @property {string} name
   * @property {string} facts
   * @property {string[]} terms what a search finds it by
   * @property {[string, number][]} lines each as file:line, with its time
   * @property {number} depth
   * @property {number} left in nanoseconds
   * @property {number} width in nanoseconds
   */

  const area = /** @type {Element} */ (document.getElementById("boxes"));
  const header = /** @type {Element} */ (document.getElementById("header"));
  const details = /** @type {Element} */ (document.getElementById("details"));

  /** @type {Box[]} */
  const boxes = Array.from(area.children, (element) => {
    const [depth, left, width] = (element.getAttribute("data-box") || "").split(" ").map(Number);
    const [name, facts] = (element.children[0].textContent || "").split("\n");
    const [whole, file, module, numbers] = ["name", "file", "module", "lines"].map((key) => element.getAttribute(`data-${key}`) || "");
    /** @type {[string, number][]} */
    const lines = (numbers.match(/\d+ \d+/g) || []).map((pair) => [`${file}:${pair.split(" ")[0]}`, Number(pair.split(" ")[1])]);
    return { element, label: element.children[2], name, facts, terms: [name, whole, file, module], lines, depth, left, width };
  });
  if (boxes.length === 0) return;
  const root = boxes[0];
  let focus = root;

  const search = /** @type {HTMLInputElement} */ (document.createElementNS(HTML, "input"));
  const reset = /** @type {HTMLButtonElement} */ (document.createElementNS(HTML, "button"));
  const matched = document.createElementNS(HTML, "span");
  const holder = document.createElementNS(SVG, "foreignObject");
  const headings = Array.from(header.querySelectorAll(":scope > text:not(#details)"), (element) => ({
    element: /** @type {SVGTextElement} */ (element), words: element.textContent || "" }));

  /** @param {Box} inner @param {Box} outer @returns {boolean} */
  function liesWithin(inner, outer) {
    return inner.left >= outer.left && inner.left + inner.width <= outer.left + outer.width;
  }

  /** @param {string} name @param {number} pixels @returns {string} */
  function fitted(name, pixels) {
    const room = Math.floor((pixels - 6) / CHARACTER_PIXELS);
    if (room < 3) return "";
    const characters = Array.from(name);
    return characters.length <= room ? name : characters.slice(0, room - 1).join("") + "\u2026";
  }

  /**
   * Each part gets a row of its own.
   * @param {number} pixels @returns {number} the header's height
   */
  function layOutHeader(pixels) {
    for (const { element, words } of headings) {
      element.textContent = words;
      for (let room = words.length; room > 3 && element.getComputedTextLength() > pixels - 24; room -= 2) {
        element.textContent = fitted(words, room * CHARACTER_PIXELS);
      }
    }
    let [x, y] = [12, 58];
    for (const entry of Array.from(document.querySelectorAll("#legend > g"))) {
      const { width } = /** @type {SVGGElement} */ (entry).getBBox();
      if (x > 12 && x + width > pixels - 12) [x, y] = [12, y + 18];
      entry.setAttribute("transform", `translate(${x} ${y})`);
      x += width + 15;
    }
    holder.setAttribute("y", String(y + 18));
    details.setAttribute("y", String(y + 64));
    header.children[0].setAttribute("height", String(y + 72));
    return y + 76;
  }

  /** @returns {void} */
  function layOut() {
    const picture = document.documentElement;
    const pixels = picture.getBoundingClientRect().width;
    const belowWindow = picture.getBoundingClientRect().bottom - window.innerHeight;
    const rows = boxes.reduce((most, box) =>
      (liesWithin(box, focus) && box.width >= focus.width * TALL_SHARE ? Math.max(most, box.depth + 1) : most), 2);
    const top = layOutHeader(pixels);
    area.setAttribute("y", String(top));
    picture.setAttribute("height", String(top + rows * ROW_PIXELS + 12));
    for (const box of boxes) {
      const isAncestor = box.depth < focus.depth && liesWithin(focus, box);
      const isShown = isAncestor || (box.depth >= focus.depth && box.depth < rows && liesWithin(box, focus));
      box.element.classList.toggle("hidden", !isShown);
      box.element.classList.toggle("ancestor", isAncestor);
      if (!isShown) continue;
      const share = isAncestor ? 1 : box.width / focus.width;
      const start = isAncestor ? 0 : (box.left - focus.left) / focus.width;
      box.element.setAttribute("x", `${100 * start}%`);
      box.element.setAttribute("y", String((rows - 1 - box.depth) * ROW_PIXELS));
      box.element.setAttribute("width", `${100 * share}%`);
      box.label.textContent = fitted(box.name, share * pixels * 0.98);
    }
    // The root stays where it was on the screen.
    window.scrollBy(0, picture.getBoundingClientRect().bottom - window.innerHeight - Math.max(belowWindow, 0));
    reset.disabled = focus === root && search.value === "";
  }

  /** @returns {void} */
  function highlight() {
    const matches = matcherFor(search.value, boxes.slice(1).flatMap((box) => box.terms));
    const found = boxes.map((box) => {
      const inLines = box.lines.reduce((sum, [place, time]) => sum + (matches.line(place) ? time : 0), 0);
      const time = box === root ? 0 : box.terms.some(matches.name) ? box.width : inLines;
      box.element.classList.toggle("match", time > 0);
      return { box, time };
    }).filter(({ time }) => time > 0);
    // Time under two matching boxes, one above the other, counts once.
    found.sort((a, b) => a.box.left - b.box.left || a.box.depth - b.box.depth);
    let total = 0;
    let end = 0;
    for (const { box, time } of found) {
      if (box.left < end) continue;
      total += time;
      end = box.left + box.width;
    }
    matched.textContent = search.value && `Matched ${((100 * total) / root.width).toFixed(1)}%`;
    reset.disabled = focus === root && search.value === "";
  }

  /** @returns {void} */
  function resetAll() {
    focus = root;
    search.value = "";
    highlight();
    layOut();
  }

  /** @returns {void} */
  function pinHeader() {
    header.setAttribute("transform", `translate(0 ${window.scrollY})`);
  }

  /** @returns {void} */
  function addControls() {
    const controls = document.createElementNS(HTML, "div");
    holder.setAttribute("width", "100%");
    holder.setAttribute("height", "32");
    controls.id = "controls";
    matched.id = "matched";
    search.id = "search";
    search.placeholder = "Name, file:line or regex";
    search.setAttribute("aria-label", "Search functions");
    reset.id = "reset";
    reset.textContent = "Reset";
    controls.append(search, reset, matched);
    holder.append(controls);
    header.append(holder);
  }

  for (const box of boxes) {
    box.element.addEventListener("click", () => {
      focus = box;
      layOut();
    });
    box.element.addEventListener("mouseenter", () => {
      details.textContent = `${fitted(box.name, 800)}: ${box.facts}`;
    });
  }
  area.addEventListener("mouseleave", () => (details.textContent = HINT));
  search.addEventListener("input", highlight);
  reset.addEventListener("click", resetAll);
  window.addEventListener("resize", layOut);
  window.addEventListener("keydown", (event) => {
    const asksToSearch = event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey));
    if (event.key === "Escape") {
      resetAll();
    } else if (asksToSearch && document.activeElement !== search) {
      event.preventDefault();
      search.focus();
    }
  });
  area.classList.add("live");
  details.textContent = HINT;
  addControls();
  layOut();
  // One deep stack can make the picture many screens tall. It opens at the root, under the header.
  window.addEventListener("scroll", pinHeader);
  window.scrollTo(0, document.documentElement.getBoundingClientRect().height);
  pinHeader();
})();
