// The timeline's controls: zooming, searching, the map of the whole trace, and the selection.

const MOST_ARROWS = 400;
const MOST_LINKS = 24;
const NARROWEST_US = 0.05;

function withMargins(from, to) {
  const margin = Math.max((to - from) / 3, 1);
  return [from - margin, to + margin];
}

class Timeline {
  constructor(events) {
    this.events = events;
    this.map = h("canvas.map");
    this.canvas = h("canvas.lanes", { tabIndex: 0, role: "img", ariaLabel: "Events by thread and stream" });
    this.lanes = new Lanes(events, this.canvas);
    this.range = h("output.note.range");
    this.count = h("output.note.count");
    this.input = h("input", { type: "search", placeholder: "Search, then Enter", ariaLabel: "Search events" });
    this.exact = h("input", { type: "checkbox" });
    this.selection = h("div.selection");
    this.tip = h("div.tip", { hidden: true });
    const button = (text, ariaLabel, onclick) => h("button", { ariaLabel, title: ariaLabel, onclick }, text);
    const toolbar = h(
      "div.toolbar", {},
      button("+", "Zoom in", () => this.zoom(0.5)),
      button("−", "Zoom out", () => this.zoom(2)),
      button("All", "Show all", () => this.show(0, events.length)),
      this.range, this.input, h("label", {}, this.exact, "Whole name"), this.count,
      button("‹", "Previous match", () => this.step(-1)),
      button("›", "Next match", () => this.step(1)),
    );
    this.element = h("section.card.timeline", {}, toolbar, this.map, this.canvas, this.selection, this.tip);
    this.listen();
    this.restore();
    new ResizeObserver(() => this.redraw()).observe(this.canvas);
  }

  /** Show what the address says. */
  restore() {
    const { events, lanes } = this;
    lanes.folded = new Set(numbersAt("folded").map((at) => events.tracks[at]).filter(Boolean));
    lanes.scroll = numberAt("down", 0);
    lanes.layOut();
    this.show(numberAt("from", 0), numberAt("to", events.length));
    this.select(numberAt("selected") in events.kind ? numberAt("selected") : -1);
    this.input.value = state.search ?? "";
    this.exact.checked = Boolean(state.exact);
    this.search();
    const match = lanes.found?.events.indexOf(lanes.selected) ?? -1;
    if (match >= 0) this.visit(match);
  }

  /** Draw what the user has changed, and keep it in the address. */
  changed() {
    const { events, lanes } = this;
    this.redraw();
    if (!this.element.isConnected) return;
    const isZoomed = lanes.to - lanes.from < events.length;
    remember({
      from: isZoomed ? lanes.from.toFixed(3) : null,
      to: isZoomed ? lanes.to.toFixed(3) : null,
      down: Math.max(Math.round(lanes.scroll), 0) || null,
      folded: [...lanes.folded].map((track) => events.tracks.indexOf(track)),
      selected: lanes.selected < 0 ? null : lanes.selected,
      search: this.input.value,
      exact: this.exact.checked ? 1 : null,
    });
  }

