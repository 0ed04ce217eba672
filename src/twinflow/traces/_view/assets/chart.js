const PLOT = { left: 62, right: 16, top: 12, bottom: 24 };

// Each session as a dot: when it began, against how long it took. A click opens one, and a drag chooses a period.
class Chart {
  constructor(onOpen, onPeriod) {
    this.canvas = byId("chart");
    this.tip = byId("chart-tip");
    this.dots = [];
    this.canvas.addEventListener("pointermove", (event) => this.hover(this.nearest(event)));
    this.canvas.addEventListener("pointerleave", () => this.hover());
    this.canvas.addEventListener("pointerdown", (event) => {
      const from = event.clientX - this.canvas.getBoundingClientRect().left, band = svg("rect", { class: "band", height: "100%" });
      let to;
      drag(event, (dx) => {
        to = from + dx;
        this.canvas.append(fill(band, { x: Math.min(from, to), width: Math.abs(dx) }, []));
      }, (moved) => {
        band.remove();
        if (moved) onPeriod(Math.floor(this.timeAt(Math.min(from, to))), Math.ceil(this.timeAt(Math.max(from, to))));
        else if (this.nearest(event)) onOpen(this.nearest(event).session);
      });
    });
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  // `all` set the axes, and those that are not `chosen` are drawn faintly.
  show(all, chosen) {
    Object.assign(this, { all, chosen });
    this.draw();
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    this.dots = [];
    if (!this.all?.length || !width) return refill(this.canvas);
    const extent = (value) => this.all.reduce(([low, high], each) => [Math.min(low, value(each)), Math.max(high, value(each))], [Infinity, -Infinity]);
    const magnitude = (session) => Math.log10(Math.max(session.duration_ms, 0.01));
    const [first, last] = extent((session) => session.started_ms), [low, high] = extent(magnitude);
    const margin = (last - first) * 0.02 || 500, [from, to] = [first - margin, last + margin], [bottom, top] = [low - 0.15, high + 0.15];
    const across = width - PLOT.left - PLOT.right, down = height - PLOT.top - PLOT.bottom;
    const x = (time) => PLOT.left + (time - from) / (to - from) * across, y = (power) => PLOT.top + (top - power) / (top - bottom) * down;
    this.timeAt = (at) => from + (at - PLOT.left) / across * (to - from);

    const chosen = new Set(this.chosen), layers = new Map(["faint", ...OUTCOMES.toReversed()].map((name) => [name, new Set()]));
    for (const session of this.all) {
      const dot = { session, x: Math.round(x(session.started_ms)), y: Math.round(y(magnitude(session))) };
      layers.get(chosen.has(session) ? session.outcome : "faint").add(`M${dot.x},${dot.y}h0`);
      if (chosen.has(session)) this.dots.push(dot);
    }
    const times = ticks(from, to, across / (to - from > 8.64e7 || to - from < 1e4 ? 90 : 65));
    const label = (time) => to - from > 8.64e7 ? dateAndTime(time).slice(5, 16) : clock(time).slice(0, times.step < 1e3 ? 12 : times.step < 6e4 ? 8 : 5);
    this.ring = svg("circle", { class: "ring", r: 0 });
    refill(this.canvas,
      levels(bottom, top, down).map((ms) => [
        svg("path", { class: "grid", d: `M${PLOT.left},${Math.round(y(Math.log10(ms))) + 0.5} h${across}` }),
        svg("text", { x: PLOT.left - 8, y: y(Math.log10(ms)) + 4, "text-anchor": "end" }, duration(ms))]),
      times.values.filter((time) => x(time) < width - 34).map((time) => svg("text", { x: x(time), y: height - 7, "text-anchor": "middle" }, label(time))),
      [...layers].map(([name, dots]) => dots.size > 0 && svg("path", { class: `dots ${name}`, d: [...dots].join("") })),
      this.ring);
  }

  nearest(event) {
    const { left, top } = this.canvas.getBoundingClientRect();
    let best, least = 14;
    for (const dot of this.dots) {
      // A failure that lies among healthy sessions is the one that was meant.
      const distance = Math.hypot(dot.x + left - event.clientX, dot.y + top - event.clientY) - 4 * (dot.session.outcome === "failed");
      if (distance < least) [best, least] = [dot, distance];
    }
    return best;
  }

  hover(dot) {
    if (this.ring) fill(this.ring, dot ? { cx: dot.x, cy: dot.y, r: 7 } : { r: 0 }, []);
    this.canvas.style.cursor = dot ? "pointer" : "";
    this.tip.textContent = dot ? `${oneLine(dot.session.workflow)}: ${dot.session.outcome} in ${took(dot.session)}, at ${clock(dot.session.started_ms)}`
      : "Click a dot to open it. Drag to choose a period.";
  }
}

// Round durations for a logarithmic axis, as many as have room.
function levels(bottom, top, height) {
  const rounds = [0.01, 0.1, 1, 10, 100, 1e3, 1e4].flatMap((power) => (top - bottom > 2.5 ? [1] : top - bottom > 0.9 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7]).map((n) => n * power));
  let previous = -Infinity;
  return [...rounds, 3e5, 3.6e6, 2.16e7, 8.64e7].filter((ms) => {
    const power = Math.log10(ms), hasRoom = power >= bottom && power <= top && (power - previous) / (top - bottom) * height > 18;
    if (hasRoom) previous = power;
    return hasRoom;
  });
}
