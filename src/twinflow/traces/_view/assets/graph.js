// An edge that met several fates takes the colour of the first.
const FATES = ["failed", "handoff", "delivered", "held", "dropped", "heard"];
const KINDS = ["failed", "stuck", "unanswered", "cancelled", "waiting", "busy", "ran", "listened", "idle", "unknown"];
const LEAST_READABLE = 0.5, GRAPH_MARGIN = 16, SUBGRAPH_HEADING = 54;

// The graphs of a workflow and its sub-workflows, on one sheet that zooms and pans.
class GraphView {
  constructor(panel, onPick) {
    this.onPick = (...picked) => {
      if (panel.classList.contains("enlarged")) panel.querySelector(".enlarge").click();  // It covers what the pick shows.
      onPick(...picked);
    };
    this.sheet = svg("g", {});
    this.canvas = svg("svg", { class: "graph", tabindex: -1 }, this.sheet);
    this.note = html("p", { class: "note" });
    this.folder = button("", () => this.fold(!this.isOpen));
    panel.querySelector(".bar").append(this.folder, html("span", { class: "buttons" },
      button("−", () => this.zoom(1 / 1.4), { "aria-label": "Zoom the graph out" }),
      button("+", () => this.zoom(1.4), { "aria-label": "Zoom the graph in" }),
      button("Fit", () => this.fit(), { "aria-label": "Fit the graph" })),
      button("⤢", ({ target }) => {
        this.isMoved = false;
        target.setAttribute("aria-pressed", panel.classList.toggle("enlarged"));
      }, { class: "enlarge", "aria-label": "Enlarge the graph", title: "Fill the window", "aria-pressed": false }));
    this.legend = html("ul", { class: "legend", "aria-label": "Edge colours" });
    panel.append(this.canvas, this.note, this.legend);
    this.canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    this.canvas.addEventListener("pointerdown", (event) => this.pan(event));
    this.canvas.addEventListener("keydown", (event) => this.press(event));
    new ResizeObserver(() => this.isMoved || this.frame()).observe(this.canvas);
    this.show([]);
  }

  // The view stays where the reader put it while `subject` is the same.
  show(diagrams, subject) {
    if (subject !== this.subject) this.isMoved = this.isOpen = false;
    Object.assign(this, { diagrams, subject });
    this.draw();
    if (!this.isMoved) this.frame();
  }

  fold(isOpen) {
    this.isOpen = isOpen;
    this.isMoved = false;
    this.draw();
    this.frame();
  }

  draw() {
    const layouts = this.diagrams.map(({ drawing }) => drawing.layouts.at(this.isOpen ? -1 : 0));
    this.width = Math.max(1, ...layouts.map((layout) => layout.size[0]));
    this.height = 0;
    this.nodes = [];
    this.fates = new Set();
    refill(this.sheet, this.diagrams.map((diagram, scope) => {
      const layout = layouts[scope], isInner = diagram.inside.length > 0;
      const left = (this.width - layout.size[0]) / 2, top = this.height + (isInner ? SUBGRAPH_HEADING : 0);
      this.height = top + layout.size[1] + (isInner ? 10 : 0);
      const heading = fitted(`inside ${diagram.inside.join(" / ")}`, layout.size[0] + 12, 14, 11).lines[0];
      return svg("g", { transform: `translate(${left},${top})` },
        isInner && svg("g", { class: "inner" },
          svg("rect", { x: -12, y: -32, width: layout.size[0] + 24, height: layout.size[1] + 42, rx: 10 }),
          svg("text", { x: -4, y: -15 }, heading)),
        this.lines(diagram, layout),
        diagram.drawing.boxes.map((members, box) => this.box(diagram, scope, members, box, layout.boxes[box], [left, top])));
    }));
    this.folder.hidden = !this.diagrams.some(({ drawing }) => drawing.boxes.some((members) => members.length > 1));
    this.folder.textContent = this.isOpen ? "Fold" : "Unfold";
    const undrawn = this.diagrams.reduce((sum, { drawing }) => sum + drawing.undrawn, 0);
    this.note.textContent = [
      !this.nodes.length && "There is no graph in this trace.",
      this.nodes.length && this.diagrams.some((diagram) => !diagram.defined) && "The trace has no definition, so this shows only what was used.",
      undrawn && `${counted(undrawn, "edge")} would hide the rest, and are not drawn.`,
    ].filter(Boolean).join(" ");
    refill(this.legend, [...FATES, "unused"].filter((fate) => this.fates.has(fate)).map((fate) => html("li", { class: fate }, fate)));
    this.mark(...this.marked ?? []);
  }

