// All that the reader has chosen is in the address, so links, reload and Back need nothing more.
class Address {
  constructor(onChange) {
    this.onChange = onChange;
    addEventListener("popstate", onChange);
  }

  get values() { return new URLSearchParams(location.hash.slice(1)); }
  get(name) { return this.values.get(name); }

  with(changes) {
    const values = this.values;
    if ("session" in changes) for (const name of ["span", "executor", "inside"]) values.delete(name);
    for (const [name, value] of Object.entries(changes)) value === null ? values.delete(name) : values.set(name, value);
    return `#${values}`;
  }

  go(changes, { replace = false } = {}) {
    const next = this.with(changes);
    if (next !== (location.hash || "#")) history[replace ? "replaceState" : "pushState"](null, "", next);
    this.onChange();
  }
}

class Page {
  constructor(source) {
    this.source = source;
    this.address = new Address(() => this.render());
    this.overview = new OverviewView(this.address);
    this.session = new SessionView(this.address);
    this.turn = 0;
    const search = byId("search");
    search.addEventListener("input", () => this.address.go({ q: search.value || null, span: null }, { replace: true }));
    search.addEventListener("keydown", (event) => event.key === "Enter" && this.submit(event.shiftKey ? -1 : 1));
    document.addEventListener("keydown", (event) => this.press(event));
    byId("theme").addEventListener("click", toggleTheme);
    byId("live").addEventListener("click", () => this.showConnection(true, !source.isPaused));
    addSplitters();
    source.watch((data) => this.receive(data), (isConnected) => this.showConnection(isConnected));
  }

  async receive(data) {
    // The search is repeated before the new data is shown, so that no click has to wait for it.
    if (this.found && this.wanted) await this.find(this.wanted).catch(() => {});
    else this.found = undefined;
    data.sessions = data.sessions.map((values) => Object.fromEntries(data.columns.map((name, i) => [name, values[i]])));
    this.data = data;
    this.byKey = new Map(data.sessions.map((session) => [session.key, session]));
    return this.render();
  }

  get wanted() { return this.address.get("q")?.trim(); }

  // One search at a time, and none for words that the reader has since typed past.
  async find(wanted) {
    while (this.searching) await this.searching.catch(() => {});
    if (wanted !== this.wanted) return;
    this.searching = this.source.search(wanted).finally(() => { this.searching = undefined; });
    this.found = { wanted, matches: await this.searching };
  }

  // A file of one session has no overview.
  get only() {
    const { sessions } = this.data;
    return this.source.isLive || sessions.length > 1 ? null : sessions[0]?.key ?? "others";
  }

  async render() {
    if (!this.data) return;
    const turn = ++this.turn, { address, wanted } = this;
    if (byId("search").value !== (address.get("q") ?? "")) byId("search").value = address.get("q") ?? "";
    try {
      if (wanted && wanted !== this.found?.wanted) await this.find(wanted);
      if (turn !== this.turn) return;
      const key = await this.keyAsked(), session = this.byKey.get(key), matches = wanted ? this.found?.matches : undefined;
      const size = session?.spans ?? this.data.others;
      if (key && (key !== this.open?.key || size !== this.open.size)) this.open = { key, size, record: await this.source.record(key) };
      if (turn === this.turn) this.show(key && this.open.record, session, matches, key);
    } catch (error) {
      if (!this.source.isLive) throw error;
      this.showConnection(false);
    }
  }

  // The address may name a session by its key or its own id, or just name a span.
  async keyAsked() {
    const [asked, span] = [this.address.get("session"), this.address.get("span")];
    if (asked) return this.byKey.has(asked) ? asked : this.data.sessions.find((session) => session.session_id === asked)?.key ?? asked;
    if (!span || this.open?.record?.rows.some(({ id }) => id === span)) return span ? this.open.key : this.only;
    const found = [...await this.source.search(span)];
    return found.find(([, text]) => text === span)?.[0] ?? this.only ?? span;
  }

  show(record, session, matches, key) {
    const { data, address } = this, isWaiting = this.source.isLive && !data.sessions.length && !record;
    byId("session-view").hidden = byId("steps").hidden = !record;
    byId("overview").hidden = Boolean(record) || isWaiting;
    byId("empty").hidden = !isWaiting;
    refill(byId("notices"), [
      key && !record && `Nothing here has the id ${key}.${data.dropped ? " It may be among those that were dropped." : ""}`, ...data.notices ?? [],
    ].filter(Boolean).map((text) => html("p", { class: "callout dropped" }, text)));
    if (isWaiting) refill(byId("endpoints"), pairs(data.endpoints), data.others > 0 && html("a", { href: "#session=others" }, `${counted(data.others, "span")} came, but none of a workflow's run.`));
    if (record) {
      this.overview.choose(data, matches);
      this.session.show(record, session);
    } else this.overview.show(data, matches);
    const name = oneLine(record ? session?.workflow ?? "Builds and other spans" : data.title);
    const about = session && record
      ? [`${dateAndTime(session.started_ms)} UTC`, took(session), session.tokens && counted(session.tokens, "token"), session.session_id]
      : [counted(data.spans, "span"), data.profiles.join(", "), data.unread && `still reading ${counted(data.unread, "older trace")}`];
    document.title = `${name} · twinflow`;
    byId("title").textContent = name;
    byId("about").textContent = oneLine(about.filter(Boolean).join("  ·  "));
    Object.assign(byId("outcome"), { textContent: session?.outcome, className: `badge ${session?.outcome}`, hidden: !session, title: MEANINGS[session?.outcome] ?? "" });
    Object.assign(byId("back"), { hidden: !record || record.key === this.only, href: address.with({ session: null }) });
    byId("back").textContent = this.only ? "Session" : matches ? `${counted(matches.size - matches.has("others"), "matching session")}` : "All sessions";
    this.showSteps(session);
  }

  showSteps(session) {
    const listed = this.overview.sessions.items, at = listed.indexOf(session);
    byId("steps").hidden ||= at < 0 || listed.length < 2;
    byId("place").textContent = `${number(at + 1)} of ${number(listed.length)}`;
    for (const [id, neighbour] of [["previous", listed[at - 1]], ["next", listed[at + 1]]]) {
      if (neighbour) byId(id).href = this.address.with({ session: neighbour.key });
      else byId(id).removeAttribute("href");
    }
  }

  showConnection(isConnected, isPaused = this.source.isPaused) {
    this.source.isPaused = isPaused;
    const [word, state] = isPaused ? ["Paused", "halted"] : isConnected ? ["Live", "completed"] : ["Listener stopped", "failed"];
    Object.assign(byId("live"), { hidden: false, textContent: word, className: `badge ${state}` });
  }

  submit(step) {
    const first = this.overview.sessions.items[0];
    if (!byId("session-view").hidden) this.session.nextMatch(step);
    else if (first) this.address.go({ session: first.key });
  }

  press(event) {
    if (event.target.matches("input[type=search], select") || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "/") {
      event.preventDefault();
      byId("search").focus();
    }
    if (event.key === "Escape" && document.querySelector(".enlarged")) return document.querySelector(".enlarged .enlarge").click();
    const link = byId({ Escape: "back", "[": "previous", "]": "next" }[event.key]);
    if (link?.checkVisibility()) link.click();
  }
}

function toggleTheme() {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
}

const embedded = JSON.parse(byId("overview-data").textContent);
new Page(embedded ? new FileSource(embedded) : new LiveSource());
