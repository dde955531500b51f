// The views that are made of tables and charts.

const DEVICE_COLUMNS = ["self_device_us", "device_us", "launches", "backward_device_us"];
const deviceColumnsUnless = (rows) => (rows("devices").length ? [] : DEVICE_COLUMNS);
const about = (name) => [h("code", {}, name), timelineLink({ search: name, exact: 1 })];

/** The innermost frames that are not torch's own, if there are any. */
function callers(stack) {
  const frames = stack.split("\n");
  const own = frames.filter((frame) => !/^<built-in|(^|[\\/])torch[\\/]/.test(frame));
  return (own.length ? own : frames).slice(0, 3).map((frame) => frame.replace("nn.Module: ", "")).join(" ← ");
}

function operatorsView({ trace, rows }) {
  const [operators, stacks, launches] = [rows("operators"), rows("operator_stacks"), rows("kernel_launches")];
  const hide = deviceColumnsUnless(rows);
  const bar = hide.length ? "self_host_us" : "self_device_us";
  const stackTable = (chosen, id) =>
    table(chosen.map(({ name, stack, ...rest }) => ({ called_from: callers(stack ?? ""), stack, ...rest })), {
      hide: [...hide, "stack", "input_dtypes", "launches", "tensor_core_share"], bar, limit: 8, wrap: true, id,
      open: (row) => h("pre", {}, row.stack ?? "It was not called from Python."),
    });
  const open = (row, id) => {
    const keys = ["name", "input_shapes", "input_dtypes"].filter((key) => key in row);
    const own = launches.filter((launch) => launch.operator === row.name);
    const brief = own.map(({ name, grid, calls, total_us }) => ({ kernel: name, grid, calls, total_us }));
    return [
      about(row.name),
      keys.length === 1 && own.length > 0 && table(brief, { id: `${id}.kernels`, bar: "total_us", limit: 5 }),
      stacks.length ? stackTable(stacks.filter((each) => keys.every((key) => each[key] === row[key])), id) : note(trace.missing.operator_stacks),
    ];
  };
  return [
    pair(
      topTen("Self time on the device", operators, "self_device_us", COLORS.kernel),
      topTen("Self time on the host", operators, "self_host_us", COLORS.cpu),
    ),
    tableCard(
      "Operators",
      { label: "By name", rows: operators, missing: trace.missing.operators, about: "Click a row for its kernels and call stacks.", hide, bar, open },
      { label: "By input shape", rows: rows("operator_shapes"), missing: trace.missing.operator_shapes, hide, bar, open },
      { label: "Annotations", rows: rows("annotations"), missing: "Mark ranges of your code with torch.profiler.record_function.", hide, bar: "host_us", open: (row) => about(row.name) },
    ),
  ];
}

function kernelsView({ trace, rows }) {
  const kernels = rows("kernels");
  const common = { missing: trace.missing.kernels, bar: "total_us", open: (row) => about(row.name) };
  return [
    topTen("The longest in all", kernels, "total_us", COLORS.kernel),
    tableCard(
      "Kernels",
      { label: "By name", rows: kernels, ...common, hide: ["communication"] },
      { label: "By operator and launch", rows: rows("kernel_launches"), ...common, hide: ["communication", "min_us", "max_us", "time_share"] },
      { label: "Copies and fills", rows: rows("copies"), ...common },
    ),
  ];
}

function productsView({ trace, rows }) {
  const products = rows("products");
  const label = (row) => `${row.name.replace("aten::", "")} ${[row.batch, row.m, row.n, row.k].slice(+(row.batch === 1)).join(" × ")}`;
  const longest = products.slice(0, 10);
  const rates = [["FLOP/s", COLORS.runtime, longest.map((row) => row.flops_per_s)]];
  return [
    products.length > 0 && pair(
      topTen("The longest in all", products, "total_us", COLORS.kernel, label),
      card("The FLOP/s that they reached", bars(longest.map(label), rates, { sideways: true, text: flopsText })),
    ),
    tableCard("Matrix products", {
      rows: products, missing: trace.missing.products, bar: "flops_per_s",
      about: "An M × K matrix times a K × N one is 2 M N K operations. Products within CUDA graphs and custom kernels have no recorded shape.",
    }),
  ];
}

