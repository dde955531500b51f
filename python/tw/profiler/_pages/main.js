// Fetches the data, draws the view that the address names, and watches for new traces.

const VIEWS = {
  Overview: overviewView, Operators: operatorsView, Kernels: kernelsView, Products: productsView,
  Timeline: timelineView, Memory: memoryView, Distributed: distributedView, Modules: modulesView, Diff: diffView,
};
const POLL_MS = 2000;

let files = [];
let loaded = {}; // the tables of the trace that is showing
let latest = null; // the call of render that may draw

/** A part of the data, from this file or else from the server. */
async function bytesOf(key) {
  let packed;
  if (byId("index")) {
    const text = atob(byId(key).textContent);
    packed = new Uint8Array(text.length);
    for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  } else {
    const response = await fetch(`part?key=${key}`);
    if (!response.ok) throw new Error(await response.text());
    packed = await response.blob();
  }
  const bytes = await new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
  const start = new TextDecoder().decode(bytes.slice(0, 9));
  if (key.startsWith("timeline/") && start === '{"error":') throw new Error(parsed(bytes).error);
  return bytes;
}

const parsed = (bytes) => JSON.parse(new TextDecoder().decode(bytes));
const jsonOf = async (key) => parsed(await bytesOf(key));

const fileAt = (key) => files.find((file) => file.key === key);
const viewNow = () => Object.keys(VIEWS).find((name) => name === state.view) ?? "Overview";
const showTrace = (key) => addressOf({ view: viewNow(), trace: key });

const tabs = Object.keys(VIEWS).map((name) => h("a", {}, name));

function updateTabs() {
  for (const tab of tabs) {
    Object.assign(tab, { href: addressOf({ view: tab.text }), ariaCurrent: tab.text === viewNow() ? "page" : null });
  }
}

function drawPickers() {
  const file = fileAt(state.trace);
  if (!file) return fill(byId("pickers"));
  const level = (label, field, candidates) => {
    const values = [...new Set(candidates.map((each) => `${each[field]}`))];
    const likeness = (each) => 2 * (each.worker === file.worker) + (each.span === file.span);
    const choose = (value) => {
      const [best] = candidates.filter((each) => `${each[field]}` === value).sort((a, b) => likeness(b) - likeness(a));
      writeAddress();
      location.hash = showTrace(best.key);
    };
    return (field === "worker" || values.length > 1) && picker(label, values.map((value) => [value, value]), `${file[field]}`, choose);
  };
  const inRun = files.filter(({ run }) => run === file.run);
  const ofWorker = inRun.filter(({ worker }) => worker === file.worker);
  return fill(byId("pickers"), level("Run", "run", files), level("Worker", "worker", inRun), level("Span", "span", ofWorker));
}

function withoutTrace() {
  if (!state.trace) return card("No traces yet", note("They will appear here once the profiler has written them."));
  return [
    warning("The trace that this link names is gone: it was moved or deleted, or it is not among those being served."),
    files.length > 0 && card("The traces that are here", files.map(({ key, name }) => h("p", {}, h("a", { href: showTrace(key) }, name)))),
  ];
}

async function contentOf(view, file, turn) {
  if (!file) return withoutTrace();
  const version = file.key + file.version;
  const trace = loaded.version === version ? loaded.trace : await jsonOf(`trace/${file.key}`);
  if (turn !== latest) return null;
  loaded = { version, trace };
  if (trace.error) return warning(trace.error);
  const rows = (name) => rowsOf(trace.tables[name]);
  const content = await VIEWS[view]({ file, files, trace, rows });
  return [trace.warnings.map((text) => warning(`Warning: ${text}.`)), content];
}

async function render() {
  const [main, turn] = [byId("view"), (latest = {})];
  main.ariaBusy = true;
  readAddress();
  // The address always names its trace, so that no later trace can take its place.
  remember({ trace: state.trace || files[0]?.key });
  const [view, file] = [viewNow(), fileAt(state.trace)];
  updateTabs();
  drawPickers();
  document.title = `${file?.name ?? "No trace"} · tw profile`;
  if (!main.firstChild) fill(main, note("Reading the trace…"));
  const content = await contentOf(view, file, turn).catch((error) => {
    console.error(error);
    return warning(`This view could not be loaded: ${error.message}`);
  });
  if (turn !== latest) return;
  const isNew = main.dataset.view !== view || main.dataset.trace !== state.trace;
  const scroll = history.state?.scroll ?? (isNew ? 0 : scrollY);
  fill(main, content);
  updateTabs(); // Diff may have chosen a pair
  dropDetachedCharts();
  scrollTo(0, scroll);
  Object.assign(main.dataset, { view, trace: state.trace });
  main.ariaBusy = false;
}

async function poll() {
  const [listed, was] = [JSON.stringify(files), fileAt(state.trace)];
  files = await jsonOf("index").catch(() => files);
  if (JSON.stringify(files) !== listed) {
    const spansTraces = ["Distributed", "Diff"].includes(viewNow());
    if (spansTraces || !was || was.version !== fileAt(state.trace)?.version) {
      writeAddress();
      await render();
    } else drawPickers();
  }
  setTimeout(poll, POLL_MS);
}

addEventListener("DOMContentLoaded", async () => {
  files = await jsonOf("index");
  fill(byId("tabs"), tabs);
  watchAddress(render);
  matchMedia("(prefers-color-scheme: dark)").onchange = render;
  await render();
  if (!byId("index")) setTimeout(poll, POLL_MS);
});
