const ROW_HEIGHT = 24, LANE_MARGIN = 12, ROOM_FOR_DURATION = 56, MOST_LINKS = 150;

// Only the rows in view exist as elements, so the number of spans does not matter.
class Timeline {
  constructor(onSelect) {
    this.onSelect = onSelect;
    this.list = byId("timeline");
    this.labelShare = 0.44;
    this.list.addEventListener("scroll", () => this.draw());
    this.list.addEventListener("keydown", (event) => this.press(event));
    this.list.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    byId("axis").addEventListener("pointerdown", (event) => this.brush(event));
    byId("time-in").addEventListener("click", () => this.zoom(0.5));
    byId("time-out").addEventListener("click", () => this.zoom(2));
    byId("time-fit").addEventListener("click", () => this.zoomTo());
    byId("fold-all").addEventListener("click", () => this.foldAll());
    for (const id of ["plumbing", "only-matches"]) byId(id).addEventListener("change", () => this.arrange());
    this.divider = handle(true, "Resize the names", () => {
      const was = this.labelShare;
      return (by) => { this.labelShare = clamp(was + by / this.list.clientWidth, 0.15, 0.85); this.draw(); };
    });
    new ResizeObserver(() => this.draw()).observe(this.list);
  }

  // A record that has only grown keeps its folds, zoom and place.
  show(record) {
    if (record.key !== this.record?.key) {
      this.folded = new Set();
      this.range = undefined;
      this.list.scrollTop = 0;
      byId("plumbing").checked = record.rows.length <= 30 && !record.replies.length;
    }
    Object.assign(this, { record, rows: record.rows, scale: new TimeScale(record.rows), matches: undefined, selected: undefined });
    this.arrange();
  }

  highlight(matches) {
    this.matches = matches && new Set(matches);
    byId("only-matches").parentElement.hidden = !matches;
    this.arrange();
  }

  isWanted(row) {
    if (this.matches?.has(row)) return true;
    if (this.matches && byId("only-matches").checked) return false;
    const isPlumbing = row.operation === "send" || row.operation === "route" || row.state === "listened";
    return this.showsPlumbing || !isPlumbing || row.state === "dropped" || row.state === "failed";
  }

  arrange() {
    this.showsPlumbing = byId("plumbing").checked;
    this.shown = [];
    this.places = new Int32Array(this.rows.length).fill(-1);
    for (let n = 0; n < this.rows.length; n++) {
      const row = this.rows[n];
      if (row === this.selected || this.isWanted(row)) this.places[n] = this.shown.push(row) - 1;
      if (this.folded.has(row.id)) n = row.last;
    }
    const total = counted(this.rows.length, "span");
    byId("count").textContent = this.matches ? `${number(this.matches.size)} of ${total} match`
      : this.shown.length < this.rows.length ? `${number(this.shown.length)} of ${total}` : total;
    byId("fold-all").textContent = this.folded.size ? "Unfold" : "Fold";
    byId("rows").style.height = px(this.shown.length * ROW_HEIGHT);
    this.draw();
  }

  fold(row) {
    if (!this.folded.delete(row.id) && row.last > row.number) this.folded.add(row.id);
    this.arrange();
  }

  foldAll() {
    const holders = this.folded.size ? [] : this.rows.filter((row) => row.operation === "handle" && row.last > row.number);
    this.folded = new Set(holders.map((row) => row.id));
    this.arrange();
  }

  select(row, isInPlace = false) {
    this.selected = row;
    if (row && !isInPlace) {
      if (this.places[row.number] < 0) {
        for (let above = row.parent; above; above = above.parent) this.folded.delete(above.id);
        this.arrange();
      }
      const top = this.places[row.number] * ROW_HEIGHT, { scrollTop, clientHeight } = this.list;
      if (top < scrollTop - clientHeight || top > scrollTop + 2 * clientHeight) this.list.scrollTop = top - clientHeight / 2;
      else this.list.scrollTop = clamp(scrollTop, top + ROW_HEIGHT - clientHeight, top);
    }
    this.draw();
  }

