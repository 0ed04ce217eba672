// One session: its graph and story, its timeline or conversation, and the selected span.
class SessionView {
  constructor(address) {
    this.address = address;
    this.timeline = new Timeline((row, isPassing) => this.goTo(row, isPassing));
    this.graph = new GraphView(byId("graph-panel"), (scope, id) => this.pick(scope, id));
    for (const tab of document.querySelectorAll("[role=tab]")) tab.addEventListener("click", () => address.go({ tab: tab.dataset.tab }, { replace: true }));
  }

  show(record, session) {
    const { address, timeline } = this, wanted = address.get("q")?.trim(), isNew = record !== this.record, isGrown = isNew && record.key === this.record?.key;
    // The timeline comes first where there is little talk, and where it has matches to show.
    const tab = address.get("tab") ?? (record.replies.length > 1 && !wanted ? "conversation" : "timeline");
    const hasAgents = record.replies.length > 0, isTalk = hasAgents && tab === "conversation";
    byId("conversation-tab").hidden = !hasAgents;
    byId("conversation").hidden = !isTalk;
    byId("timeline-body").hidden = byId("timeline-tools").hidden = isTalk;
    byId("context").hidden = !session;
    for (const each of document.querySelectorAll("[role=tab]")) each.setAttribute("aria-selected", (each.dataset.tab === "conversation") === isTalk);
    if (isNew) {
      this.record = record;
      this.rowsOf = Map.groupBy(record.rows.filter((row) => row.operation === "handle"), (row) => `${row.scope} ${row.executor}`);
      timeline.show(record);
      this.graph.show(record.diagrams, record.key);
      this.story(session);
      showConversation(record, (row) => this.goTo(row));
    }
    if (isNew || wanted !== this.wanted) {
      this.wanted = wanted;
      this.matches = wanted ? record.matching(wanted) : undefined;
      timeline.highlight(this.matches);
    }
    const idle = address.get("executor");
    if (idle !== null) return this.showIdle(Number(address.get("inside")), idle);
    const asked = address.get("span") || undefined;
    const row = (asked && record.rows.find(({ id }) => id === asked)) ?? this.matches?.[0] ?? this.firstToShow();
    const isSame = row.id === this.shownId && (isGrown || !isNew);
    timeline.select(row, isSame && isGrown);
    let owner = row;
    while (owner && owner.operation !== "handle") owner = owner.parent;
    this.graph.mark(owner?.scope, owner?.executor);
    for (const element of byId("conversation").querySelectorAll("[data-row]")) {
      const isCurrent = Number(element.dataset.row) === row.number;
      element.classList.toggle("current", isCurrent);
      if (isCurrent && !isSame && asked) element.scrollIntoView({ block: "nearest" });
    }
    if (!isSame) showSpan(record, row, (target) => this.follow(target));
    this.shownId = row.id;
  }

  // Where a failure began, or the first reply, or who was cancelled or waits, or else the first executor.
  firstToShow() {
    const { rows, replies, diagrams } = this.record, failed = rows.filter((row) => row.state === "failed");
    const culprits = failed.filter((row) => row.operation === "handle" || row.operation === "route");
    const stopped = diagrams.flatMap(({ drawing, states }, scope) => states.flatMap(([kind], i) =>
      ["cancelled", "unanswered", "waiting"].includes(kind) ? this.rowsOf.get(`${scope} ${drawing.ids[i]}`)?.at(-1) ?? [] : []));
    return culprits.sort((a, b) => a.end - b.end)[0] ?? failed.at(-1) ?? rows[replies[0]?.row] ?? stopped.at(-1)
      ?? rows.find((row) => row.operation === "handle") ?? rows[0];
  }

  goTo(row, isPassing = false) {
    this.address.go({ span: row.id, executor: null, inside: null }, { replace: isPassing });
  }

