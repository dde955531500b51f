// Plays a recording back. Each element has an id, which moves with it from store to store.

const WARP = 32;
const BANK_BYTES = 4;
const LINE_BYTES = 128; // a word of each bank
const SECTOR_BYTES = 32;
const CHUNK_BYTES = 16;
const EMPTY = -1;
const ZERO = -2; // what a copy writes where it reads nothing

const range = (count) => Array.from({ length: count }, (_, i) => i);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const most = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const floorTo = (value, unit) => Math.floor(value / unit) * unit;

/** A matrix in global memory. Its ids never change, and start at `firstId`. */
class Matrix {
  constructor(description, firstId) {
    Object.assign(this, description, { firstId });
    this.lines = this.shape[this.columnMajor ? 1 : 0];
    this.length = this.shape[this.columnMajor ? 0 : 1];
    this.ids = new Int32Array(this.lines * this.pitch).map((_, index) => firstId + index);
    this.used = [0, 0]; // the rows and columns that the block reaches
  }

  indexOf(row, column) {
    return this.columnMajor ? column * this.pitch + row : row * this.pitch + column;
  }

  positionOf(index) {
    const position = [Math.floor(index / this.pitch), index % this.pitch];
    return this.columnMajor ? position.reverse() : position;
  }
}

/** An array of registers, for all threads. A register holds `parts` elements. */
class Registers {
  constructor(description, threads, unit) {
    Object.assign(this, description);
    this.count = this.shape.reduce((a, b) => a * b, 1);
    this.parts = Math.max(this.size / unit, 1);
    this.ids = new Int32Array(Math.ceil(threads / WARP) * WARP * this.count * this.parts);
    this.holds = null; // the matrix that its elements come from
  }

  indexOf(thread, register, part) {
    return (thread * this.count + register) * this.parts + part;
  }

  positionOf(index) {
    const whole = Math.floor(index / this.parts);
    return [Math.floor(whole / this.count), whole % this.count, index % this.parts];
  }
}

class Replay {
  #loaded = []; // by warp: its loads, latest first, each with the elements that no write has taken

  constructor(recording) {
    Object.assign(this, recording);
    this.idCount = 0;
    this.matrices = recording.matrices.map((description) => {
      const matrix = new Matrix(description, this.idCount);
      this.idCount += matrix.ids.length;
      return matrix;
    });
    const { bytes, unit } = recording.shared;
    this.shared = {
      unit,
      ids: new Int32Array(bytes / unit),
      arrives: new Int32Array(bytes / unit),
    };
    this.arrays = []; // of registers that are loaded, by their number in the recording
    this.origins = new Map(); // from an element of a result, to the id that it had in shared memory
    this.#clear();
    this.steps.forEach((step, number) => {
      for (const request of step.requests) {
        this.#resolve(Object.assign(request, { step: number }));
        this.#apply(request);
      }
    });
    this.requests = this.steps.flatMap((step) => step.requests);
    Object.assign(this, this.#findStages());
  }

  /** The matrix that an element is of, unless a thread computed it. */
  matrixOf(id) {
    return this.matrices.find((each) => id >= each.firstId && id < each.firstId + each.ids.length);
  }

  /** The least and the greatest K among the elements of A in `ids`, if this is a product. */
  depthsOf(ids) {
    const [a, b] = this.matrices;
    const ofA = b?.turned ? ids.filter((id) => this.matrixOf(id) === a) : [];
    const depths = ofA.map((id) => a.positionOf(id - a.firstId)[1]);
    return depths.length ? [least(depths), most(depths)] : null;
  }

  /** One end of a request: for each element, its index in a store and its lane. */
  #end([memory, base, number]) {
    const store = this.matrices[memory] ?? this.shared;
    const pattern = this.patterns[number];
    const indices = Int32Array.from(pattern.offsets, (offset) => (base + offset) / store.unit);
    pattern.slots ??= pattern.lanes.map((lane, i) => i - pattern.lanes.indexOf(lane));
    if (store instanceof Matrix) {
      const far = [most(indices), most(indices.map((index) => index % store.pitch))];
      for (const index of far) {
        store.used = store.positionOf(index).map((at, axis) => Math.max(at + 1, store.used[axis]));
      }
    }
    return { ...pattern, store, base, indices };
  }