  lines({ drawing, traffic }, layout) {
    const boxOf = [], tallies = new Map(drawing.lines.map((line) => [`${line}`, {}]));
    drawing.boxes.forEach((members, box) => members.forEach((member) => { boxOf[member] = box; }));
    for (const [source, target, fate, count] of traffic) {
      const tally = tallies.get(`${[boxOf[source], boxOf[target]]}`);
      if (tally) tally[fate] = (tally[fate] ?? 0) + count;
    }
    const nameOf = (box) => drawing.boxes[box].length > 1 ? counted(drawing.boxes[box].length, "executor") : drawing.ids[drawing.boxes[box][0]];
    const taken = [...layout.boxes];
    const drawn = drawing.lines.map((line, i) => {
      const tally = tallies.get(`${line}`), fates = FATES.filter((fate) => tally[fate]), fate = fates[0] ?? "unused";
      const points = layout.lines[i], [[x0, y0], [x, y]] = points.slice(-2);
      const told = fates.map((each) => `${number(tally[each])} ${each}`).join(", ") || "unused";
      const count = tally[fate] > 1 ? `×${number(tally[fate])}` : "";
      const text = fate === "heard" || fate === "unused" ? "" : count || (fate === "delivered" || fate === "handoff" ? "" : fate);
      const at = text && labelPlace(points, text.length * 6 + 6, taken);
      this.fates.add(fate);
      return [
        svg("g", { class: `edge ${fate}` },
          svg("title", {}, `${nameOf(line[0])} → ${nameOf(line[1])}: ${told}`),
          svg("path", { class: "line", d: line[0] === line[1] ? `M${points[0]} C${points.slice(1).join(" ")}` : curved(points), "stroke-width": fate === "heard" ? 1 : 1.4 + Math.log10(tally[fate] ?? 1) * 0.5 }),
          svg("path", { class: "tip", d: "M0,0 l-8,-4 v8 z", transform: `translate(${x},${y}) rotate(${Math.atan2(y - y0, x - x0) * 180 / Math.PI})` })),
        at && svg("text", { class: `edge-label ${fate}`, x: at[0], y: at[1] + 4 }, text),
      ];
    });
    return [drawn.map(([line]) => line), drawn.map(([, label]) => label)];
  }

  box(diagram, scope, members, box, [x, y, width, height], origin) {
    const { ids, cells, grid } = diagram.drawing, [left, top] = [x - width / 2, y - height / 2];
    const single = (member, ...place) => {
      const [kind, label] = diagram.states[member], id = ids[member];
      return this.node({ scope, ids: [id], kind, name: id, label, tag: member + 1 }, place, origin, () => this.onPick(scope, id, diagram));
    };
    if (members.length === 1) return single(members[0], left, top, width, height);
    const tally = KINDS.map((kind) => [kind, members.filter((member) => diagram.states[member][0] === kind).length]).filter(([, n]) => n);
    const label = tally.map(([kind, n]) => `${number(n)} ${kind}`).join(", "), names = members.map((member) => ids[member]);
    const group = { scope, kind: `${tally[0][0]} group`, name: `${counted(members.length, "executor")}${sharedStart(names)}`, label };
    if (!this.isOpen) {
      return [
        svg("rect", { class: `stack ${tally[0][0]}`, x: left + 4, y: top + 4, width: width - 4, height: height - 4, rx: 8 }),
        this.node({ ...group, ids: names }, [left, top, width - 4, height - 4], origin, () => this.fold(true)),
      ];
    }
    const [across, down] = cells[box].map((size) => size + grid.gap), columns = Math.round((width - grid.gap) / across);
    return svg("g", { class: "opened" },
      svg("rect", { x: left, y: top, width, height, rx: 10 }),
      svg("text", { x: left + 12, y: top + 22 }, fitted(`${group.name}: ${label}`, width - 24, 16, 13).lines[0]),
      members.map((member, i) =>
        single(member, left + grid.gap + (i % columns) * across, top + grid.header + Math.floor(i / columns) * down, ...cells[box])));
  }

