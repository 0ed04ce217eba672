const MOST_SENTENCES = 200;
const FIT_FROM_ROWS = 150;

const data = JSON.parse(byId("data").textContent);
const timeline = new Timeline(select);
let chapter, graph;

function relate(rows, number) {
  const here = (places) => (places ?? []).filter((place) => place[0] === number).map((place) => place[1]);
  for (const row of rows) row.effects = [];
  rows.forEach((row, own) => {
    row.parentRow = here(row.parent && [row.parent])[0];
    row.causes = [
      ...here(row.links).map((cause) => ({ row: cause })),
      ...here(row.inferred).map((cause) => ({ row: cause, inferred: true })),
    ];
    for (const cause of row.causes) rows[cause.row].effects.push(own);
  });
}

function open(number) {
  chapter = number;
  const { title, outcome, began, sentences, diagrams, rows } = data.chapters[number];
  relate(rows, number);
  byId("chapter").value = number;
  byId("title").textContent = title;
  Object.assign(byId("outcome"), { textContent: outcome, className: `badge ${outcome}`, hidden: !outcome });
  byId("about").textContent = [data.title, data.profiles.join(", "), began].join("  ·  ");
  const unsaid = sentences.length - MOST_SENTENCES;
  byId("story").replaceChildren(
    ...sentences.slice(0, MOST_SENTENCES).map(([topic, text], i) => html("li", { class: i ? topic : outcome }, text)),
    unsaid > 0 ? html("li", { class: "limit" }, `and ${unsaid} more: see twinflow explain --all`) : "");
  graph = new GraphView(diagrams, (node) => {
    if (node.rows.length) goTo(chapter, node.rows.find((row) => row > timeline.selected) ?? node.rows[0]);
    else showIdleExecutor(node, sentences);
  });
  byId("fit").checked = rows.length > FIT_FROM_ROWS;
  byId("filter").value = "";
  filter();
  const failed = rows.findLastIndex((row) => row.state === "failed");
  goTo(number, failed >= 0 ? failed : Math.max(0, rows.findIndex((row) => row.operation === "handle")));
}

function filter() {
  const { rows } = data.chapters[chapter];
  const wanted = byId("filter").value.trim().toLowerCase(), brief = byId("brief").checked;
  const has = (text) => text?.toLowerCase().includes(wanted);
  const matches = (row) => !wanted || [row.name, row.gist, row.state, row.ids[1]].some(has) ||
    data.attributes[row.attributes].some(([, value]) => has(value));
  const shown = [...rows.keys()].filter((n) => matches(rows[n]) && !(brief && ["send", "route"].includes(rows[n].operation)));
  const count = (n) => n.toLocaleString("en");
  byId("count").textContent = `${shown.length < rows.length ? `${count(shown.length)} of ` : ""}${count(rows.length)} spans`;
  timeline.show(rows, shown);
}

function select(number) {
  const { rows } = data.chapters[chapter];
  timeline.select(number);
  graph.mark(rows[number].operation === "send" ? rows[number].parentRow : number);
  showSpan(data, chapter, number, (...place) => {
    goTo(...place);
    byId("timeline").focus();  // The button that had the focus is gone.
  });
}

function goTo(number, row) {
  if (number !== chapter) open(number);
  if (!timeline.placeOf.has(row)) {
    byId("filter").value = "";
    byId("brief").checked = false;
    filter();
  }
  select(row);
}

document.title = `${data.title} · twinflow`;
data.chapters.forEach(({ title, outcome }, number) => {
  byId("chapter").append(html("option", { value: number }, outcome ? `${number + 1}. ${title}: ${outcome}` : title));
});
byId("chapter-label").hidden = data.chapters.length < 2;
byId("chapter").addEventListener("change", (event) => open(Number(event.target.value)));
byId("filter").addEventListener("input", filter);
byId("brief").addEventListener("change", filter);
byId("fit").addEventListener("change", () => timeline.draw());
byId("theme").addEventListener("click", () => {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("filter")) {
    event.preventDefault();
    byId("filter").focus();
  } else if (event.key === "Enter" && event.target === byId("filter") && timeline.shown.length) {
    select(timeline.shown[0]);
    byId("timeline").focus();
  }
});
open(0);
