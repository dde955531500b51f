// A trace's events, and their drawing. A frame's cost follows its pixels, not the number of events.

// By Kind in _trace.py: what it is called, and its hue and saturation.
const KINDS = [
  ["Step", 220, 10], ["Module", 175, 40], ["Python", 45, 35], ["Annotation", 48, 80], ["Operator", 138, 42],
  ["Runtime call", 265, 55], ["Annotation", 48, 80], ["Kernel", 215, 78], ["Copy", 187, 62], ["Fill", 187, 35],
  ["Other", 220, 8], ["Failed allocation", 0, 75], null, null, null, ["Communication", 25, 88],
];
const [ANNOTATION, OPERATOR, RUNTIME] = [3, 4, 5];
const SHADES = 4;
const FILLS = KINDS.map((kind) => kind && Array.from({ length: SHADES }, (_, at) => `hsl(${kind[1]} ${kind[2]}% ${64 + 4 * at}%)`));
const isWork = (kind) => ["Kernel", "Copy", "Fill", "Communication"].includes(KINDS[kind][0]);
const [RULER, TITLE, LANE] = [20, 20, 17];

/** Events lie lane by lane, and in order of time within each. Times are in µs. */
class Events {
  constructor(buffer) {
    let offset = 8 + new DataView(buffer).getUint32(0, true);
    Object.assign(this, JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, offset - 8))));
    this.length = Math.max(this.end, 1);
    const layout = { start: Float64Array, end: Float64Array, name: Int32Array, detail: Int32Array, cause: Int32Array, kind: Uint8Array };
    for (const [field, Type] of Object.entries(layout)) {
      this[field] = new Type(buffer, offset, this.count);
      offset += this[field].byteLength;
    }
    // They came as nanoseconds since the previous start, and durations.
    for (let at = 0, now = 0; at < this.count; at++) {
      now += this.start[at];
      this.start[at] = now / 1000;
      this.end[at] = (now + this.end[at]) / 1000;
    }
  }

  /** The first event from `low` up to `high` that ends after `moment`, or `high`. */
  endingAfter(low, high, moment) {
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.end[middle] > moment) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  label(at) {
    return this.names[this.name[at]];
  }

  trackOf(at) {
    return this.tracks.find((track) => at < track.bounds.at(-1));
  }

  /** The device work that was launched within an event of the host, in order of time. */
  launchedBy(event) {
    const { thread } = this.trackOf(event);
    const own = this.tracks.filter((track) => track.thread === thread);
    const found = [];
    for (let at = 0; at < this.count; at++) {
      const launch = this.cause[at];
      if (launch < 0 || this.kind[at] === RUNTIME) continue;
      const within = this.kind[event] === RUNTIME
        ? launch === event
        : this.start[launch] >= this.start[event] && this.end[launch] <= this.end[event];
      if (within && own.some(({ bounds }) => launch >= bounds[0] && launch < bounds.at(-1))) found.push(at);
    }
    return found.sort((a, b) => this.start[a] - this.start[b]);
  }

  /** Which names contain the text, or are `exact`ly it, and the events that have them, in order of time. */
  search(text, exact) {
    const names = Uint8Array.from(this.names, (name) => (exact ? name === text : name.toLowerCase().includes(text.toLowerCase())));
    const events = [];
    for (let at = 0; at < this.count; at++) if (names[this.name[at]]) events.push(at);
    return { names, events: events.sort((a, b) => this.start[a] - this.start[b]) };
  }
}

/** A context in CSS pixels, on a canvas that has just been cleared. */
function contextOf(canvas) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(context, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
}

class Lanes {
  constructor(events, canvas) {
    Object.assign(this, { events, canvas, from: 0, to: events.length, scroll: 0, found: null, selected: -1, links: [] });
    this.folded = new Set();
    this.layOut();
  }

  layOut() {
    this.tops = new Map();
    this.height = 0;
    for (const track of this.events.tracks) {
      this.tops.set(track, this.height);
      this.height += TITLE + (this.folded.has(track) ? 0 : LANE * (track.bounds.length - 1) + 4);
    }
  }

  get scale() {
    return this.canvas.clientWidth / (this.to - this.from);
  }

  x(moment) {
    return (moment - this.from) * this.scale;
  }

  /** The top of an event's lane on the canvas. */
  y(at) {
    const track = this.events.trackOf(at);
    const lane = this.folded.has(track) ? -1 : track.bounds.findLastIndex((bound) => bound <= at);
    return RULER + this.tops.get(track) + TITLE + lane * LANE - this.scroll;
  }