  node({ scope, ids, kind, name, label, tag }, [x, y, width, height], [left, top], act) {
    const title = fitted(name, width - 14, height - 26, 13, tag), status = fitted(label, width - 12, 14, 11);
    const first = y + (height - 14 - title.lines.length * title.size * 1.2) / 2 + title.size * 0.9, middle = x + width / 2;
    const element = svg("g", {
      class: `node ${kind}`, role: "button", tabindex: this.nodes.length ? -1 : 0, "aria-label": `${name}: ${label}`,
      onclick: () => this.wasPanned || act(),
    },
      svg("title", {}, `${name}: ${label}`),
      svg("rect", { x, y, width, height, rx: 8 }),
      title.lines.map((line, i) => svg("text", { class: "name", x: middle, y: first + i * title.size * 1.2, "font-size": title.size }, line)),
      svg("text", { class: "status", x: middle, y: first + (title.lines.length - 1) * title.size * 1.2 + 15, "font-size": status.size }, status.lines[0]));
    this.nodes.push({ element, scope, ids, act, kind: kind.split(" ")[0], x: left + middle, y: top + y + height / 2 });
    return element;
  }

  mark(scope, id) {
    this.marked = [scope, id];
    for (const node of this.nodes) {
      const isCurrent = node.scope === scope && node.ids.includes(id);
      node.element.classList.toggle("current", isCurrent);
      if (isCurrent && this.view) this.reveal(node);
    }
  }

  reveal({ x, y }) {
    const { clientWidth: width, clientHeight: height } = this.canvas, { scale } = this.view;
    const [across, down] = [this.view.x + x * scale, this.view.y + y * scale];
    if (across < 0 || across > width || down < 0 || down > height) this.place(width / 2 - x * scale, height / 2 - y * scale, scale);
  }

  get fittingScale() {
    const room = (size) => Math.max(1, size - 2 * GRAPH_MARGIN);
    return Math.min(1.15, room(this.canvas.clientWidth) / this.width, room(this.canvas.clientHeight) / (this.height || 1));
  }

  // The whole graph if it can then be read, and otherwise the part where something went wrong, or its start.
  frame() {
    if (this.fittingScale >= LEAST_READABLE || !this.nodes.length) return this.centre(this.fittingScale);
    const { clientWidth: width, clientHeight: height } = this.canvas, scale = 0.75;
    const focus = KINDS.slice(0, 6).map((kind) => this.nodes.find((node) => node.kind === kind)).find(Boolean) ?? this.nodes[0];
    const along = (room, size, at) =>
      size * scale < room ? (room - size * scale) / 2 : clamp(room / 2 - at * scale, room - size * scale - GRAPH_MARGIN, GRAPH_MARGIN);
    this.place(along(width, this.width, focus.x), along(height, this.height, focus.y), scale);
  }

  fit() {
    this.isMoved = true;
    this.centre(this.fittingScale);
  }

  centre(scale) {
    this.place((this.canvas.clientWidth - this.width * scale) / 2, (this.canvas.clientHeight - this.height * scale) / 2, scale);
  }

  place(x, y, scale) {
    this.view = { x, y, scale };
    this.sheet.setAttribute("transform", `translate(${x},${y}) scale(${scale})`);
  }