  redraw() {
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      if (!this.canvas.clientWidth) return;
      this.lanes.draw();
      this.drawMap();
    });
  }

  drawMap() {
    const { events, lanes } = this;
    const { clientWidth: width, clientHeight: height } = this.map;
    const [context, bucket] = [contextOf(this.map), width / events.busy.length];
    context.fillStyle = `${events.busyWith === "GPU" ? COLORS.kernel : COLORS.cpu}70`;
    context.beginPath();
    events.busy.forEach((share, at) => context.rect(at * bucket, height, bucket, -share * (height - 14)));
    context.fill();
    context.fillStyle = COLORS.dataloader;
    for (const at of this.marks ?? []) context.fillRect(at * bucket, height - 6, Math.max(bucket, 2), 6);
    context.fillStyle = themed("faint");
    context.fillText(`${events.busyWith} busy`, 5, 8);
    context.strokeStyle = themed("accent");
    const [left, right] = [lanes.from, lanes.to].map((moment) => (moment / events.length) * width);
    context.strokeRect(left + 0.5, 0.5, Math.max(right - left - 1, 1), height - 1);
  }

  show(from, to) {
    const width = Math.min(Math.max(to - from, NARROWEST_US), this.events.length);
    this.lanes.from = Math.max(0, Math.min((from + to - width) / 2, this.events.length - width));
    this.lanes.to = this.lanes.from + width;
    this.range.textContent = `${timeText(width)} of ${timeText(this.events.length)}`;
    this.changed();
  }

  /** Keep still the moment that is a share `around` of the way across. */
  zoom(factor, around = 0.5) {
    const { from, to } = this.lanes;
    const width = Math.max((to - from) * factor, NARROWEST_US);
    const left = from + (to - from - width) * around;
    this.show(left, left + width);
  }

  pan(right, down = 0) {
    const { lanes } = this;
    lanes.scroll += down;
    this.show(lanes.from + right / lanes.scale, lanes.to + right / lanes.scale);
  }

  search() {
    const [{ events, lanes }, text] = [this, this.input.value];
    lanes.found = text ? events.search(text, this.exact.checked) : null;
    const matches = lanes.found?.events ?? [];
    this.marks = new Set(matches.map((at) => Math.floor((events.start[at] / events.length) * events.busy.length)));
    this.count.textContent = text && `${digits(matches.length, 0)} found`;
    this.match = null;
    this.changed();
  }

  visit(match) {
    this.match = match;
    this.count.textContent = `${digits(match + 1, 0)} of ${digits(this.lanes.found.events.length, 0)}`;
  }

  step(direction) {
    const matches = this.lanes.found?.events ?? [];
    if (!matches.length) return;
    this.visit(((this.match ?? Math.min(-direction, 0)) + direction + matches.length) % matches.length);
    this.goTo(matches[this.match]);
  }

  goTo(event) {
    const { events, lanes } = this;
    this.select(event);
    lanes.folded.delete(events.trackOf(event));
    lanes.layOut();
    const [y, height] = [lanes.y(event), this.canvas.clientHeight];
    if (y < RULER || y > height - LANE) lanes.scroll += y - height / 2;
    // With the other ends of its arrows, unless they are so far off that it would vanish.
    const linked = [event, ...lanes.links.flatMap((work) => [work, events.cause[work]])];
    const [from, to] = [Math.min(...linked.map((at) => events.start[at])), Math.max(...linked.map((at) => events.end[at]))];
    const [start, end] = [events.start[event], events.end[event]];
    this.show(...(to - from < 40 * (end - start) ? withMargins(from, to) : withMargins(start, end)));
  }

  select(event) {
    const { events, lanes } = this;
    Object.assign(lanes, { selected: event, links: [] });
    this.changed();
    if (event < 0) {
      return fill(this.selection, note(
        "Click an event to see its details and the kernels that it launched, or double-click to zoom to it. " +
        "Drag to move. Ctrl or ⌘ with the wheel zooms, as do W and S; A and D move. " +
        "Drag in the strip at the top to choose a range. Click a track's title to fold it.",
      ));
    }
    const [kind, launch] = [events.kind[event], events.cause[event]];
    const launched = isWork(kind) ? [] : events.launchedBy(event);
    const causes = [launch, isWork(kind) && launch >= 0 ? events.cause[launch] : -1].filter((at) => at >= 0);
    lanes.links = isWork(kind) && launch >= 0 ? [event] : launched.slice(0, MOST_ARROWS);

    const duration = (at) => events.end[at] - events.start[at];
    const details = isWork(kind) ? events.work : [OPERATOR, ANNOTATION].includes(kind) ? events.inputs : [];
    const { occupancy, ...rest } = details[events.detail[event]] ?? {};
    const facts = { kind: KINDS[kind][0], start_us: events.start[event], duration_us: duration(event), ...rest, occupancy_share: occupancy };
    const fact = ([key, value]) => value != null && h("span", {}, h("i.faint", {}, `${titleOf(key)} `), valueText(key, value));
    const link = (at) => h("button", { onclick: () => this.goTo(at), title: events.label(at) }, `${timeText(duration(at))} · ${briefName(events.label(at))}`);
    const links = (title, list) => list.length > 0 && h("div.links", {}, note(title), list.slice(0, MOST_LINKS).map(link));
    return fill(
      this.selection,
      h("code", {}, events.label(event)),
      h("p.facts", {}, Object.entries(facts).map(fact)),
      links(isWork(kind) ? "Launched by" : "Called by", causes),
      links(`Launched ${digits(launched.length, 0)}, for ${timeText(sum(launched.map(duration)))} on the device`, launched),
    );
  }

  click(pointer) {
    const { track, event } = this.lanes.hit(pointer.offsetX, pointer.offsetY);
    if (event !== null) return this.select(event);
    if (!this.lanes.folded.delete(track)) this.lanes.folded.add(track);
    this.lanes.layOut();
    return this.changed();
  }

  hover(pointer) {
    const { events, tip } = this;
    const event = this.lanes.hit(pointer.offsetX, pointer.offsetY).event ?? -1;
    tip.hidden = event < 0;
    if (event < 0) return;
    tip.textContent = `${timeText(events.end[event] - events.start[event])} · ${shortened(events.label(event), 200)}`;
    tip.style.left = `${Math.min(pointer.clientX + 12, innerWidth - 470)}px`;
    tip.style.top = `${pointer.clientY + 6}px`;
  }

  listen() {
    const { canvas, map, lanes, events } = this;
    const drag = (element, move, click) => {
      let first, last, moved;
      element.onpointerdown = (pointer) => {
        [first, last, moved] = [pointer.offsetX, pointer, false];
        element.setPointerCapture(pointer.pointerId);
      };
      element.onpointermove = (pointer) => {
        if (!last) return element === canvas && this.hover(pointer);
        const [right, down] = [pointer.clientX - last.clientX, pointer.clientY - last.clientY];
        moved ||= Math.hypot(right, down) > 3;
        if (moved) move({ right, down, first, x: pointer.offsetX }), (last = pointer);
      };
      element.onpointerup = (pointer) => {
        if (last && !moved) click(pointer);
        last = null;
      };
    };
    drag(canvas, ({ right, down }) => this.pan(-right, -down), (pointer) => this.click(pointer));
    const onMap = (x) => (x / map.clientWidth) * events.length;
    drag(
      map,
      ({ first, x }) => this.show(onMap(Math.min(first, x)), onMap(Math.max(first, x))),
      ({ offsetX }) => this.pan((onMap(offsetX) - (lanes.from + lanes.to) / 2) * lanes.scale),
    );
    canvas.onpointerleave = () => (this.tip.hidden = true);
    canvas.ondblclick = () => lanes.selected >= 0 && this.goTo(lanes.selected);
    canvas.addEventListener("wheel", (wheel) => {
      wheel.preventDefault();
      if (wheel.ctrlKey || wheel.metaKey) {
        this.zoom(Math.exp(Math.max(-40, Math.min(wheel.deltaY, 40)) / 100), wheel.offsetX / canvas.clientWidth);
      } else if (wheel.shiftKey) this.pan(wheel.deltaX || wheel.deltaY);
      else this.pan(wheel.deltaX, wheel.deltaY);
    }, { passive: false });
    const keys = {
      w: () => this.zoom(0.7), s: () => this.zoom(1 / 0.7), a: () => this.pan(-120), d: () => this.pan(120),
      ArrowLeft: () => this.pan(-120), ArrowRight: () => this.pan(120),
      ArrowUp: () => this.pan(0, -60), ArrowDown: () => this.pan(0, 60), Escape: () => this.select(-1),
    };
    canvas.onkeydown = (key) => {
      if (keys[key.key] && !key.ctrlKey && !key.metaKey) key.preventDefault(), keys[key.key]();
    };
    this.input.oninput = () => {
      this.exact.checked = false;
      this.search();
    };
    this.exact.onchange = () => this.search();
    this.input.onkeydown = (key) => void (key.key === "Enter" && this.step(key.shiftKey ? -1 : 1));
  }
}

async function timelineView({ file, trace }) {
  trace.timeline ??= new Events(await bytesOf(`timeline/${file.key}`)); // kept while the trace is showing
  return new Timeline(trace.timeline).element;
}