  follow(target) {
    if (target instanceof Row) this.goTo(target);
    else this.address.go({ session: null, span: target });
    byId("timeline").focus({ preventScroll: true });  // The button that had the focus is gone.
  }

  nextMatch(step) {
    const all = this.matches ?? [], at = this.timeline.selected?.number ?? -1;
    const row = step > 0 ? all.find(({ number }) => number > at) ?? all[0] : all.findLast(({ number }) => number < at) ?? all.at(-1);
    if (row) this.goTo(row, true);
  }

  // An executor's next span, or why it has none.
  pick(scope, id) {
    const all = this.rowsOf.get(`${scope} ${id}`), at = this.timeline.selected;
    if (!all) return this.address.go({ span: null, executor: id, inside: scope || null });
    const work = all.filter((row) => row.state !== "listened"), rows = work.length ? work : all;
    this.goTo(rows.includes(at) ? rows[(rows.indexOf(at) + 1) % rows.length] : rows.find((row) => row.state === "failed") ?? rows[0]);
  }

  showIdle(scope, id) {
    const { drawing, states } = this.record.diagrams[scope] ?? {};
    const reasons = this.record.story.filter((sentence) => sentence.scope === scope && sentence.executor === id);
    this.shownId = undefined;
    this.timeline.select(undefined);
    this.graph.mark(scope, id);
    showIdleExecutor(id, states?.[drawing.ids.indexOf(id)]?.[1], reasons.map((sentence) => this.linked(sentence)));
  }

  story(session) {
    const { story, replies, rows } = this.record, spoken = story.filter((sentence) => sentence.topic === "reply");
    spoken.forEach((sentence, i) => { sentence.speaker = [replies[i].speaker, rows[replies[i].row]]; });
    this.names = this.record.diagrams.map(({ drawing }) => new Set(drawing.ids));
    this.speakers = new Map(replies.toReversed().map((reply) => [reply.speaker, rows[reply.row]]));
    refill(byId("story"), inBatches(story, (sentence) =>
      html("li", { class: sentence === story[0] ? `lead ${session?.outcome}` : sentence.topic }, this.linked(sentence))));
  }

  // A sentence quotes its names. One may hold a quote itself, so every closing quote is tried.
  linked({ text, scope, speaker }) {
    const pieces = [];
    let done = 0;
    for (const { index: start } of text.matchAll(/(?<![\p{L}\d])(?<!Workflow )'/gu)) {
      for (let end = text.indexOf("'", start + 1), tries = 0; start >= done && end > 0 && tries < 4; end = text.indexOf("'", end + 1), tries++) {
        const name = text.slice(start + 1, end), act = name === speaker?.[0] ? () => this.goTo(speaker[1]) : this.actionFor(name, scope, text, start, end);
        if (!act) continue;
        pieces.push(text.slice(done, start), inlineButton(name, act));
        done = end + 1;
      }
    }
    return [...pieces, text.slice(done)];
  }

  actionFor(name, scope, text, start, end) {
    const paths = this.record.diagrams.map(({ inside }) => inside);
    if (text.endsWith("(inside ", start)) {
      const path = paths.find((inside) => inside.join("/") === name), outer = paths.findIndex((inside) => `${inside}` === `${path?.slice(0, -1)}`);
      return path && outer >= 0 ? () => this.pick(outer, path.at(-1)) : undefined;
    }
    const stated = paths.findIndex((inside) => text.startsWith(` (inside '${inside.join("/")}')`, end + 1));
    const home = [stated, scope, 0].find((each) => this.names[each]?.has(name));
    if (home !== undefined) return () => this.pick(home, name);
    return this.speakers.has(name) ? () => this.goTo(this.speakers.get(name)) : undefined;
  }
}

// A real button is a box, which would part a name from the comma after it.
const inlineButton = (text, act) => html("a", {
  class: "named", role: "button", tabindex: 0, onclick: act,
  onkeydown(event) { if (event.key === "Enter" || event.key === " ") { event.preventDefault(); act(); } },
}, text);