  zoom(factor, [aboutX, aboutY] = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2]) {
    const { x, y, scale } = this.view, next = clamp(scale * factor, Math.min(0.2, this.fittingScale), 3);
    this.isMoved = true;
    this.place(aboutX - (aboutX - x) * next / scale, aboutY - (aboutY - y) * next / scale, next);
  }

  wheel(event) {
    // In a narrow window the page itself scrolls, and the wheel must still do that.
    if (!event.ctrlKey && document.documentElement.scrollHeight > innerHeight) return;
    event.preventDefault();
    const { left, top } = this.canvas.getBoundingClientRect();
    this.zoom(Math.exp(-clamp(event.deltaY * (event.ctrlKey ? 4 : 1), -100, 100) / 400), [event.clientX - left, event.clientY - top]);
  }

  pan(event) {
    const { x, y, scale } = this.view;
    this.wasPanned = false;
    drag(event, (dx, dy) => {
      this.isMoved = this.wasPanned = true;
      this.place(x + dx, y + dy, scale);
    });
  }

  press(event) {
    const at = this.nodes.findIndex((node) => node.element === event.target);
    const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    const act = { "+": () => this.zoom(1.4), "=": () => this.zoom(1.4), "-": () => this.zoom(1 / 1.4), 0: () => this.fit() }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (step && this.nodes[at + step]) {
      this.nodes[at + step].element.focus({ preventScroll: true });
      this.reveal(this.nodes[at + step]);
    } else if (event.key === "Enter" || event.key === " ") this.nodes[at]?.act();
    else if (act) act();
    else return;
    event.preventDefault();
  }
}

// Upright at each point.
const curved = (points) => `M${points[0]} ` + points.slice(1).map(([x, y], i) => {
  const [fromX, fromY] = points[i], middle = (fromY + y) / 2;
  return `C${fromX},${middle} ${x},${middle} ${x},${y}`;
}).join(" ");

// The middle of a stretch of the line, as late as there is one with room. `taken` holds centres and sizes.
function labelPlace(points, width, taken) {
  const stretches = points.slice(1).map(([x, y], i) => ({ x, y, dx: points[i][0] - x, dy: points[i][1] - y })).reverse();
  const long = stretches.filter(({ dx, dy }) => Math.abs(dx) > width + 10 || Math.abs(dy) > 20);
  const places = [...long, ...stretches].flatMap(({ x, y, dx, dy }) => [0.5, 0.8, 0.2].map((t) => [x + dx * t * t * (3 - 2 * t), y + dy * (1.5 * t * (1 - t) + t ** 3)]));
  const place = places.find(([x, y]) => taken.every((box) => Math.abs(box[0] - x) * 2 >= box[2] + width || Math.abs(box[1] - y) * 2 >= box[3] + 12));
  if (place) taken.push([...place, width, 12]);
  return place;
}

function sharedStart(names) {
  const letters = [...names[0]], end = letters.findIndex((_, i) => !names.every((name) => name.startsWith(letters.slice(0, i + 1).join(""))));
  return end > 2 && end < 20 ? `: ${letters.slice(0, end).join("")}…` : "";
}

const ruler = document.createElement("canvas").getContext("2d");
const graphemes = new Intl.Segmenter();

// Wraps a text, and shrinks it, until it measures no more than its box. If even that fails it loses its middle, and
// `tag` keeps it apart from names that differ only there.
function fitted(raw, width, height, largest, tag) {
  const text = oneLine(raw);
  ruler.font = `600 100px ${fitted.family ??= getComputedStyle(document.body).fontFamily}`;
  const fits = (line, size) => ruler.measureText(line).width * size / 100 <= width;
  if (fits(text, largest)) return { size: largest, lines: [text] };
  const lettersOf = (part) => Array.from(graphemes.segment(part), ({ segment }) => segment);
  const wrapped = (whole, size) => {
    const lines = [""];
    for (const word of whole.split(/(?<=[\s_./-])|(?<=\p{Ll})(?=\p{Lu})/u)) {
      for (const piece of fits(word, size) ? [word] : lettersOf(word)) {
        if (fits(lines.at(-1) + piece, size)) lines[lines.length - 1] += piece;
        else lines.push(piece);
      }
    }
    return lines.length * size * 1.2 <= height + 1 && { size, lines };
  };
  for (let size = largest, found; size >= 9 && text.length < 600; size--) if ((found = wrapped(text, size))) return found;
  const [head, tail] = [lettersOf(text.slice(0, 300)), lettersOf(text.slice(-300))];
  for (let kept = Math.min(120, head.length >> 1), found; kept > 0; kept = Math.floor(kept * 0.85)) {
    if ((found = wrapped(`${head.slice(0, kept).join("")}…${tail.slice(-kept).join("")}${tag ? ` #${tag}` : ""}`, 9))) return found;
  }
  return { size: 9, lines: ["…"] };
}
