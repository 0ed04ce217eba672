"use strict";

// A trace's text reaches the page only through these two, and so only as text nodes and attribute values.
const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(typeof child === "string" ? visible(child) : child);
  return element;
}

// Control characters have no glyph, and the marks that reorder text make it read as what it is not.
const visible = (text) => text.replace(/[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, (mark) => {
  const code = mark.charCodeAt(0).toString(16);
  return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
});
const oneLine = (text) => visible(text).replace(/[\t\n\r]/g, (space) => JSON.stringify(space).slice(1, -1));

const byId = (id) => document.getElementById(id);
const refill = (element, ...children) => element.replaceChildren(...fill(new DocumentFragment(), {}, children).childNodes);
const button = (text, onclick, attributes = {}) => html("button", { type: "button", onclick, ...attributes }, text);
const badge = (word, text = word) => html("span", { class: `badge ${word}` }, text);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const px = (value) => `${value}px`;

// Names often differ only at their ends, so one that is too long for its place loses its middle.
function clipped(raw, classes = "") {
  const text = oneLine(raw);
  const letters = text.length > 18 ? [...text] : [], end = /[\p{M}\p{sc=Arabic}\p{sc=Hebrew}]/u.test(text) ? "" : letters.slice(-8).join("");
  return html("span", { class: `clipped ${classes}` }, html("span", {}, text.slice(0, text.length - end.length)), end);
}

const NUMBERS = new Intl.NumberFormat("en");
const number = (value) => NUMBERS.format(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

const UNITS = [["d", 1.728e8, 8.64e7], ["h", 7.2e6, 3.6e6], ["min", 1.2e5, 6e4], ["s", 1e3, 1e3], ["ms", 1, 1], ["µs", 0, 1e-3]];
function duration(ms, digits = 3) {
  if (ms === null) return "";
  const [unit, , size] = UNITS.find(([, from]) => Math.abs(ms) >= from);
  return ms ? `${Number((ms / size).toPrecision(digits))} ${unit}` : "0";
}

// Times are in UTC, as in logs, so that a link shows everyone the same.
const stamp = (ms) => new Date(clamp(ms, 0, 2e14)).toISOString();
const clock = (ms) => stamp(ms).slice(11, 23);
const dateAndTime = (ms) => stamp(ms).slice(0, 19).replace("T", " ");

// A step of 1, 2 or 5 times a power of ten, or a round one on the clock.
function roundStep(rough) {
  const onTheClock = [15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400].map((seconds) => seconds * 1e3);
  const power = 10 ** Math.floor(Math.log10(rough));
  if (rough > 1e4) return onTheClock.find((step) => step >= rough) ?? Math.ceil(rough / 8.64e7) * 8.64e7;
  return [1, 2, 5, 10].map((n) => n * power).find((step) => step >= rough);
}

function ticks(from, to, most) {
  const step = roundStep((to - from || 1) / Math.max(1, most)), first = Math.ceil(from / step);
  return { step, values: Array.from({ length: 40 }, (_, i) => (first + i) * step).filter((value) => value <= to) };
}

function copyButton(text, label = "Copy") {
  return button(label, async (event) => {
    event.preventDefault();  // It may sit in a summary, which would fold.
    const pressed = event.currentTarget;
    pressed.textContent = await copy(text) ? "Copied" : "Not allowed";
    setTimeout(() => { pressed.textContent = label; }, 1200);
  }, { class: "copy" });
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  // A page that came over plain HTTP from another machine has no clipboard object.
  document.addEventListener("copy", (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  }, { once: true });
  return document.execCommand("copy");
}

// Follows the pointer from a press. `onEnd` is told whether it moved, since a press that did not is a click.
function drag(press, onMove, onEnd) {
  const listening = new AbortController();
  let moved = false;
  addEventListener("pointermove", (event) => {
    const [dx, dy] = [event.clientX - press.clientX, event.clientY - press.clientY];
    moved ||= Math.hypot(dx, dy) > 3;
    if (moved) onMove(dx, dy);
  }, { signal: listening.signal });
  for (const name of ["pointerup", "pointercancel"]) {
    addEventListener(name, () => { listening.abort(); onEnd?.(moved); }, { signal: listening.signal });
  }
}
