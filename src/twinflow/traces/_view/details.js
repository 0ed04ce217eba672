const MOST_LISTED = 50;

// `goTo` takes a chapter and a row.
function showSpan(data, chapter, number, goTo) {
  const rowAt = ([c, r]) => data.chapters[c].rows[r];
  const row = rowAt([chapter, number]);
  const pairs = (listed) => html("dl", {}, listed.flatMap(([key, value]) => [html("dt", {}, key), html("dd", {}, value)]));
  const part = (title, content) => [html("h3", {}, title), content];
  const jump = (place, note) => {
    if (typeof place === "string") return html("li", { class: "muted" }, `Span ${place}, which is not in this file`);
    const target = rowAt(place);
    const button = html("button", { type: "button", onclick: () => goTo(...place) }, [target.name, target.gist].filter(Boolean).join(" "));
    return html("li", {}, button, note && html("span", { class: "muted" }, ` ${note}`));
  };
  const list = (title, id, entries) => {
    if (!entries.length) return [];
    const more = entries.length > MOST_LISTED && html("li", { class: "muted" }, `and ${entries.length - MOST_LISTED} more`);
    return part(title, html("ul", { id }, entries.slice(0, MOST_LISTED).map((entry) => jump(...entry)), more));
  };
  const causes = [
    ...(row.links ?? []).map((place) => [place]),
    ...(row.inferred ?? []).map((place) => [place, "(inferred: the trace has no link)"]),
  ];
  const events = (row.events ?? []).flatMap(([name, time, attributes]) => [[name, duration(time)], ...attributes]);
  const facts = [
    ["took", `${duration(row.end - row.start)}, from ${duration(row.start, 6)}`],
    ...(row.state ? [["state", [row.state, row.error].filter(Boolean).join(": ")]] : []),
    ...(row.service ? [["service", row.service]] : []),
    ["span", row.ids[1]],
    ["trace", row.ids[0]],
  ];
  byId("details-heading").textContent = row.name ?? "Unnamed span";
  byId("details").replaceChildren(
    html("div", {}, part("Attributes", pairs(data.attributes[row.attributes])), events.length ? part("Events", pairs(events)) : []),
    html("div", {},
      list("Caused by", "causes", causes),
      list("Leads to", "effects", row.effects.map((effect) => [[chapter, effect]])),
      list("Parent", "parent", row.parent ? [[row.parent]] : []),
      part("Timing and ids", pairs(facts))));
}

function showIdleExecutor(node, sentences) {
  const reasons = sentences.filter(([topic, text]) => topic === "not_run" && text.startsWith(`'${node.id}' `));
  byId("details-heading").textContent = node.id;
  byId("details").replaceChildren(html("p", {}, reasons[0]?.[1] ?? "This executor has no span."));
}
