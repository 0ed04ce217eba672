// Puts a handle between the children of each `.split`, which shares their space by pointer or by arrow keys.
function addSplitters() {
  for (const split of document.querySelectorAll(".split")) {
    const isRow = split.classList.contains("across");
    for (const pane of [...split.children].slice(1)) {
      const resizer = () => {
        const panes = [...split.children].filter((child) => !child.matches(".handle") && !child.hidden);
        const sizes = panes.map((each) => isRow ? each.offsetWidth : each.offsetHeight), after = panes.indexOf(pane);
        return (by) => {
          by = clamp(by, 60 - sizes[after - 1], sizes[after] - 60);
          panes.forEach((each, i) => { each.style.flex = `${sizes[i] + (i === after - 1 ? by : i === after ? -by : 0)} 1 0`; });
        };
      };
      pane.before(handle(isRow, "Resize the panels", resizer));
    }
  }
}

// `begin` gives a function that takes the distance moved since.
function handle(isRow, label, begin) {
  return html("div", {
    class: "handle", role: "separator", tabindex: 0, "aria-label": label, "aria-orientation": isRow ? "vertical" : "horizontal",
    onpointerdown(event) {
      event.preventDefault();
      event.stopPropagation();
      const resize = begin();
      drag(event, (dx, dy) => resize(isRow ? dx : dy));
    },
    onkeydown(event) {
      const by = (isRow ? { ArrowLeft: -30, ArrowRight: 30 } : { ArrowUp: -30, ArrowDown: 30 })[event.key];
      if (by) { event.preventDefault(); begin()(by); }
    },
  });
}
