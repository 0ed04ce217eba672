const FOLD_TEXT_AT = 700, ITEMS_AT_ONCE = 100;

// A value under a heading, formatted and folded. What is copied is the text as the trace has it.
function payload(title, text, isOpen = true) {
  const messages = chatMessages(parsed(text));
  const body = () => messages
    ? [html("div", { class: "chat" }, inBatches(messages, (message) => bubble(message.role, message.author ?? message.role, message.parts))),
      folded("JSON", () => formatted(text))]
    : formatted(text);
  return folded([html("code", {}, title), html("span", { class: "muted" }, counted(text.length, "character")), copyButton(text)],
    body, isOpen, "payload");
}

function folded(summary, body, isOpen = false, classes = "") {
  const element = html("details", { class: classes }, html("summary", {}, summary));
  const expand = () => element.open && element.children.length === 1 && fill(element, {}, [body()]);
  element.addEventListener("toggle", expand);
  element.open = isOpen;
  expand();
  return element;
}

function inBatches(items, show, from = 0) {
  const rest = items.length - from - ITEMS_AT_ONCE;
  const more = rest > 0 && button(`${number(rest)} more`, () =>
    more.replaceWith(...inBatches(items, show, from + ITEMS_AT_ONCE).flat(Infinity).filter(Boolean)), { class: "link" });
  return [...items.slice(from, from + ITEMS_AT_ONCE).map(show), more];
}

function longText(text, classes = "text") {
  if (text.length <= FOLD_TEXT_AT * 1.2) return html("span", { class: classes }, text);
  const element = html("span", { class: classes }, text.slice(0, FOLD_TEXT_AT), "… ",
    button(`Show all ${number(text.length)} characters`, () => refill(element, text), { class: "link" }));
  return element;
}

function parsed(text) {
  try { return JSON.parse(text); } catch { return undefined; }
}

const isStructured = (text) => /^\s*[[{]/.test(text) && (text.endsWith("[cut]") || parsed(text) !== undefined);

function formatted(text) {
  if (!isStructured(text)) return html("div", { class: "json" }, longText(text.startsWith('"') ? `${parsed(text) ?? text}` : text));
  const isCut = text.endsWith("[cut]");
  return html("div", { class: "json" }, jsonNode("", jsonTree(isCut ? text.slice(0, -5) : text), 0),
    isCut && html("p", { class: "muted" }, "The rest was cut at the size limit before it was exported."));
}

// Unlike JSON.parse, this keeps each number's digits, and reads a value that was cut short.
function jsonTree(text) {
  const stack = [{ items: [] }];
  let key;
  for (const [token] of text.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"?|[{}[\]]|[^\s{}[\],:"]+/gs)) {
    const top = stack.at(-1);
    if (token === "}" || token === "]") stack.length -= stack.length > 1;
    else if (top.opening === "{" && key === undefined) key = `${parsed(token) ?? token}`;
    else {
      const value = token === "{" || token === "[" ? { opening: token, items: [] } : token;
      top.items.push([key, value]);
      key = undefined;
      if (value.items) stack.push(value);
    }
  }
  return stack[0].items[0][1];
}

function jsonNode(key, value, depth) {
  const name = key && html("span", { class: "key" }, `${key}: `);
  if (!value.items) {
    const isString = value.startsWith('"');
    return html("div", {}, name, isString ? longText(`"${parsed(value) ?? `${unescaped(value.slice(1))}…`}"`, "string") : html("span", { class: "number" }, value));
  }
  const size = value.items.length, brackets = value.opening === "{" ? "{ }" : "[ ]";
  if (!size) return html("div", {}, name, brackets);
  const children = () => inBatches(value.items, ([own, item]) => jsonNode(own, item, depth + 1));
  if (!depth && value.opening === "{") return children();
  const summary = [name, html("span", { class: "muted" }, `${brackets} ${counted(size, value.opening === "{" ? "field" : "item")}`)];
  return folded(summary, children, depth < 3 && size <= 12);
}

// Chat messages, as OpenTelemetry's GenAI attributes, twinflow's payloads or .NET's hold them. Otherwise undefined.
function chatMessages(value) {
  if (Array.isArray(value) && value[0]?.full_conversation) value = value[0];
  const listed = [value?.full_conversation ?? value?.messages ?? value?.Messages ?? value].flat();
  const messages = listed.map((item) => {
    const role = item?.role ?? item?.Role, parts = item?.parts ?? item?.contents ?? item?.Contents;
    const author = item?.name ?? item?.author_name ?? item?.AuthorName;
    return typeof role === "string" && Array.isArray(parts) && { role, author: author ? `${author}` : undefined, parts: parts.map(chatPart) };
  });
  return messages.length && messages.every(Boolean) ? messages : undefined;
}

function chatPart(part) {
  const get = (...names) => names.map((name) => part?.[name] ?? part?.[name[0].toUpperCase() + name.slice(1)]).find((value) => value != null);
  const asText = (value) => typeof value === "string" ? value : JSON.stringify(value ?? "");
  const type = asText(get("type", "$type")).replaceAll("_", "").toLowerCase(), id = get("call_id", "callId", "id");
  if (type === "text") return { kind: "text", text: asText(get("content", "text")) };
  if (type === "toolcall" || type === "functioncall") return { kind: "call", id, name: asText(get("name")), text: asText(get("arguments")) };
  if (type === "toolcallresponse" || type === "functionresult") return { kind: "result", id, text: asText(get("response", "result")) };
  return { kind: "other", name: asText(get("type", "$type")).replaceAll("_", " "), text: asText(part) };
}

function bubble(role, heading, parts, ...footer) {
  const results = new Map(parts.filter((part) => part.kind === "result").map((part) => [part.id, part]));
  const answered = new Set(parts.filter((part) => part.kind === "call").map((part) => part.id));
  const said = parts.filter((part) => part.kind === "text").map((part) => part.text).join("");
  const shown = (part) => {
    if (part.kind === "text") {
      const isLongJson = part.text.length > 160 && isStructured(part.text);
      return isLongJson ? folded(html("code", {}, `${part.text.slice(0, 70)}…`), () => formatted(part.text)) : html("div", {}, longText(part.text));
    }
    if (part.kind === "result" && answered.has(part.id)) return undefined;
    const result = part.kind === "call" && results.get(part.id);
    const label = { call: `${part.name}(${part.text.length < 80 ? part.text.replace(/^\{\}$/, "") : "…"})`, result: "a tool's result" }[part.kind];
    return folded([html("code", {}, label ?? part.name), part.extra], () => [
      part.text && [html("h4", {}, part.kind === "call" ? "Arguments" : "Value", copyButton(part.text)), formatted(part.text)],
      result && [html("h4", {}, "Result", copyButton(result.text)), formatted(result.text)],
    ], false, "tool");
  };
  return html("article", { class: `bubble ${role === "user" ? "asked" : ""}` },
    html("header", {}, typeof heading === "string" ? html("b", {}, heading) : heading, said && copyButton(said)),
    parts.map(shown), footer);
}
