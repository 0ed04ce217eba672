const LINE_HEIGHT = 28;

// A table that sorts, and whose rows are links. Only the rows in view exist as elements.
// A column has a `title`, a `value` to sort by, and perhaps its own way to `show` an item, and `classes`.
class Table {
  constructor(element, columns, { linkOf, isCurrent, onSort, sort, empty }) {
    Object.assign(this, { columns, linkOf, isCurrent, sort, empty, items: [], hidden: [] });
    this.onSort = onSort ?? ((chosen) => this.show(this.items, { sort: chosen, hidden: this.hidden }));
    this.head = html("div", { class: "line head", role: "row" });
    this.body = html("div", { class: "body", role: "rowgroup" });
    this.element = fill(element, { role: "table", onscroll: () => this.draw(), onkeydown: (event) => this.press(event) }, [this.head, this.body]);
    new ResizeObserver(() => this.draw()).observe(element);
  }

  // `sort` is a column's title, after a minus for the largest first.
  show(items, { sort = this.sort, hidden = [] } = {}) {
    const sign = sort.startsWith("-") ? -1 : 1, by = this.columns.find(({ title }) => title === sort.replace(/^-/, "")) ?? this.columns[0];
    const keyed = items.map((item) => [by.value(item) ?? -1, item]).sort(([a], [b]) => a < b ? -sign : a > b ? sign : 0);
    const hadFocus = [...this.head.querySelectorAll("button")].indexOf(document.activeElement);
    Object.assign(this, { sort, hidden, items: keyed.map(([, item]) => item) });
    this.shown = this.columns.filter(({ title }) => !hidden.includes(title));
    refill(this.head, this.shown.map((column) => {
      const isNumeric = column.classes?.includes("numeric"), isDown = column === by ? sign > 0 : isNumeric || column.title === "Started";
      return html("span", { class: column.classes, role: "columnheader", "aria-sort": column === by ? (sign < 0 ? "descending" : "ascending") : undefined },
        button(column.title, () => this.onSort(`${isDown ? "-" : ""}${column.title}`)));
    }));
    this.head.querySelectorAll("button")[hadFocus]?.focus();
    this.body.style.height = px(this.items.length * LINE_HEIGHT);
    this.element.setAttribute("aria-rowcount", this.items.length);
    this.draw();
  }

  draw(focus = Number(document.activeElement?.parentElement === this.body ? document.activeElement.dataset.place : NaN)) {
    if (!this.shown) return;
    const first = Math.max(0, Math.floor(this.element.scrollTop / LINE_HEIGHT) - 1), count = Math.ceil(this.element.clientHeight / LINE_HEIGHT) + 2;
    refill(this.body, !this.items.length && html("p", { class: "note" }, this.empty), this.items.slice(first, first + count).map((item, i) =>
      html("a", { class: "line", role: "row", href: this.linkOf(item), "aria-current": this.isCurrent?.(item) || undefined, "data-place": first + i, style: { top: px((first + i) * LINE_HEIGHT) } },
        this.shown.map((column) => {
          const cell = html("span", { class: column.classes, role: "cell" }, (column.show ?? column.value)(item));
          return fill(cell, { title: cell.textContent }, []);
        }))));
    this.body.querySelector(`[data-place="${focus}"]`)?.focus({ preventScroll: true });
  }

  press(event) {
    const place = Number(event.target.dataset.place) + { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!this.items[place]) return;
    event.preventDefault();
    const { scrollTop, clientHeight } = this.element;
    this.element.scrollTop = clamp(scrollTop, (place + 2) * LINE_HEIGHT - clientHeight, place * LINE_HEIGHT);
    this.draw(place);
  }
}
