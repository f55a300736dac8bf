// Draws who waits for whom, with the nodes on an ellipse, and lists the ranks. Each leads to its stack.
/* global data, state, select, byId, make */
/* exported drawGraph, showLastStack */
"use strict";

const NODE_WIDTH = 236;
const NODE_HEIGHT = 44;

/** @typedef {{x: number, y: number}} Point */

/**
 * @param {string} tag @param {Element} parent @param {Object<string, string | number>} attributes
 * @param {?string} [text] cut to what fits a node
 * @returns {Element}
 */
function makeShape(tag, parent, attributes, text) {
  const shape = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, String(value));
  if (text) {
    const characters = Array.from(text);
    shape.textContent = characters.length > 31 ? characters.slice(0, 30).join("") + "\u2026" : text;
    makeShape("title", shape, {}).textContent = text;
  }
  return shape;
}

/** @param {Point} centre @param {Point} toward @returns {Point} where that line leaves the node */
function nodeEdge(centre, toward) {
  const [dx, dy] = [toward.x - centre.x, toward.y - centre.y];
  const scale = Math.min((NODE_WIDTH / 2 + 3) / Math.abs(dx), (NODE_HEIGHT / 2 + 3) / Math.abs(dy));
  return { x: centre.x + dx * scale, y: centre.y + dy * scale };
}

/** @param {Element} svg @param {Point[]} centres @param {Data["edges"][0]} edge @returns {Point} its middle */
function drawEdge(svg, centres, edge) {
  const [a, b] = [centres[edge.from], centres[edge.to]];
  const kind = edge.proved ? "edge" : "edge likely";
  if (a === b) {
    const top = a.y - NODE_HEIGHT / 2 - 2;
    makeShape("path", svg, { class: kind, d: `M${a.x - 30} ${top} c0 -28 60 -28 60 0` });
    return { x: a.x, y: top - 30 };
  }
  // Two threads that wait for each other get arrows that bend apart.
  const length = Math.hypot(b.x - a.x, b.y - a.y);
  const isMutual = data.edges.some((other) => other.from === edge.to && other.to === edge.from);
  const bend = isMutual ? 56 / length : 0;
  const control = { x: (a.x + b.x) / 2 + (b.y - a.y) * bend, y: (a.y + b.y) / 2 - (b.x - a.x) * bend };
  const [start, end] = [nodeEdge(a, control), nodeEdge(b, control)];
  makeShape("path", svg, { class: kind, d: `M${start.x} ${start.y} Q${control.x} ${control.y} ${end.x} ${end.y}` });
  return { x: (start.x + 2 * control.x + end.x) / 4, y: (start.y + 2 * control.y + end.y) / 4 };
}

/** @type {{element: Element, node: Party}[]} */
const parties = [];

/** @param {Party} node @returns {boolean} */
function isSelected(node) {
  return node.thread ? node.thread === state.thread : node.process !== 0 && node.process === state.process && !state.thread;
}

/** @param {Element} element @param {Party} node @returns {void} */
function leadToStack(element, node) {
  if (node.stack === null) return;
  const choose = () => select({ rank: -1, zoom: "", thread: isSelected(node) ? 0 : node.thread, process: isSelected(node) ? 0 : node.process });
  element.setAttribute("role", "button");
  element.setAttribute("tabindex", "0");
  element.addEventListener("click", choose);
  element.addEventListener("keydown", (event) => /** @type {KeyboardEvent} */ (event).key === "Enter" && choose());
  parties.push({ element, node });
}

/** @returns {void} */
function showLastStack() {
  for (const { element, node } of parties) element.setAttribute("aria-pressed", String(isSelected(node)));
  const chosen = parties.find(({ node }) => isSelected(node));
  byId("stack").hidden = !chosen;
  if (chosen) byId("stack").textContent = `${chosen.node.title}, at the last look\n${data.lastStacks[chosen.node.stack || 0] || ""}`;
}

/** @returns {void} */
function drawGraph() {
  for (const node of data.others) {
    const chip = make("div", byId("parties"));
    chip.classList.toggle("involved", node.involved);
    make("b", chip, node.title || "");
    make("span", chip, node.detail || "");
    leadToStack(chip, node);
  }
  if (data.edges.length === 0) return;
  const count = data.nodes.length;
  const [across, down] = [250 + 18 * count, 36 + 18 * count];
  const turn = (2 * Math.PI) / count;
  // The first two lie level with each other.
  const centres = data.nodes.map((node, i) => ({
    x: across * Math.sin((i - 0.5) * turn), y: -down * Math.cos((i - 0.5) * turn) }));
  const left = Math.min(...centres.map((point) => point.x)) - NODE_WIDTH / 2 - 4;
  const top = Math.min(...centres.map((point) => point.y)) - NODE_HEIGHT - 20;
  const width = Math.max(...centres.map((point) => point.x)) + NODE_WIDTH / 2 + 4 - left;
  const height = Math.max(...centres.map((point) => point.y)) + NODE_HEIGHT + 6 - top;

  const figure = byId("graph");
  const svg = makeShape("svg", figure, {
    width, height, viewBox: `${left} ${top} ${width} ${height}`, role: "group", "aria-label": "Who waits for whom" });
  const arrow = makeShape("marker", svg, { id: "arrow", markerWidth: 8, markerHeight: 6, refX: 7, refY: 3, orient: "auto" });
  makeShape("path", arrow, { d: "M0 0 L8 3 L0 6 z" });
  const middles = data.edges.map((edge) => drawEdge(svg, centres, edge));
  data.nodes.forEach((node, i) => {
    const { x, y } = centres[i];
    const group = makeShape("g", svg, { class: node.involved ? "node involved" : "node" });
    makeShape("rect", group, { x: x - NODE_WIDTH / 2, y: y - NODE_HEIGHT / 2, width: NODE_WIDTH, height: NODE_HEIGHT, rx: 6 });
    makeShape("text", group, { x, y: y - 4, "font-weight": "bold" }, node.title);
    makeShape("text", group, { x, y: y + 13, class: "detail" }, node.detail);
    leadToStack(group, node);
  });
  middles.forEach(({ x, y }, i) => {
    const labelWidth = 7.3 * Math.min(data.edges[i].label.length, 31) + 6;
    makeShape("rect", svg, { x: x - labelWidth / 2, y: y - 8, width: labelWidth, height: 16, class: "label" });
    makeShape("text", svg, { x, y: y + 4 }, data.edges[i].label);
  });

  const caption = figure.appendChild(figure.children[0]);
  caption.textContent = "An arrow goes from a thread to the one it waits for; a dashed one is only likely. Click a thread for its stack." +
    (data.graphIsCut ? " More threads wait than are drawn; they are listed below." : "");
  figure.hidden = false;
}
