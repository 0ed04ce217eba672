"use strict";

// A trace's text reaches the page only through these two, and so only as text nodes and attribute values.
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

const byId = (id) => document.getElementById(id);

function duration(ms, digits = 3) {
  const units = [["h", 7.2e6, 3.6e6], ["min", 1.2e5, 6e4], ["s", 1e3, 1e3], ["ms", -Infinity, 1]];
  const [unit, , size] = units.find(([, from]) => ms >= from);
  return `${Number((ms / size).toPrecision(digits))} ${unit}`;
}

// A line with a tip at (x, y), which points down, or along `turn` degrees from that.
function arrow(classes, path, x, y, turn, size) {
  const tip = `M0,0 l${-size / 2},${-size} h${size} z`;
  return svg("g", { class: classes },
    svg("path", { class: "line", d: path }),
    svg("path", { class: "tip", d: tip, transform: `translate(${x},${y}) rotate(${turn})` }));
}
