const OUTCOMES = ["failed", "stalled", "cancelled", "waiting", "unfinished", "unknown", "halted", "completed"];
const MEANINGS = {
  halted: "It came to rest, and its trace cannot rule out a failure or an open request.",
  unfinished: "It is still running, or its process died, or its run span was lost.",
  unknown: "It has no run span to say how it ended.",
};
const took = (session) => `${session.outcome === "unfinished" ? ">" : ""}${duration(session.duration_ms)}`;
const FILTERS = { outcome: null, failure: null, from: null, to: null, q: null };

// All the sessions: totals, durations over time, the list, failures, and each workflow's graph and executors.
class OverviewView {
  constructor(address) {
    this.address = address;
    const optional = (count) => count ? number(count) : "", numeric = (title, value, show, classes = "") =>
      ({ title, value, show: (item) => show(value(item)), classes: `numeric ${classes}` });
    const workflow = { title: "Workflow", value: (item) => item.workflow, show: (item) => clipped(item.workflow), classes: "name" };
    this.sessions = new Table(byId("sessions"), [
      // Within one outcome, the latest comes first.
      { title: "Outcome", value: (s) => OUTCOMES.indexOf(s.outcome) * 1e14 - s.started_ms, show: (s) => badge(s.outcome), classes: "outcome" },
      { title: "Started", value: (s) => s.started_ms, show: (s) => dateAndTime(s.started_ms).slice(5), classes: "when" },
      workflow,
      { title: "Took", value: (s) => s.duration_ms, show: took, classes: "numeric" },
      numeric("Spans", (s) => s.spans, number, "optional"),
      numeric("Tokens", (s) => s.tokens, optional, "optional"),
      { title: "Note", value: (s) => s.note, show: (s) => this.note(s), classes: "prose" },
    ], {
      linkOf: (session) => address.with({ session: session.key }), sort: "Outcome", empty: "No session fits.",
      onSort: (sort) => address.go({ sort }, { replace: true }),
    });
    this.failures = new Table(byId("failures"), [
      numeric("Count", (group) => group.sessions.length, number), { ...workflow, classes: "name optional" },
      { title: "Executor", value: (group) => group.executor ?? "", show: (group) => clipped(group.executor ?? ""), classes: "name" },
      { title: "Error", value: (group) => group.error, show: (group) => [html("b", { class: "failed" }, group.error), wordings(group), ` ${group.message}`], classes: "prose" },
    ], {
      linkOf: (group) => address.with({ ...FILTERS, failure: failureKey(group) === address.get("failure") ? null : failureKey(group) }),
      isCurrent: (group) => failureKey(group) === address.get("failure"), sort: "-Count",
    });
    this.executors = new Table(byId("executors"), [
      { title: "Executor", value: (e) => e.executor, show: (e) => clipped(e.executor), classes: "prose" },
      numeric("Count", (e) => e.count, number), numeric("Failed", (e) => e.failures, optional, "failed"),
      numeric("Median", (e) => e.median_ms, duration), numeric("p95", (e) => e.p95_ms, duration),
      numeric("Total", (e) => e.total_ms, duration, "optional"),
      numeric("Tokens", (e) => e.input_tokens + e.output_tokens, optional),
    ], { linkOf: (e) => address.with(this.sessionsOf(e.executor.split("/").at(-1))), sort: "-Total", empty: "The trace has no executor spans." });
    this.chart = new Chart((session) => address.go({ session: session.key }), (from, to) => address.go({ from, to }));
    this.graph = new GraphView(byId("traffic-panel"), (_, id) => address.go(this.sessionsOf(id)));
    byId("workflow").addEventListener("change", (event) => address.go({ workflow: event.target.value || null, failure: null }));
  }

  // Every profile but one has the executor's id in the name of its span.
  sessionsOf(executor) {
    return { ...FILTERS, q: this.profiles.includes("python-classic") ? executor : `executor.process ${executor}`, sort: "-Took" };
  }

  // Puts the sessions in the order of the list, which is also that of Previous and Next.
  choose(data, matches) {
    const get = (name) => this.address.get(name), [workflow, outcome, from, to] = ["workflow", "outcome", "from", "to"].map(get);
    const failure = get("failure"), group = data.failures.find((each) => failureKey(each) === failure), failed = new Set(group?.sessions);
    this.matches = matches;
    this.profiles = data.profiles;
    this.inPeriod = data.sessions.filter((s) => (!workflow || s.workflow === workflow) && (!from || (s.started_ms >= from && s.started_ms <= to)));
    const chosen = this.inPeriod.filter((s) => (!outcome || s.outcome === outcome) && (!group || failed.has(s.key)) && (!matches || matches.has(s.key)));
    const hidden = [!data.totals.tokens && "Tokens", (workflow || data.workflows.length < 2) && "Workflow"];
    // While spans arrive the latest matter most, and in a file the worst.
    this.sessions.show(chosen, { sort: get("sort") ?? (data.version ? "-Started" : "Outcome"), hidden });
    return group;
  }