  // The row itself, or the nearest one above it that is shown.
  standIn(row) {
    while (row && this.places[row.number] < 0) row = row.parent;
    return row;
  }

  press(event) {
    const current = this.selected, place = current ? this.places[current.number] : -1, last = this.shown.length - 1;
    const page = Math.floor(this.list.clientHeight / ROW_HEIGHT) - 1;
    const goTo = (row) => row && this.onSelect(row, true), move = (to) => () => goTo(this.shown[clamp(to, 0, last)]);
    const act = {
      ArrowDown: move(place + 1), ArrowUp: move(place - 1), PageDown: move(place + page), PageUp: move(place - page),
      Home: move(0), End: move(last),
      ArrowLeft: () => goTo(this.standIn(this.rows[current?.causes.at(-1)] ?? current?.parent)),
      ArrowRight: () => current && goTo(this.effectOf(current)),
      " ": () => current && this.fold(current),
      Enter: () => current && this.zoomToRow(current),
      "+": () => this.zoom(0.5), "=": () => this.zoom(0.5), "-": () => this.zoom(2), 0: () => this.zoomTo(),
    }[event.key];
    if (!act || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    act();
  }

  effectOf(row) {
    const sends = this.rows.slice(row.number + 1, row.last + 1).filter((child) => child.parent === row && child.operation === "send");
    if (this.showsPlumbing && sends.length) return sends[0];
    const effects = [row, ...sends].flatMap((cause) => cause.effects ?? []).filter((effect) => this.places[effect.number] >= 0);
    return effects.find((effect) => effect.operation === "handle") ?? effects[0];
  }

  get window() { return this.range ?? [0, this.scale.length]; }

  get lane() {
    const left = this.list.clientWidth * this.labelShare + LANE_MARGIN;
    return { left, width: Math.max(1, this.list.clientWidth - left - ROOM_FOR_DURATION) };
  }

  zoomTo(from = 0, to = this.scale.length) {
    const length = clamp(to - from, 0.001, this.scale.length), start = clamp(from, 0, this.scale.length - length);
    this.range = length < this.scale.length ? [start, start + length] : undefined;
    this.draw();
  }

  zoomToRow(row) {
    const [from, to] = [row.start, row.end].map((time) => this.scale.place(time)), margin = (to - from) * 0.1;
    this.zoomTo(from - margin, to + margin);
  }

  zoom(factor, about) {
    const [from, to] = this.window;
    about ??= this.selected ? clamp(this.scale.place(this.selected.start), from, to) : (from + to) / 2;
    this.zoomTo(about - (about - from) * factor, about + (to - about) * factor);
  }

  timeAt(clientX) {
    const [from, to] = this.window, { left, width } = this.lane;
    return from + clamp((clientX - this.list.getBoundingClientRect().left - left) / width, 0, 1) * (to - from);
  }

  wheel(event) {
    const sideways = event.deltaX || (event.shiftKey ? event.deltaY : 0), [from, to] = this.window;
    if (event.ctrlKey || event.metaKey) this.zoom(Math.exp(clamp(event.deltaY, -50, 50) / 120), this.timeAt(event.clientX));
    else if (this.range && (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY))) {
      const by = sideways / this.lane.width * (to - from);
      this.zoomTo(from + by, to + by);
    } else return;
    event.preventDefault();
  }

  brush(event) {
    const band = html("div", { class: "band" }), origin = event.clientX - this.list.getBoundingClientRect().left;
    let reach = 0;
    drag(event, (dx) => {
      reach = dx;
      byId("axis").append(fill(band, { style: { left: px(origin + Math.min(0, dx)), width: px(Math.abs(dx)) } }, []));
    }, (moved) => moved && this.zoomTo(...[event.clientX, event.clientX + reach].map((x) => this.timeAt(x)).sort((a, b) => a - b)));
  }

