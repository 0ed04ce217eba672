const NODE = { width: 124, height: 40, across: 140, down: 78, letters: 16 };
const NODE_WORDS = { idle: "did not run", stuck: "join is stuck", waiting: "awaits an answer", unknown: "not traced" };

class GraphView {
  constructor(diagrams, onChoose) {
    this.onChoose = onChoose;
    this.nodeOfRow = new Map();
    const panel = byId("graph");
    panel.replaceChildren();
    for (const diagram of diagrams) {
      if (diagram.inside) panel.append(html("h3", {}, `Inside ${diagram.inside}`));
      if (diagram.nodes.length) panel.append(this.draw(diagram, panel, diagrams.length));
      if (!diagram.defined) panel.append(html("p", { class: "muted" }, "No workflow.definition: only what left a span."));
    }
    if (!diagrams.length) panel.append(html("p", { class: "muted" }, "These spans belong to no run."));
    panel.scrollLeft = (panel.scrollWidth - panel.clientWidth) / 2;
  }

  draw(diagram, panel, count) {
    const point = ([across, layer]) => [across * NODE.across, layer * NODE.down];
    const places = new Map(diagram.nodes.map((node) => [node.id, point(node.at)]));
    const points = [...places.values(), ...diagram.edges.flatMap((edge) => (edge.bends ?? []).map(point))];
    const extreme = (pick, axis) => points.reduce((most, p) => pick(most, p[axis]), points[0][axis]);
    const margin = NODE.width / 2 + (diagram.edges.some((edge) => !edge.bends) ? 70 : 12);
    const left = extreme(Math.min, 0) - margin, width = extreme(Math.max, 0) + margin - left;
    const height = extreme(Math.max, 1) + NODE.height + 16;
    // Shrink to fit, but only as far as the text stays readable. Past that the panel scrolls.
    const fit = Math.min(1, (panel.clientWidth - 14) / width, (panel.clientHeight - 14) / count / height);
    const scale = Math.max(0.72, fit);
    const nodes = diagram.nodes.map((node) => this.node(node, places.get(node.id)));
    nodes[0].tabIndex = 0;
    return svg("svg", {
      viewBox: `${left} ${-NODE.height / 2 - 8} ${width} ${height}`, width: width * scale, height: height * scale,
      role: "group", "aria-label": "Executors. Arrow keys move, and Enter selects the next span of one.",
      onkeydown: (event) => this.move(event, nodes),
    }, diagram.edges.map((edge) => this.edge(edge, edge.ends.map((end) => places.get(end)), edge.bends?.map(point))), nodes);
  }

  node(node, [x, y]) {
    const times = node.rows.length > 1 ? ` ${node.rows.length.toLocaleString("en")} times` : "";
    const words = NODE_WORDS[node.state] ?? (node.state === "ran" ? `ran${times}` : node.state);
    const letters = [...node.id];
    const short = letters.length > NODE.letters ? `${letters.slice(0, NODE.letters - 1).join("")}…` : node.id;
    const choose = () => this.onChoose(node);
    const element = svg("g", {
      class: `node ${node.state}`, transform: `translate(${x},${y})`, role: "button", tabindex: -1,
      "aria-label": `${node.id}: ${words}`, onclick: choose,
      onkeydown: (event) => [" ", "Enter"].includes(event.key) && (event.preventDefault(), choose()),
    },
      svg("title", {}, node.id),
      svg("rect", { x: -NODE.width / 2, y: -NODE.height / 2, width: NODE.width, height: NODE.height, rx: 8 }),
      svg("text", { y: -3 }, short),
      svg("text", { y: 12 }, words));
    for (const row of node.rows) this.nodeOfRow.set(row, element);
    return element;
  }

  edge(edge, [[x1, y1], [x2, y2]], bends) {
    const classes = `edge ${edge.state}`;
    let drawn, middle;
    if (bends) {
      const entry = x2 + Math.max(-40, Math.min(40, ((bends.at(-1)?.[0] ?? x1) - x2) / 5));
      const half = NODE.height / 2;
      const stops = [[x1, y1 + half], ...bends.flatMap(([x, y]) => [[x, y - half], [x, y + half]]), [entry, y2 - half - 6]];
      const curves = stops.slice(1).map(([x, y], i) => `C${stops[i][0]},${(stops[i][1] + y) / 2} ${x},${(stops[i][1] + y) / 2} ${x},${y}`);
      drawn = arrow(classes, `M${stops[0]} ${curves.join(" ")}`, entry, y2 - half, 0, 8);
      middle = bends[0] ?? [(x1 + entry) / 2, (y1 + y2) / 2 - 2];
    } else {  // It closes a loop, so it goes round the side.
      const [from, to] = [x1, x2].map((x) => x + NODE.width / 2), out = Math.max(from, to) + 56;
      drawn = arrow(classes, `M${from},${y1 + 9} C${out},${y1 + 20} ${out},${y2 - 12} ${to + 6},${y2 - 9}`, to, y2 - 9, 90, 8);
      middle = [out - 14, (y1 + y2) / 2];
    }
    const tally = Object.entries(edge.tally).map(([state, count]) => `${count} ${state}`);
    const isPlain = !tally.length || tally.join() === "1 delivered";
    const label = tally.join(", ").replace(/^1 (\w+)$/, "$1").replace(/^(\d+) delivered/, "×$1");
    drawn.append(svg("title", {}, `${edge.ends.join(" → ")}${edge.conditional ? ", conditional" : ""}: ${tally.join(", ") || "unused"}`));
    if (!isPlain) drawn.append(svg("text", { x: middle[0], y: middle[1] + 4 }, label));
    return drawn;
  }

  move(event, nodes) {
    const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
    const next = step && nodes[nodes.indexOf(event.target) + step];
    if (!next) return;
    event.preventDefault();
    event.target.tabIndex = -1;
    next.tabIndex = 0;
    next.focus();
  }

  mark(row) {
    this.current?.classList.remove("current");
    this.current = this.nodeOfRow.get(row);
    this.current?.classList.add("current");
    const panel = byId("graph"), box = this.current?.getBoundingClientRect(), frame = panel.getBoundingClientRect();
    if (box && (box.top < frame.top || box.bottom > frame.bottom || box.left < frame.left || box.right > frame.right)) {
      panel.scrollBy(box.x - frame.x - (frame.width - box.width) / 2, box.y - frame.y - (frame.height - box.height) / 2);
    }
  }
}
