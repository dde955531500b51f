// Elements and the wording of figures. Names reach the page only as text nodes.

/** Make an element. `tag` may end in classes, as in "p.note". Children that are falsy are left out. */
function h(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = Object.assign(document.createElement(name), properties);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

const byId = (id) => document.getElementById(id);
const note = (text) => text && h("p.note", {}, text);
const warning = (text) => h("p.warning", { role: "alert" }, text);
const card = (title, ...children) => h("section.card", {}, title && h("h2", {}, title), children);
const pair = (...cards) => h("div.pair", {}, cards);
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const briefName = (name) => name.replace(/^void /, "");

function picker(label, options, chosen, onchange) {
  const items = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  const select = h("select", { name: label, onchange: () => onchange(select.value) }, items);
  return h("label", {}, label, select);
}

function rowsOf(table) {
  const columns = Object.keys(table);
  const row = (_, at) => Object.fromEntries(columns.map((column) => [column, table[column][at]]));
  return (table[columns[0]] ?? []).map(row);
}

const digits = (value, most, least = 0) =>
  value.toLocaleString("en-US", { maximumFractionDigits: most, minimumFractionDigits: least });

function scaled(value, units) {
  let power = 0;
  while (power < units.length - 1 && Math.abs(value) >= 999.5 * 1000 ** power) power++;
  const size = value / 1000 ** power;
  const places = Math.abs(size) >= 100 || Number.isInteger(value) && !power ? 0 : Math.abs(size) >= 10 ? 1 : 2;
  return `${digits(size, places, places)} ${units[power]}`;
}

const timeText = (us) => (us ? scaled(us, ["µs", "ms", "s"]) : "0");
const bytesText = (bytes) => (bytes ? scaled(bytes, ["B", "kB", "MB", "GB", "TB"]) : "0");
const flopsText = (flops) => scaled(flops, ["", "k", "M", "G", "T", "P", "E"]);
const shareText = (share) => `${digits(share * 100, 1, 1)}%`;

/** A moment, with as many digits as tell apart two that are `step` µs from each other. */
function momentText(us, step = 1) {
  return `${digits(us / 1000, Math.min(6, Math.max(0, Math.ceil(3 - Math.log10(step)))))} ms`;
}

/** A column's name ends in its unit. */
function valueText(column, value) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "string") return value;
  const sign = column.startsWith("change_") && value > 0 ? "+" : "";
  if (column === "start_us") return momentText(value);
  if (column.endsWith("_us")) return sign + timeText(value);
  if (column.endsWith("_share")) return shareText(value);
  if (column.endsWith("bytes")) return bytesText(value);
  if (column === "bytes_per_s") return `${bytesText(value)}/s`;
  if (column.startsWith("flops")) return flopsText(value);
  return sign + digits(value, 2);
}

// The titles that don't follow from a column's name, and what a figure means.
const TITLES = {
  cpu_us: "CPU", dataloader_us: "DataLoader", sms: "SMs", m: "M", n: "N", k: "K", flops: "FLOP",
  flops_per_s: "FLOP/s", bytes_per_s: "Bandwidth", blocks_per_sm: "Blocks per SM", nbytes: "Size",
  sm_efficiency_share: "SM efficiency", tensor_core_share: "Tensor cores", time_share: "Share",
  idle_share: "Share", shared_bytes: "Shared memory", exposed_us: "Communication only",
  change_device_us: "Device change", change_host_us: "Host change", change_calls: "Calls change",
};
const HINTS = {
  self_device_us: "Kernels, copies and fills that it launched itself",
  device_us: "Kernels, copies and fills launched within it",
  self_host_us: "Time on the host, less that of what it called",
  host_us: "Time on the host, with what it called",
  utilization_share: "The share of the steps in which a kernel runs",
  sm_efficiency_share: "The mean share of SMs for which running kernels have a block",
  occupancy_share: "Kineto's estimate of active warps over the most that fit, weighted by time",
  tensor_core_share: "The share of time in kernels whose names show that they use tensor cores",
  blocks_per_sm: "Below 1, some SMs have nothing to do",
  waiting_us: "The time by which its collectives outlast those of the last rank to arrive",
  caused_waiting_us: "How long another rank waits, on average, in collectives where this one is last",
  collectives_us: "The time in which any of its collectives runs, waiting included",
  net_bytes: "Allocated less freed",
  backward_device_us: "The device time of the gradients of the module's operators",
};

function titleOf(column) {
  const words = column.replace(/_(us|bytes|share)$/, "").replaceAll("_", " ");
  return TITLES[column] ?? words[0].toUpperCase() + words.slice(1);
}