  draw() {
    if (!this.shown || !this.list.clientWidth) return;
    const { scrollTop, clientHeight } = this.list, { left, width } = this.lane, [from, to] = this.window;
    const first = Math.floor(scrollTop / ROW_HEIGHT), inView = this.shown.slice(first, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT));
    const along = (place) => left + clamp((place - from) / (to - from || 1), 0, 1) * width, x = (time) => along(this.scale.place(time));
    const marks = ticks(from, to, width / 80);
    const pauses = this.scale.pauses.filter((pause) => pause.place + pause.room > from && pause.place < to);
    const links = this.links(inView), related = new Set(links.filter((link) => link.isCurrent).flatMap((link) => [link.from, link.to]));
    refill(byId("rows"),
      svg("svg", { height: clientHeight, style: { top: px(scrollTop) }, "aria-hidden": true },
        marks.values.map((place) => svg("path", { class: "grid", d: `M${Math.round(along(place)) + 0.5},0 v${clientHeight}` })),
        pauses.map(({ place, room }) => svg("rect", { class: "pause", x: along(place), width: along(place + room) - along(place), height: clientHeight })),
        links.map((link) => this.link(link, x, scrollTop, clientHeight))),
      inView.map((row) => this.row(row, x, related.has(row))));
    if (inView.includes(this.selected)) this.list.setAttribute("aria-activedescendant", `row-${this.selected.number}`);
    else this.list.removeAttribute("aria-activedescendant");
    this.axis(marks, pauses, along);
  }

  axis({ values, step }, pauses, along) {
    const { left, width } = this.lane, isClear = (x) => pauses.every((pause) => x < along(pause.place) - 76 || x > along(pause.place + pause.room));
    const labels = values.filter((place) => along(place) < left + width - 22 && isClear(along(place))).map((place) => {
      const time = this.scale.time(place), digits = clamp(Math.ceil(Math.log10((time || 1) / step)) + 1, 2, this.scale.pauses.length ? 4 : 9);
      return html("span", { class: "tick", style: { left: px(along(place)) } }, html("b", {}, duration(time, digits)), clock(this.record.began + time));
    });
    this.divider.style.left = px(left - LANE_MARGIN - 4);
    if (!this.divider.isConnected) byId("axis").after(this.divider);
    refill(byId("axis"), html("span", { class: "corner" }, `${stamp(this.record.began).slice(0, 10)} UTC`), labels,
      pauses.map(({ place, room, start, end }) => html("span", {
        class: "tick gap", title: `A pause of ${duration(end - start)}, drawn shorter`,
        style: { left: px(along(place)), width: px(along(place + room) - along(place)) },
      }, html("b", {}, duration(end - start, 2)), "pause")));
  }

  row(row, x, isRelated) {
    const place = this.places[row.number], [from, to] = [x(row.start), x(row.end)], { left } = this.lane;
    const isFolded = this.folded.has(row.id), took = duration(row.end - row.start);
    const canFold = isFolded || this.shown[place + 1]?.number <= row.last;
    const isOutside = this.range && (this.scale.place(row.end) < this.range[0] || this.scale.place(row.start) > this.range[1]);
    // The kind of span is the same on many rows, so what follows it gets the room and the weight.
    const [kind, ...rest] = row.name.split(" "), subject = row.operation === "route" ? row.gist : rest.join(" ") || row.gist;
    return html("div", {
      id: `row-${row.number}`, role: "treeitem", title: `${row.label}: ${took}${row.remark ? `, ${row.remark}` : ""}`,
      class: `row ${row.operation} ${row.state ?? ""} ${isRelated ? "related" : ""} ${this.matches?.has(row) ? "match" : ""}`,
      "aria-selected": row === this.selected, "aria-level": row.depth + 1, "aria-expanded": canFold ? !isFolded : undefined,
      style: { top: px(place * ROW_HEIGHT) },
      onclick: (event) => event.detail > 1 ? this.zoomToRow(row) : this.onSelect(row),
    },
      html("div", { class: "label", style: { width: px(left - LANE_MARGIN), paddingLeft: px(4 + Math.min(row.depth, 10) * 12) } },
        html("span", { class: "twisty", onclick: (event) => { event.stopPropagation(); this.fold(row); } }, canFold && (isFolded ? "▸" : "▾")),
        html("span", { class: subject ? "kind" : "subject" }, `${kind} `),
        subject && clipped(subject, "subject"),
        row.isCritical && html("span", { class: "critical", role: "img", "aria-label": "on the critical path" }, "◆"),
        row.state && badge(row.state)),
      !isOutside && html("div", { class: "span", style: { left: px(from), width: px(to - from) } }),
      html("span", { class: "took", style: { left: px(to + 7) } }, took));
  }

  // Those that end in view, and the selected span's. A hidden send is stood in for by the executor above it.
  links(inView) {
    const current = this.selected, found = new Map();
    const own = current ? [current, ...this.rows.slice(current.number + 1, Math.min(current.last, current.number + MOST_LINKS) + 1)] : [];
    const effects = own.filter((row) => this.standIn(row) === current).flatMap((row) => row.effects?.slice(0, 20) ?? []);
    for (const to of new Set([...inView, ...effects, ...own.slice(0, 1)])) {
      for (const cause of this.places[to.number] < 0 ? [] : to.causes.slice(-20)) {
        const from = this.standIn(this.rows[cause]), isCurrent = from === current || to === current;
        if (from && from !== to && (isCurrent || (to.operation === "handle" && found.size < MOST_LINKS))) {
          found.set(`${from.number} ${to.number}`, { from, to, at: this.rows[cause], isCurrent });
        }
      }
    }
    return [...found.values()];
  }

  link({ from, to, at, isCurrent }, x, scrollTop, height) {
    const y = (row) => clamp((this.places[row.number] + 0.5) * ROW_HEIGHT - scrollTop, -ROW_HEIGHT, height + ROW_HEIGHT);
    const [x1, y1, x2, y2] = [x(at.end), y(from), x(to.start), y(to)], down = Math.sign(y2 - y1);
    // Where there is no room to turn, it swings out to the left and comes back.
    const path = x2 - x1 > 14 ? `V${y2 - 8 * down} Q${x1},${y2} ${x1 + 8},${y2}` : `Q${x1},${y1 + 12 * down} ${x2 - 9},${y1 + 12 * down} V${y2 - 4 * down} Q${x2 - 9},${y2} ${x2 - 5},${y2}`;
    return svg("g", { class: `cause ${to.rare.inferred ? "inferred" : ""} ${isCurrent ? "current" : ""}` },
      svg("path", { class: "line", d: `M${x1},${y1 + 6 * down} ${path} H${x2 - 4}` }),
      svg("path", { class: "tip", d: `M${x2},${y2} l-5,-3 v6 z` }));
  }
}

