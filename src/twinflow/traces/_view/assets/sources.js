// Where the page's data comes from: its own file, or the listener that served it.
class FileSource {
  isLive = false;

  constructor(overview) { this.overview = overview; }

  // Parsed apart from the overview, which can then be shown first.
  get archive() { return this.parsed ??= new Archive(JSON.parse(byId("archive-data").textContent)); }

  watch(onOverview) {
    onOverview(this.overview);
    requestAnimationFrame(() => setTimeout(() => this.archive.searchable));
  }

  async record(key) { return this.archive.record(key); }
  async search(wanted) { return this.archive.search(wanted); }
}

class LiveSource {
  isLive = true;
  isPaused = false;

  async watch(onOverview, onConnection) {
    // A row that is replaced between press and release would lose the click.
    let released;
    addEventListener("pointerdown", (press) => {
      released = new Promise((resolve) => { drag(press, () => {}, () => setTimeout(resolve)); setTimeout(resolve, 3000); });
    }, true);
    for (let version = ""; ;) {
      const began = performance.now();
      if (!document.hidden && !this.isPaused) {
        const overview = await this.get("overview", { unless: version }).catch(() => null);
        onConnection(overview !== null);
        if (overview) {
          version = overview.version;
          await released;
          await onOverview(overview);
        }
      }
      // Asking less often when answers are slow leaves the listener time to receive.
      await new Promise((resolve) => setTimeout(resolve, clamp(performance.now() - began, 500, 5000)));
    }
  }

  async record(key) {
    const data = await this.get("session", { key });
    return data && new Archive(data).record(key);
  }

  async search(wanted) { return new Map(Object.entries(await this.get("search", { q: wanted }))); }

  async get(path, query) {
    const response = await fetch(`${path}?${new URLSearchParams(query)}`);
    if (!response.ok) throw new Error(`The listener answered ${response.status}.`);
    return response.status === 204 ? undefined : response.json();
  }
}