  show(data, matches) {
    const { address } = this, group = this.choose(data, matches), chosen = this.sessions.items;
    const workflow = data.workflows.find(({ name }) => name === address.get("workflow")), totals = workflow ?? data.totals;
    const failures = data.failures.filter((each) => !workflow || each.workflow === workflow.name);
    const drawn = workflow ?? data.workflows.find(({ name }) => name === (group ?? failures[0])?.workflow) ?? data.workflows[0];
    const executors = data.executors.filter((executor) => executor.workflow === drawn?.name);
    this.tiles(totals);
    this.workflows(data.workflows, workflow);
    refill(byId("filters"), [
      address.get("outcome") && [address.get("outcome"), { outcome: null }],
      group && [`${group.executor ?? group.workflow}: ${group.error}`, { failure: null }],
      address.get("from") && [`${clock(Number(address.get("from")))} to ${clock(Number(address.get("to")))}`, { from: null, to: null }],
      matches && [`“${address.get("q")}”`, { q: null }],
    ].filter(Boolean).map(([text, changes]) => html("a", { class: "chip", href: address.with(changes), title: "Remove this filter" }, html("span", {}, text), "×")));
    byId("listed").textContent = chosen.length < totals.sessions ? `${number(chosen.length)} of ${number(totals.sessions)}` : number(chosen.length);
    byId("others").hidden = !data.others;
    fill(byId("others"), { href: address.with({ session: "others" }) }, []).textContent =
      `${counted(data.others, "other span")}${matches?.has("others") ? ", with a match" : ""}`;
    byId("failures-panel").hidden = !failures.length;
    byId("failures-panel").style.setProperty("--lines", Math.min(failures.length, 5));
    byId("executors-panel").style.setProperty("--lines", clamp(executors.length, 1, 12));
    this.failures.show(failures, { hidden: [(workflow || data.workflows.length < 2) && "Workflow"] });
    this.executors.show(executors, { hidden: [!drawn?.tokens && "Tokens", !executors.some((e) => e.failures) && "Failed"] });
    for (const element of document.querySelectorAll(".of-workflow")) element.textContent = drawn ? `${oneLine(drawn.name)}, ${counted(drawn.sessions, "session")}` : "";
    this.graph.show(withDrawings(data, drawn?.graph ?? []), drawn?.name);
    this.chart.show(this.inPeriod, chosen);
    this.chart.hover();
  }

  tiles(totals) {
    const current = this.address.get("outcome");
    const tile = (value, name, attributes = {}) => html(attributes.href ? "a" : "div", { class: "tile", ...attributes }, html("b", {}, value), ` ${name}`);
    refill(byId("tiles"),
      tile(number(totals.sessions), totals.sessions === 1 ? "session" : "sessions", { href: this.address.with(FILTERS) }),
      Object.entries(totals.outcomes).map(([outcome, count]) => tile(number(count), outcome, {
        class: `tile ${outcome}`, title: MEANINGS[outcome], "aria-current": outcome === current || undefined,
        href: this.address.with({ outcome: outcome === current ? null : outcome, failure: null }),
      })),
      totals.max_ms !== null && [tile(duration(totals.median_ms), "median"), tile(duration(totals.p95_ms), "95th percentile"), tile(duration(totals.max_ms), "longest")],
      totals.tokens > 0 && tile(number(totals.tokens), "tokens"));
  }

  workflows(all, chosen) {
    const select = byId("workflow");
    select.hidden = all.length < 2;
    if (document.activeElement !== select) {  // An open list would close.
      refill(select, html("option", { value: "" }, `All ${number(all.length)} workflows`),
        all.map(({ name, sessions }) => html("option", { value: name }, `${name} (${number(sessions)})`)));
    }
    select.value = chosen?.name ?? "";
  }

  // What the search found, or else why the session is not well, or else its id.
  note(session) {
    const text = this.matches?.has(session.key) && unescaped(this.matches.get(session.key));
    if (!text) return session.note || html("span", { class: "muted id" }, session.session_id ?? session.key);
    const wanted = this.address.get("q").trim(), at = Math.max(0, text.toLowerCase().indexOf(wanted.toLowerCase())), end = at + wanted.length;
    return [at > 20 && "…", text.slice(Math.max(0, at - 20), at), html("mark", {}, text.slice(at, end)), text.slice(end, end + 200)];
  }
}

const wordings = ({ other_messages: others }) => others > 0 && html("span", { class: "muted" }, ` ${number(others + 1)} messages, the latest:`);
const failureKey = ({ workflow, executor, error }) => [workflow, executor, error].join(":");