// Time along the lane. A wait for a person can outlast the work a million times, so such pauses are drawn short.
class TimeScale {
  constructor(rows) {
    const runs = rows.filter((row) => row.operation === "run").sort((a, b) => a.start - b.start), gaps = [];
    let end = runs[0]?.start, busy = 0;
    for (const run of runs) {
      if (run.start > end) gaps.push({ start: end, end: run.start });
      busy += Math.max(0, run.end - Math.max(end, run.start));
      end = Math.max(end, run.end);
    }
    this.pauses = busy ? gaps.filter((gap) => gap.end - gap.start > 2 * busy) : [];
    let saved = 0;
    for (const pause of this.pauses) {
      Object.assign(pause, { place: pause.start - saved, room: busy * Math.min(0.12, 0.5 / this.pauses.length) });
      saved += pause.end - pause.start - pause.room;
    }
    this.length = this.place(rows.reduce((latest, row) => Math.max(latest, row.end), 0));
  }

  place(time) {
    const pause = this.pauses.findLast(({ start }) => start < time);
    if (!pause) return time;
    return pause.place + (time > pause.end ? pause.room + time - pause.end : pause.room * (time - pause.start) / (pause.end - pause.start));
  }

  time(place) {
    const pause = this.pauses.findLast((each) => each.place < place), past = pause && place - pause.place;
    if (!pause) return place;
    return past > pause.room ? pause.end + past - pause.room : pause.start + past / pause.room * (pause.end - pause.start);
  }
}
