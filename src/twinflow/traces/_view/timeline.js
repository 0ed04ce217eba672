const ROW_HEIGHT = 24;
const MOST_ARROWS = 400;

// Only the rows in view exist as elements, so the number of spans does not matter.
class Timeline {
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.list = byId("timeline");
    this.list.addEventListener("scroll", () => this.draw());
    this.list.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.draw()).observe(this.list);
  }

  // `shown` lists the rows to draw. Links to a hidden send are drawn from the span above it.
  show(rows, shown) {
    this.rows = rows;
    this.shown = shown;
    this.placeOf = new Map(shown.map((row, place) => [row, place]));
    this.end = rows.reduce((end, row) => Math.max(end, row.end), 0);
    this.arrows = shown.flatMap((to) => rows[to].causes.flatMap(({ row, inferred }) => {
      const from = this.placeOf.has(row) ? row : rows[row].parentRow;
      return this.placeOf.has(from) ? [{ from, to, inferred, at: rows[row] }] : [];
    }));
    byId("rows").style.height = `${shown.length * ROW_HEIGHT}px`;
    this.list.scrollTop = 0;
    this.draw();
  }

  select(row) {
    this.selected = row;
    const top = this.placeOf.get(row) * ROW_HEIGHT, list = this.list;
    if (top < list.scrollTop) list.scrollTop = top;
    else if (top + ROW_HEIGHT > list.scrollTop + list.clientHeight) list.scrollTop = top + ROW_HEIGHT - list.clientHeight;
    this.draw();
  }

  press(event) {
    const place = this.placeOf.get(this.selected) ?? -1, last = this.shown.length - 1;
    const page = Math.floor(this.list.clientHeight / ROW_HEIGHT) - 1;
    const moves = { ArrowDown: place + 1, ArrowUp: place - 1, PageDown: place + page, PageUp: place - page, Home: 0, End: last };
    const current = this.rows[this.selected];
    const effects = this.arrows.filter(({ from }) => from === this.selected).map(({ to }) => to);
    const child = this.rows.findIndex((row) => row.parentRow === this.selected && row.operation === "send");
    const jumps = {
      ArrowLeft: this.arrows.findLast(({ to }) => to === this.selected)?.from ?? current?.parentRow,
      ArrowRight: effects.find((row) => this.rows[row].operation === "handle") ?? effects[0] ?? child,
    };
    if (!(event.key in moves || event.key in jumps) || event.altKey) return;
    event.preventDefault();
    const row = event.key in moves ? this.shown[Math.max(0, Math.min(last, moves[event.key]))] : jumps[event.key];
    if (this.placeOf.has(row)) this.onSelect(row);
  }

  draw() {
    if (!this.rows) return;
    const { scrollTop, clientHeight, clientWidth } = this.list;
    const first = Math.floor(scrollTop / ROW_HEIGHT), last = Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT);
    const inView = this.shown.slice(first, last);
    const [from, to] = this.range(inView.map((row) => this.rows[row]));
    const left = Math.min(clientWidth * 0.46, 440) + 14, width = clientWidth - left - 14;
    const x = (time) => left + Math.max(0, Math.min(1, (time - from) / (to - from || 1))) * width;
    const touching = this.arrows.filter((link) => link.from === this.selected || link.to === this.selected);
    const related = new Set(touching.flatMap((link) => [link.from, link.to]));
    const isInView = (row) => this.placeOf.get(row) >= first && this.placeOf.get(row) < last;
    // A wide fan-out has thousands of arrows that leave the view, and one that ends in it is worth more.
    const arrows = [...new Set([
      ...this.arrows.filter((link) => isInView(link.to)).slice(-MOST_ARROWS),
      ...this.arrows.filter((link) => isInView(link.from)).slice(0, MOST_ARROWS / 10),
    ])];
    byId("rows").replaceChildren(
      ...inView.map((row, i) => this.row(row, first + i, x, related.has(row))),
      svg("svg", { height: clientHeight, style: { top: `${scrollTop}px` }, "aria-hidden": true },
        arrows.map((link) => this.link(link, x, scrollTop, clientHeight))));
    if (inView.includes(this.selected)) this.list.setAttribute("aria-activedescendant", `row-${this.selected}`);
    else this.list.removeAttribute("aria-activedescendant");
    this.axis(from, to, x, width);
  }

  range(rows) {
    if (!byId("fit").checked || !rows.length) return [0, this.end];
    const inner = rows.filter((row) => !["session", "run"].includes(row.operation) && row.end - row.start < this.end);
    const fitted = inner.length ? inner : rows;
    return [Math.min(...fitted.map((row) => row.start)), Math.max(...fitted.map((row) => row.end))];
  }

  axis(from, to, x, width) {
    const rough = (to - from || 1) / Math.max(1, Math.floor(width / 95)), power = 10 ** Math.floor(Math.log10(rough));
    const step = [1, 2, 5, 10].map((n) => n * power).find((size) => size >= rough);
    const digits = Math.min(12, Math.max(2, Math.ceil(Math.log10((to || 1) / step)) + 1));
    const ticks = Array.from({ length: 20 }, (_, i) => (Math.ceil(from / step) + i) * step)
      .filter((time) => time <= to && x(time) < x(to) - 36);
    byId("axis").replaceChildren(...ticks.map((time) => html("span", { style: { left: `${x(time)}px` } }, duration(time, digits))));
  }

  row(number, place, x, isRelated) {
    const row = this.rows[number];
    return html("div", {
      id: `row-${number}`, class: `row ${row.operation} ${row.state ?? ""} ${isRelated ? "related" : ""}`,
      role: "option", "aria-selected": number === this.selected, "aria-posinset": place + 1, "aria-setsize": this.shown.length,
      title: `${row.name}: ${duration(row.end - row.start)}`,
      style: { top: `${place * ROW_HEIGHT}px` }, onclick: () => this.onSelect(number),
    },
      html("div", { class: "label", style: { paddingLeft: `${12 + Math.min(row.depth, 12) * 13}px` } },
        // What an edge span joins says more than the type in its name, and there is no room for both.
        html("span", { class: "name" }, row.operation === "route" ? row.name.split(" ")[0] : row.name),
        row.critical && html("span", { class: "critical", role: "img", "aria-label": "on the critical path" }, "◆"),
        row.gist && html("span", { class: "muted" }, row.gist),
        row.state && html("span", { class: "badge" }, row.state)),
      html("div", { class: "span", style: { left: `${x(row.start)}px`, width: `${x(row.end) - x(row.start)}px` } }));
  }

  link({ from, to, inferred, at }, x, scrollTop, height) {
    const y = (row) => Math.max(-ROW_HEIGHT, Math.min(height + ROW_HEIGHT, (this.placeOf.get(row) + 0.5) * ROW_HEIGHT - scrollTop));
    const [x1, y1, x2, y2] = [x((at.start + at.end) / 2) + 1, y(from), x(this.rows[to].start), y(to)];
    const down = Math.sign(y2 - y1), isCurrent = from === this.selected || to === this.selected;
    const classes = `link ${inferred ? "inferred" : ""} ${isCurrent ? "current" : ""}`;
    if (x2 - x1 < 14) {  // Too close to turn, so come in from above.
      const [end, middle] = [y2 - 6 * down, (y1 + y2) / 2];
      return arrow(classes, `M${x1},${y1 + 6 * down} C${x1},${middle} ${x2 + 1},${middle} ${x2 + 1},${end - 3 * down}`, x2 + 1, end, down < 0 ? 180 : 0, 6);
    }
    return arrow(classes, `M${x1},${y1 + 6 * down} V${y2 - 8 * down} Q${x1},${y2} ${x1 + 8},${y2} H${x2 - 4}`, x2, y2, -90, 6);
  }
}