const UNRECORDED =
  "(unrecorded) is memory that was in use at the peak, but whose allocation is not in the trace. " +
  "Most of it was allocated before the recording began, such as the weights and the optimizer's state.";

function memoryView({ trace, rows }) {
  const devices = rows("memory").sort(compareBy("peak_allocated_bytes", -1));
  if (!devices.length) return card("Memory", note(trace.missing.memory));
  const peak = devices.find(({ device }) => device === state.device) ?? devices[0];
  const own = (name) => rows(name).filter(({ device }) => device === peak.device);
  const [hide, alive] = [["device"], own("memory_at_peak")];
  const choice = picker("Device", devices.map(({ device }) => [device, device]), peak.device, (device) => go({ device, from: null, to: null }));
  return [
    tiles(
      [bytesText(peak.peak_allocated_bytes), `Peak allocated, at ${momentText(peak.peak_at_us)}`],
      peak.peak_reserved_bytes && [bytesText(peak.peak_reserved_bytes), "Peak reserved"],
      [digits(peak.allocations, 0), "Allocations"],
    ),
    card(
      null,
      h("div.toolbar", {}, h("h2", {}, "Memory over time"), choice, note("Drag to zoom, and double-click to go back.")),
      memoryChart(own("memory_curve"), peak),
    ),
    tableCard("Alive at the peak", {
      rows: alive, missing: trace.missing.memory_at_peak, hide, bar: "size_bytes", limit: 10,
      about: alive.some(({ operator }) => operator === "(unrecorded)") && UNRECORDED,
    }),
    tableCard(
      "Allocations",
      { label: "By operator", rows: own("memory_operators"), hide, bar: "self_allocated_bytes" },
      { label: "The largest", rows: own("allocations"), hide, bar: "size_bytes", open: (row) => spanLink(row.start_us, row.lifetime_us ?? 100) },
    ),
  ];
}

async function distributedView({ file }) {
  const { jobs, failures, none } = await jsonOf(`jobs/${file.job}`);
  const job = jobs.find(({ traces }) => traces.includes(file.name));
  const warnings = failures.map((failure) => warning(`Left out ${failure}`));
  if (!job) return [warnings, card("Distributed", note(none))];

  const [means, steps, collectives] = ["ranks", "rank_steps", "collectives"].map((name) => rowsOf(job.tables[name]));
  const names = [...new Set(steps.map(({ step }) => step))];
  const step = names.includes(state.step) ? state.step : "";
  const ranks = step ? steps.filter((row) => row.step === step) : means;
  const labels = ranks.map((row) => (row.rank === null ? row.trace : `Rank ${row.rank}`));
  const part = (column, color) => [titleOf(column), color, ranks.map((row) => row[column])];
  const overlap = [part("compute_only_us", COLORS.kernel), part("overlap_us", COLORS.overlap), part("exposed_us", COLORS.communication), part("other_us", COLORS.other)];
  const transfer = ["Transfer", COLORS.communication, ranks.map((row) => Math.max(row.collectives_us - row.waiting_us, 0))];
  const options = [["", "Mean"], ...names.map((name) => [name, name])];
  const hide = ranks.every(({ rank }) => rank !== null) ? ["trace"] : [];
  return [
    warnings,
    job.straggler && card(null, adviceList([{ topic: "Straggler", suggestion: "Compare it with another rank under Diff.", ...job.straggler }])),
    h("div.toolbar", {}, picker("Step", options, step, (chosen) => go({ step: chosen })), job.notes.map(note)),
    pair(
      card("Compute and communication", bars(labels, overlap)),
      ranks.some((row) => row.waiting_us !== null) && card("Within the collectives", bars(labels, [transfer, part("waiting_us", COLORS.dataloader)])),
    ),
    tableCard("Ranks", { rows: ranks, hide, bar: "waiting_us" }),
    tableCard("Collectives", { rows: collectives, hide, bar: "total_us", about: "Over the whole trace." }),
  ];
}

