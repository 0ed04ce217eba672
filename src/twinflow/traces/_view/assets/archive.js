// Reads what `_archive.py` writes. Times here are milliseconds from the start of the record.
class Row {
  constructor(archive, number, [id, trace, look, attributes, depth, start, length, links = [], rare = {}]) {
    this.archive = archive; this.number = number; this.id = id; this.traceText = trace; this.look = archive.looks[look];
    this.set = attributes; this.depth = depth; this.start = start / 1e6; this.end = (start + length) / 1e6;
    this.links = links; this.rare = rare;
    this.parent = undefined;
    this.last = number;  // Its last descendant.
    this.effects = undefined;
  }

  get name() { return this.archive.texts[this.look[0]]; }
  get operation() { return this.look[1]; }
  get state() { return this.look[2]; }
  get gist() { return this.archive.texts[this.look[3]]; }
  get remark() { return this.archive.texts[this.look[4]]; }
  get executor() { return this.archive.texts[this.look[5]]; }
  get scope() { return this.look[6]; }
  get isCritical() { return this.look[7]; }
  get kind() { return this.look[8]; }
  get resource() { return this.archive.pairs(this.look[9]); }
  get trace() { return this.archive.texts[this.traceText]; }
  get attributes() { return this.archive.pairs(this.set); }
  get error() { return this.archive.texts[this.rare.error]; }
  get label() { return `${this.name} ${this.gist}`.trim(); }
  get causes() { return [...this.links.filter(Number.isInteger), ...this.rare.inferred ?? []]; }
  get events() {
    return (this.rare.events ?? []).map(([name, at, set]) => ({ name: this.archive.texts[name], at: at / 1e6, pairs: this.archive.pairs(set) }));
  }
}

class Archive {
  constructor(data) { Object.assign(this, data); }

  pairs(set) {
    const texts = this.sets[set], pairs = new Map();
    for (let i = 0; i < texts.length; i += 2) pairs.set(this.texts[texts[i]], this.texts[texts[i + 1]]);
    return pairs;
  }

  record(key) {
    if (!Object.hasOwn(this.records, key)) return undefined;
    const { began, rows: packed, story = [], graph = [], replies = [] } = this.records[key];
    const rows = packed.map((row, number) => new Row(this, number, row)), above = [];
    for (const row of rows) {
      row.parent = above[row.depth - 1];
      above[row.depth] = row;
      for (const cause of row.causes) (rows[cause].effects ??= []).push(row);
    }
    for (const row of rows.toReversed()) if (row.parent) row.parent.last = Math.max(row.parent.last, row.last);
    return {
      key, began, rows, replies,
      story: story.map(([topic, text, scope, executor]) => ({ topic, text: this.texts[text], scope, executor })),
      diagrams: withDrawings(this, graph),
      matching: (wanted) => {
        const match = this.matcher(wanted);
        return rows.filter((row) => match(packed[row.number]) !== undefined);
      },
    };
  }

  // For each record that holds what is wanted, the first text that does.
  search(wanted) {
    const match = this.matcher(wanted), found = new Map();
    for (const [key, { rows }] of Object.entries(this.records)) {
      for (const row of rows) {
        const text = match(row);
        if (text !== undefined) { found.set(key, text); break; }
      }
    }
    return found;
  }

  get searchable() {
    return this.lowered ??= this.texts.map((text) => unescaped(text).toLowerCase());
  }

  // Each text and each set of attributes is looked at once, however many spans share it.
  matcher(wanted) {
    wanted = wanted.trim().toLowerCase();
    if (this.latest?.wanted === wanted) return this.latest.match;
    const holds = this.searchable.map((text) => text.includes(wanted)), mayBeId = /^[0-9a-f]+$/.test(wanted);
    const inSet = this.sets.map((texts) => texts.find((text, i) => i % 2 && holds[text]));
    const itself = (text) => holds[text] ? text : undefined;
    const match = (row) => {
      const rare = row[8];
      let text = (rare && itself(rare.error)) ?? itself(this.looks[row[2]][0]) ?? itself(row[1]) ?? inSet[row[3]];
      for (const [name, , set] of rare?.events ?? []) text ??= itself(name) ?? inSet[set];
      if (text !== undefined) return this.texts[text];
      return mayBeId && row[0].includes(wanted) ? row[0] : undefined;
    };
    this.latest = { wanted, match };
    return match;
  }
}

const withDrawings = ({ diagrams, drawings }, numbers) =>
  numbers.map((number) => ({ ...diagrams[number], drawing: drawings[diagrams[number].drawing] }));

// .NET writes an apostrophe, and every letter outside ASCII, as an escape.
const unescaped = (text) =>
  text.includes("\\u") ? text.replace(/\\u([0-9a-f]{4})/gi, (_, code) => String.fromCharCode(parseInt(code, 16))) : text;
