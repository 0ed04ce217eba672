const PAYLOAD_KEY = /(input|output|content|messages|arguments|result|stacktrace)$/;

// `goTo` takes a row of this record, or the id of a span that is elsewhere.
function showSpan(record, row, goTo) {
  const link = (target) => html("li", {}, button(target.label ?? `span ${target}, which is not here`, () => goTo(target), { class: "link" }));
  const links = (id, title, targets) => targets.length > 0 && [html("h3", {}, title), html("ul", { id }, inBatches(targets, link))];
  const causes = [...row.causes.map((cause) => record.rows[cause]), ...row.links.filter((cause) => !Number.isInteger(cause))];
  const resource = row.resource, id = (text) => [text, copyButton(text)];
  refill(byId("details-heading"), row.name);
  refill(byId("details-about"), row.state && badge(row.state), html("span", { class: "muted" }, `${duration(row.end - row.start)} at ${clock(record.began + row.start)}`));
  refill(byId("details"),
    html("div", {},
      row.error && html("p", { class: "callout failed" }, longText(row.error)),
      row.operation === "route" && html("p", { class: `callout ${row.state ?? "delivered"}` }, `${row.gist}: ${row.remark || "delivered"}`),
      row.operation === "handle" && row.remark && html("p", { class: "callout handoff" }, row.remark),
      html("h3", {}, "Attributes"), attributes(row.attributes),
      row.events.length > 0 && html("h3", {}, "Events"),
      inBatches(row.events, (event) => [html("p", { class: "event" }, event.name, html("span", { class: "muted" }, ` at ${duration(event.at)}`)), attributes(event.pairs)])),
    html("div", {},
      links("causes", row.rare.inferred ? "Caused by (inferred)" : "Caused by", causes),
      links("effects", "Led to", row.effects ?? []),
      links("parent", "Parent", [row.parent ?? row.rare.parent].filter(Boolean)),
      html("h3", {}, "Timing and ids"),
      pairs([
        ["began", `${stamp(record.began + row.start).slice(0, 23).replace("T", " ")} UTC`], ["offset", duration(row.start, 6)],
        ["service", resource.get("service.name") ?? ""], ["kind", row.kind], ["span", id(row.id)], ["trace", id(row.trace)],
      ].filter(([, value]) => value)),
      resource.size > 0 && folded("Resource", () => attributes(resource))));
  byId("details").scrollTop = 0;
}

function showIdleExecutor(id, label, reasons) {
  refill(byId("details-heading"), id);
  refill(byId("details-about"), html("span", { class: "muted" }, label));
  refill(byId("details"), html("div", {}, reasons.length ? reasons.map((reason) => html("p", { class: "callout dropped" }, reason))
    : html("p", { class: "muted" }, "It has no span in this session.")));
}

function attributes(all) {
  const isPayload = ([key, value]) => PAYLOAD_KEY.test(key) || value.length > 200 || (value.length > 50 && isStructured(value));
  return [
    pairs([...all].filter((pair) => !isPayload(pair))),
    [...all].filter(isPayload).map(([key, value]) => payload(key, value, PAYLOAD_KEY.test(key))),
  ];
}

const pairs = (listed) => html("dl", {}, listed.map(([key, value]) => [html("dt", {}, key), html("dd", {}, value)]));