function modulesView({ trace, rows }) {
  const hidden = deviceColumnsUnless(rows);
  return tableCard("Modules", {
    rows: rows("modules"), missing: trace.missing.modules, tree: true, limit: 200,
    hide: [...hidden, "path", "depth"], bar: hidden.length ? "host_us" : "device_us",
    about: "Times are over the whole trace, and include submodules unless they say self.",
  });
}

/** The pair that the address names. Without one, the trace that is showing against the first. */
function choosePair(file, files) {
  const before = state.before || files.find((each) => each.baseline).key;
  const others = files.filter(({ key }) => key !== before);
  const likely = others.includes(file) ? file : (others.find(({ run }) => run !== fileAt(before)?.run) ?? others[0]);
  remember({ before, after: state.after || likely?.key });
  return [fileAt(state.before), fileAt(state.after)];
}

async function diffView({ file, files }) {
  if (files.length < 2 && !state.after) return card("Diff", note("A diff needs two traces: tw profile BEFORE AFTER, or a folder that has both."));
  const [earlier, after] = choosePair(file, files);
  const before = earlier?.baseline ? earlier : null;
  const side = (label, candidates, chosen) => {
    const options = [...(chosen ? [] : [["", "(gone)"]]), ...candidates.map(({ key, name }) => [key, name])];
    return picker(label, options, chosen?.key ?? "", (key) => go({ [label.toLowerCase()]: key }));
  };
  const choice = [
    side("Before", files.filter((each) => each.baseline), before),
    side("After", files, after),
    before && after?.baseline && h("button", { onclick: () => go({ before: after.key, after: before.key }) }, "Swap"),
  ];
  if (!before || !after) return [h("div.toolbar", {}, choice), warning("A trace that this link compares is gone. Choose another.")];
  if (before === after) return h("div.toolbar", {}, choice, note("Both sides are the same trace. Choose another for one of them."));
  const { perStep, lengths, tables, error } = await jsonOf(`diff/${before.key}/${after.key}`);
  if (error) return [h("div.toolbar", {}, choice), warning(error)];

  const [operators, kernels] = [rowsOf(tables.operators), rowsOf(tables.kernels)];
  const changes = (title, rows, column) => {
    const top = rows.filter((row) => row[column]).sort((a, b) => Math.abs(b[column]) - Math.abs(a[column])).slice(0, 10);
    const part = (label, color, sign) => [label, color, top.map((row) => (row[column] * sign > 0 ? row[column] : 0))];
    const series = [part("Slower", COLORS.dataloader, 1), part("Faster", COLORS.cpu, -1)];
    return top.length > 0 && card(title, bars(top.map(({ name }) => name), series, { sideways: true }));
  };
  const hide = kernels.length ? [] : ["change_device_us", "before_device_us", "after_device_us"];
  return [
    h("div.toolbar", {}, choice, note(`Figures are self times for ${perStep ? "a step" : "the whole trace"}.`)),
    tiles(
      ...["before", "after"].map((when, at) => [timeText(lengths[at]), `${perStep ? "A step" : "The trace"} ${when}`]),
      [valueText("change_us", lengths[1] - lengths[0]), "Change"],
    ),
    pair(changes("Operators, on the device", operators, "change_device_us"), changes("Operators, on the host", operators, "change_host_us")),
    tableCard(
      "Largest change first",
      { label: "Operators", rows: operators, hide, bar: kernels.length ? "change_device_us" : "change_host_us" },
      { label: "Kernels", rows: kernels, bar: "change_device_us", missing: "Neither trace has kernels." },
      { label: "Annotations", rows: rowsOf(tables.annotations), hide, bar: "change_host_us", about: "These times include what they called." },
    ),
  ];
}