  /** The track at a point, and the event there: -1 for none, or null on the track's title. */
  hit(x, y) {
    const { events } = this;
    const track = y >= RULER && events.tracks.findLast((each) => this.tops.get(each) <= y - RULER + this.scroll);
    if (!track) return { event: -1 };
    const lane = Math.floor((y - RULER + this.scroll - this.tops.get(track) - TITLE) / LANE);
    if (lane < 0) return { track, event: null };
    if (this.folded.has(track) || lane >= track.bounds.length - 1) return { track, event: -1 };
    const [moment, end] = [this.from + x / this.scale, track.bounds[lane + 1]];
    for (const slack of [0, 2 / this.scale]) {
      const at = events.endingAfter(track.bounds[lane], end, moment - slack);
      if (at < end && events.start[at] <= moment + slack) return { track, event: at };
    }
    return { track, event: -1 };
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const context = contextOf(this.canvas);
    const theme = Object.fromEntries(["page", "card", "line", "ink", "faint"].map((name) => [name, themed(name)]));
    this.scroll = Math.max(0, Math.min(this.scroll, this.height - height + RULER));
    for (const track of this.events.tracks) {
      const top = RULER + this.tops.get(track) - this.scroll;
      context.fillStyle = theme.page;
      context.fillRect(0, top, width, TITLE - 2);
      context.fillStyle = theme.ink;
      context.fillText(`${this.folded.has(track) ? "▸" : "▾"} ${track.title}`, 4, top + TITLE / 2 - 1);
      for (let lane = 0; !this.folded.has(track) && lane < track.bounds.length - 1; lane++) {
        const y = top + TITLE + lane * LANE;
        if (y > 0 && y < height) this.drawLane(context, track.bounds[lane], track.bounds[lane + 1], y, theme.line);
      }
    }
    this.drawSelection(context, theme.ink);
    this.drawRuler(context, width, theme);
    if (this.height > height - RULER) {
      const share = (height - RULER) / this.height;
      context.fillStyle = theme.faint;
      context.fillRect(width - 4, RULER + this.scroll * share, 4, (height - RULER) * share);
    }
  }

  drawLane(context, low, high, y, dimmed) {
    const { events, from, scale } = this;
    const width = this.canvas.clientWidth;
    // Events narrower than a pixel join into runs of one color, and the rest of each pixel is skipped.
    let [runColor, runLeft, runRight] = [null, 0, 0];
    const endRun = () => {
      if (runColor) (context.fillStyle = runColor), context.fillRect(runLeft, y, runRight - runLeft, LANE - 1);
      runColor = null;
    };
    for (let at = events.endingAfter(low, high, from); at < high && events.start[at] < this.to; ) {
      const left = Math.max((events.start[at] - from) * scale, 0);
      const right = Math.min((events.end[at] - from) * scale, width);
      const [name, isWide] = [events.name[at], right - left >= 2];
      const color = this.found && !this.found.names[name] ? dimmed : FILLS[events.kind[at]][isWide ? name % SHADES : 0];
      if (isWide) {
        endRun();
        context.fillStyle = color;
        context.fillRect(left, y, right - left - 0.5, LANE - 1);
        if (right - left > 28) {
          context.fillStyle = color === dimmed ? "#7b8494" : "#10151d";
          const text = shortened(briefName(events.names[name]), Math.floor((right - left - 6) / 6));
          context.fillText(text, left + 3, y + LANE / 2, right - left - 6);
        }
        at++;
        continue;
      }
      if (color !== runColor || left >= runRight + 1) {
        endRun();
        [runColor, runLeft] = [color, Math.floor(left)];
      }
      runRight = Math.floor(right) + 1;
      at = events.endingAfter(at + 1, high, from + runRight / scale);
    }
    endRun();
  }

  drawSelection(context, ink) {
    const { events } = this;
    const x = (moment) => Math.max(-1e5, Math.min(this.x(moment), 1e5));
    const outline = (at) => {
      const left = x(events.start[at]);
      context.strokeRect(left, this.y(at), Math.max(x(events.end[at]) - left, 1), LANE - 1);
    };
    context.strokeStyle = ink;
    for (const work of this.links) {
      const launch = events.cause[work];
      const [x0, y0, x1, y1] = [launch, work].flatMap((at) => [x(events.start[at]), this.y(at) + LANE / 2]);
      context.beginPath();
      context.moveTo(x0, y0);
      context.bezierCurveTo(x0, (y0 + y1) / 2, x1, (y0 + y1) / 2, x1, y1);
      context.globalAlpha = this.links.length > 20 ? 0.3 : 0.8;
      context.stroke();
      outline(work);
    }
    Object.assign(context, { lineWidth: 2, globalAlpha: 1 });
    if (this.selected >= 0) outline(this.selected);
  }

  drawRuler(context, width, theme) {
    context.fillStyle = theme.card;
    context.fillRect(0, 0, width, RULER);
    context.fillStyle = theme.faint;
    const least = 110 / this.scale;
    const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
    for (let tick = Math.ceil(this.from / step); tick * step < this.to; tick++) {
      context.fillRect(this.x(tick * step), 4, 1, RULER - 6);
      context.fillText(momentText(tick * step, step), this.x(tick * step) + 4, RULER / 2);
    }
  }
}
