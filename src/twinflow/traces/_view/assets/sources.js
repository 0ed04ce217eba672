// Where the page's data comes from: its own file, or the listener that served it.
class FileSource {
  isLive = false;

  constructor(overview) { this.overview = overview; }

  // Parsed apart from the overview, which can then be shown first.
  get book() { return this.parsed ??= new Book(JSON.parse(byId("book-data").textContent)); }

  watch(onOverview) {
    onOverview(this.overview);
    requestAnimationFrame(() => setTimeout(() => this.book.searchable));
  }

  async chapter(key) { return this.book.chapter(key); }
  async search(wanted) { return this.book.search(wanted); }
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

  async chapter(key) {
    const data = await this.get("session", { key });
    return data && new Book(data).chapter(key);
  }

  async search(wanted) { return new Map(Object.entries(await this.get("search", { q: wanted }))); }

  async get(path, query) {
    const response = await fetch(`${path}?${new URLSearchParams(query)}`);
    if (!response.ok) throw new Error(`The listener answered ${response.status}.`);
    return response.status === 204 ? undefined : response.json();
  }
}
