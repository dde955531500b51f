// The first view: the steps, the devices, the advice, and why the GPUs sat idle.

const STEP_PARTS = ["kernel", "memcpy", "memset", "communication", "runtime", "dataloader", "cpu", "other"];
const IDLE_CAUSES = {
  "data loading": "The host was waiting for the DataLoader",
  compilation: "torch.compile was compiling",
  "host communication": "The host was in a collective of Gloo or MPI",
  allocation: "The host was allocating or freeing GPU memory",
  synchronization: "The host was in a call that waits for the GPU",
  operators: "The host was in operators, short of the next launch",
  Python: "The host was outside any operator",
  "launch latency": "The launch of the next work had begun",
  queued: "Launched already: between kernels, or behind another stream",
  "other GPUs": "Launched long before, and other GPUs were at work meanwhile",
  blocked: "Launched over 1 ms before, but held up by something unrecorded",
  unknown: "The next work's launch is not in the trace",
};

const tiles = (...figures) =>
  h("div.tiles", {}, figures.filter(Boolean).map(([value, label]) => h("div.card", {}, h("b", {}, value), h("span", {}, label))));

const adviceList = (rows) =>
  h("dl.advice", {}, rows.map((row) => [h("dt", {}, row.topic), h("dd", {}, row.evidence, " ", h("span.faint", {}, row.suggestion))]));

const timelineLink = (changes) => h("p", {}, h("a", { href: addressOf({ view: "Timeline", ...changes }) }, "Show in the timeline"));

function spanLink(start, length) {
  const [from, to] = withMargins(start, start + length);
  return timelineLink({ from: from.toFixed(3), to: to.toFixed(3) });
}

function overviewTiles({ trace, rows }) {
  const [steps, devices] = [rows("steps"), rows("devices")];
  const overDevices = (column) => {
    const known = devices.map((device) => device[column]).filter((share) => share !== null);
    return known.length > 0 && [shareText(sum(known) / known.length), titleOf(column) + (known.length > 1 ? ", mean of GPUs" : "")];
  };
  const peak = rows("memory").sort(compareBy("peak_allocated_bytes", -1))[0];
  return tiles(
    [timeText(sum(steps.map((step) => step.total_us)) / steps.length), trace.steps ? `A step, mean of ${trace.steps}` : "The whole trace"],
    ...["utilization_share", "sm_efficiency_share", "occupancy_share", "tensor_core_share"].map(overDevices),
    peak && [bytesText(peak.peak_allocated_bytes), `Peak memory, ${peak.device}`],
    [digits(trace.events, 0), trace.rank === null ? "Events" : `Events, rank ${trace.rank} of ${trace.world_size ?? "?"}`],
  );
}

function overviewView(context) {
  const { trace, rows } = context;
  const [steps, advice] = [rows("steps"), rows("advice")];
  const series = STEP_PARTS.map((part) => [titleOf(`${part}_us`), COLORS[part], steps.map((step) => step[`${part}_us`])]);
  const total = sum(steps.map((step) => step.total_us));
  const means = series
    .map(([category, , times]) => ({ category, mean_us: sum(times) / steps.length, time_share: sum(times) / total }))
    .filter((row) => row.mean_us);
  const idle = rows("idle").map((row) => ({ ...row, meaning: IDLE_CAUSES[row.cause] }));
  return [
    overviewTiles(context),
    advice.length > 0 && card("Advice", adviceList(advice)),
    pair(
      card("Time in each step", bars(steps.map((step) => (trace.steps ? `Step ${step.step}` : "All")), series)),
      card(
        trace.steps ? "The mean step" : "The whole trace",
        table(means, { id: "mean", bar: "time_share" }),
        note("Each moment goes to the first of these that is running."),
        note(trace.missing.steps),
      ),
    ),
    tableCard("Devices", { rows: rows("devices"), missing: trace.missing.devices }),
    idle.length > 0 && tableCard(
      "Why the GPU sat idle",
      { label: "By cause", rows: idle, bar: "idle_us" },
      { label: "Longest gaps", rows: rows("gaps"), bar: "idle_us", limit: 10, open: (gap) => spanLink(gap.start_us, gap.idle_us) },
    ),
    tableCard("Steps", { rows: steps, bar: "total_us", limit: 10, open: (step) => spanLink(step.start_us, step.total_us) }),
  ];
}
