// Zoom, search and details for the flamegraph. Names only ever pass through textContent.
"use strict";
(function () {
  const SVG = "http://www.w3.org/2000/svg";
  const HTML = "http://www.w3.org/1999/xhtml";
  const CHARACTER_PIXELS = 7;
  const HINT = "Click a box to zoom. Press / to search and Escape to reset.";

  /**
   * @typedef {object} Box
   * @property {Element} element
   * @property {Element} label
   * @property {string} name
   * @property {string} facts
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
    return { element, label: element.children[2], name, facts, depth, left, width };
  });
  if (boxes.length === 0) return;
  const root = boxes[0];
  let focus = root;

  const search = /** @type {HTMLInputElement} */ (document.createElementNS(HTML, "input"));
  const reset = /** @type {HTMLButtonElement} */ (document.createElementNS(HTML, "button"));
  const matched = document.createElementNS(HTML, "span");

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

  /** @returns {void} */
  function layOut() {
    const pixels = document.documentElement.getBoundingClientRect().width * 0.98;
    for (const box of boxes) {
      const isAncestor = box.depth < focus.depth && liesWithin(focus, box);
      const isShown = isAncestor || (box.depth >= focus.depth && liesWithin(box, focus));
      box.element.classList.toggle("hidden", !isShown);
      box.element.classList.toggle("ancestor", isAncestor);
      if (!isShown) continue;
      const share = isAncestor ? 1 : box.width / focus.width;
      const start = isAncestor ? 0 : (box.left - focus.left) / focus.width;
      box.element.setAttribute("x", `${100 * start}%`);
      box.element.setAttribute("width", `${100 * share}%`);
      box.label.textContent = fitted(box.name, share * pixels);
    }
    reset.disabled = focus === root && search.value === "";
  }

  /** A regular expression if the text is one; else, as for "operator[", plain text.
   * @param {string} text @returns {(name: string) => boolean} */
  function matcherFor(text) {
    /** @param {string} name */
    const contains = (name) => name.toLowerCase().includes(text.toLowerCase());
    if (boxes.some((box) => contains(box.name))) return contains;
    try {
      const pattern = new RegExp(text, "i");
      return (name) => pattern.test(name);
    } catch (error) {
      return contains;
    }
  }

  /** @returns {void} */
  function highlight() {
    const matches = matcherFor(search.value);
    const found = boxes.filter((box) => {
      const isMatch = search.value !== "" && box !== root && matches(box.name);
      box.element.classList.toggle("match", isMatch);
      return isMatch;
    });
    // Time under two matching boxes, one above the other, counts once.
    found.sort((a, b) => a.left - b.left || b.width - a.width);
    let total = 0;
    let end = 0;
    for (const box of found) {
      if (box.left < end) continue;
      total += box.width;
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
    const holder = document.createElementNS(SVG, "foreignObject");
    const controls = document.createElementNS(HTML, "div");
    holder.setAttribute("y", "52");
    holder.setAttribute("width", "100%");
    holder.setAttribute("height", "32");
    controls.id = "controls";
    matched.id = "matched";
    search.id = "search";
    search.placeholder = "Search (text or regex)";
    search.setAttribute("aria-label", "Search functions");
    reset.id = "reset";
    reset.textContent = "Reset";
    controls.append(matched, search, reset);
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
