// Each agent is shown the conversation again, so of its input only what nobody has said yet is new.
function showConversation(record, select) {
  const said = new Map(), colours = new Map(), textOf = (parts) => parts.filter((part) => part.kind === "text").map((part) => part.text).join("");
  const heardBy = new Map();
  let hasWords = false, previous;

  const newcomers = (reply, messages) => {
    const counts = new Map(), isWhole = messages.some((message) => message.role === "assistant");
    return messages.filter((message, i) => {
      const text = textOf(message.parts);
      if (message.role !== "user" || !text) return false;
      counts.set(text, (counts.get(text) ?? 0) + 1);
      // An agent that keeps its own history is given only the news, so the same words again are a new message.
      const isRepeat = !isWhole && i === messages.length - 1 && heardBy.get(reply.speaker)?.has(text);
      if (counts.get(text) <= (said.get(text) ?? 0) && !isRepeat) return false;
      said.set(text, (said.get(text) ?? 0) + 1);
      return true;
    });
  };

  const entry = (reply) => {
    const row = record.rows[reply.row], values = row.attributes;
    const [heard, spoken] = ["input", "output"].map((way) => chatMessages(parsed(values.get(`gen_ai.${way}.messages`))) ?? []);
    const news = newcomers(reply, heard), parts = spoken.flatMap((message) => message.parts);
    const asked = news.map(({ parts: own }, i) => {
      const isOpening = reply === record.replies[0] && i === 0;
      if (reply.prompted && !isOpening) return folded(`Prompt to ${reply.speaker}`, () => bubble("user", "prompt", own), false, "prompt");
      // A manager's instruction reaches its agent in the role of a user.
      const manager = previous?.prompted && previous.text.includes(textOf(own)) && previous.speaker;
      return bubble("user", manager ? `${manager}, to ${reply.speaker}` : "user", own);
    });
    previous = { ...reply, text: textOf(parts) };
    if (!heardBy.has(reply.speaker)) heardBy.set(reply.speaker, new Set());
    for (const message of heard) heardBy.get(reply.speaker).add(textOf(message.parts));
    for (const { parts: own } of spoken) said.set(textOf(own), (said.get(textOf(own)) ?? 0) + 1);
    hasWords ||= heard.length + spoken.length > 0;
    if (!colours.has(reply.speaker)) colours.set(reply.speaker, `voice-${colours.size % 6}`);
    const element = bubble("assistant", heading(record, reply, select), withTools(parts, reply, record.rows),
      row.state === "failed" && html("p", { class: "callout failed" }, longText(row.error ?? "It failed.")));
    element.classList.add(colours.get(reply.speaker));
    element.dataset.row = reply.row;
    return [
      asked,
      element,
      reply.handoff && html("p", { class: "handed handoff" }, `${reply.speaker} handed off to ${reply.handoff}`),
    ];
  };

  const entries = inBatches(record.replies, entry);
  refill(byId("conversation"), html("div", { class: "chat" },
    !hasWords && html("p", { class: "note" }, "The words are not in this trace. Switch on sensitive data for the agents to record them."),
    entries));
}

function heading(record, reply, select) {
  const row = record.rows[reply.row], [taken, given] = reply.tokens;
  const facts = [clock(record.began + row.start), duration(row.end - row.start), taken + given && `${number(taken)} tokens in, ${number(given)} out`];
  return [button(reply.speaker, () => select(row), { class: "link speaker" }), html("span", { class: "muted" }, facts.filter(Boolean).join(" · "))];
}

// A tool's span gives its time, and stands in for the call where the words were not recorded.
function withTools(parts, reply, rows) {
  const isHandoff = (part) => reply.handoff && part.kind === "call" && part.name.startsWith("handoff_to_");
  const handoffs = new Set(parts.filter(isHandoff).map((part) => part.id));
  const kept = parts.filter((part) => part.kind === "text" || !handoffs.has(part.id)), uncalled = [];
  for (const tool of reply.tools.map((number) => rows[number])) {
    const values = tool.attributes, name = values.get("gen_ai.tool.name") ?? tool.name;
    const extra = [html("span", { class: "muted" }, duration(tool.end - tool.start)), tool.state && badge(tool.state)];
    const call = kept.find((part) => part.kind === "call" && part.name === name && !part.extra);
    if (call) call.extra = extra;
    else uncalled.push({ kind: "call", id: values.get("gen_ai.tool.call.id"), name, text: values.get("gen_ai.tool.call.arguments") ?? "", extra });
  }
  return [...uncalled, ...kept];
}