  /** Finds which elements a request moves, given all those before it. */
  #resolve(request) {
    const from = (request.from = request.read && this.#end(request.read));
    const to = (request.to = request.write && this.#end(request.write));
    const read = from?.indices.map((index) => from.store.ids[index]);
    request.lanes = (to ?? from)?.lanes ?? [];
    if (request.into) {
      const [number, first] = request.into;
      const store = (this.arrays[number] ??= this.#newArray(number, from.store.unit));
      const thread = (i) => WARP * request.warp + from.lanes[i];
      const indices = read.map((_, i) => store.indexOf(thread(i), first, from.slots[i]));
      Object.assign(request, { to: { store, indices, lanes: from.lanes }, ids: read });
      store.holds ??= this.matrixOf(most(read));
      this.#noteLoad(request, store.parts);
    } else if (request.uses) {
      const held = request.uses.flatMap((run) => this.held(request.warp, run));
      request.ids = Int32Array.from(held, (each) => each.id);
      request.lanes = Uint8Array.from(held, (each) => each.lane);
    } else if ("read" in request && to) {
      const keyOf = (end, i) => end.lanes[i] * CHUNK_BYTES + end.slots[i];
      const copied = new Map(Array.from(read ?? [], (id, i) => [keyOf(from, i), id]));
      request.ids = to.indices.map((_, i) => copied.get(keyOf(to, i)) ?? ZERO);
    } else if (to?.store === this.shared) {
      // An element that is wider than the unit of shared memory has one id in several cells.
      const cells = request.size / to.store.unit;
      const next = this.#elementsFor(request);
      let id;
      request.ids = to.indices.map((_, i) => (id = i % cells ? id : next(to.lanes[i])));
    } else {
      request.ids = to?.indices.map((index) => to.store.ids[index]) ?? [];
      if (to && this.#loadFor(request)?.store === this.shared) {
        request.carried = Int32Array.from(to.lanes, this.#elementsFor(request));
        request.ids.forEach((id, i) => this.origins.set(id, request.carried[i]));
      }
    }
  }

  #noteLoad({ warp, load, from, ids }, cells) {
    const lanes = range(WARP).map(() => []);
    ids.forEach((id, i) => i % cells || lanes[from.lanes[i]].push(id));
    const others = (this.#loaded[warp] ?? []).filter((each) => each.load !== load);
    this.#loaded[warp] = [{ load, store: from.store, lanes }, ...others];
  }

  /** The latest of the loads that a write's value comes from. */
  #loadFor({ warp, origins }) {
    return this.#loaded[warp]?.find(({ load }) => origins.includes(load));
  }

  /**
   * A function that gives the next element that a lane writes. Lanes write elements in the order
   * that they loaded them, and a lane that skipped the load writes a zero. Sums get new ids.
   */
  #elementsFor(request) {
    if (!request.origins.length) return () => this.idCount++;
    const load = this.#loadFor(request);
    return (lane) => load?.lanes[lane].shift() ?? ZERO;
  }

  #newArray(number, unit) {
    const array = new Registers(this.registers[number], this.threads, unit);
    array.ids.fill(EMPTY);
    return array;
  }

  /** What a warp has in a run of registers. */
  held(warp, [number, first, count]) {
    const store = this.arrays[number];
    const found = [];
    for (let lane = 0; store && lane < WARP; lane++) {
      for (let slot = 0; slot < count * store.parts; slot++) {
        const index = store.indexOf(WARP * warp + lane, first, slot);
        found.push({ lane, index, id: store.ids[index] });
      }
    }
    return found;
  }

  #clear() {
    for (const store of [this.shared, ...this.arrays]) store?.ids.fill(EMPTY);
  }

  #apply({ to, ids, step, read, arrives }) {
    if (!to) return;
    to.indices.forEach((index, i) => (to.store.ids[index] = ids[i]));
    if (to.store !== this.shared) return;
    const when = read === undefined ? step : (arrives ?? this.steps.length);
    for (const index of to.indices) this.shared.arrives[index] = when;
  }

  /** Sets every store as it is after a step. */
  seek(number) {
    this.#clear();
    for (const request of this.requests) if (request.step <= number) this.#apply(request);
    this.now = number;
    this.inUse = new Uint8Array(this.idCount);
    this.progress = new Uint8Array(this.idCount); // 1 on its way, and 2 on the chip or written
    for (const { ids } of this.steps[number].requests) for (const id of ids) this.inUse[id] = 1;
    for (const store of [this.shared, ...this.arrays]) {
      store?.ids.forEach((id, index) => {
        if (id >= 0) this.progress[id] = this.isInFlight(store, index) ? 1 : 2;
      });
    }
    for (const { to, ids, step } of this.requests) {
      if (to?.store instanceof Matrix && step <= number)
        for (const id of ids) this.progress[id] = 2;
    }
  }

  isInFlight(store, index) {
    return store === this.shared && store.ids[index] !== EMPTY && store.arrives[index] > this.now;
  }

  /** Every place that an element is read from or put in, over the whole run. */
  journey(id) {
    const stops = [];
    for (const request of id < 0 ? [] : this.requests) {
      const { from, to, warp } = request;
      const ids = request.carried ?? request.ids;
      if (!to || !ids.includes(id)) continue;
      const stop = (end, index, lane) =>
        stops.push({ request, store: end.store, index, thread: WARP * warp + lane });
      from?.indices.forEach((index, i) => {
        if (from.store instanceof Matrix && from.store.ids[index] === id) {
          stop(from, index, from.lanes[i]);
        }
      });
      ids.forEach((each, i) => each === id && stop(to, to.indices[i], to.lanes[i]));
    }
    return stops;
  }

  /** The bytes in a stage, and their count. A stage is a place where a step's copies begin. */
  #findStages() {
    const copies = this.steps.filter((step) => step.name === "cp_async");
    const starts = copies.map((step) => least(step.requests.map((request) => request.to.base)));
    const first = least(starts);
    const gap = least(starts.filter((start) => start > first)) - first;
    if (!Number.isFinite(gap)) return { stage: null, stages: 0 };
    return { stage: gap, stages: Math.floor(most(starts) / gap) + 1 };
  }
}
