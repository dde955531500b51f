// Charts, drawn by Chart.js.

const COLORS = {
  kernel: "#3f7fe0", memcpy: "#27b3c4", memset: "#8fd3dc", communication: "#e8833a", runtime: "#9a72d6",
  dataloader: "#dd5a7c", cpu: "#48a868", other: "#aab2bf", overlap: "#e3c04b",
};

function chart(config, className = "chart") {
  Object.assign(Chart.defaults, { color: themed("faint"), borderColor: themed("line"), animation: false });
  Chart.defaults.font.family = "system-ui, sans-serif";
  Object.assign(Chart.defaults.plugins.legend.labels, { boxWidth: 11, boxHeight: 11 });
  const canvas = h("canvas", { role: "img", ariaLabel: "A chart of the figures in this view's tables" });
  const box = h("div", { className }, canvas);
  config.options.maintainAspectRatio = false;
  box.chart = new Chart(canvas, config);
  return box;
}

const dropDetachedCharts = () =>
  Object.values(Chart.instances).forEach((each) => each.canvas.isConnected || each.destroy());

/** `series` is a list of [title, color, values]. Those that are all zero are left out. */
function bars(labels, series, { sideways = false, text = timeText } = {}) {
  const datasets = series
    .filter(([, , data]) => data.some(Boolean))
    .map(([label, backgroundColor, data]) => ({ label, backgroundColor, data, maxBarThickness: 56 }));
  const names = {
    stacked: true,
    grid: { display: false },
    ticks: { callback: (at) => shortened(briefName(labels[at]), 42), autoSkip: !sideways || labels.length > 12 },
  };
  const values = { stacked: true, ticks: { callback: text, maxTicksLimit: 7 } };
  const callbacks = {
    title: ([item]) => shortened(item.label, 80),
    label: (item) => `${item.dataset.label}: ${text(item.raw)}`,
  };
  return chart({
    type: "bar",
    data: { labels, datasets },
    options: {
      indexAxis: sideways ? "y" : "x",
      scales: sideways ? { x: values, y: names } : { x: names, y: values },
      interaction: { mode: "index", axis: sideways ? "y" : "x", intersect: false },
      plugins: { legend: { display: series.length > 1, position: "bottom" }, tooltip: { callbacks } },
    },
  });
}

/** The ten rows with the largest `column`. */
function topTen(title, rows, column, color, label = (row) => row.name, text = timeText) {
  const top = rows.filter((row) => row[column]).sort(compareBy(column, -1)).slice(0, 10);
  const series = [[titleOf(column), color, top.map((row) => row[column])]];
  return top.length > 0 && card(title, bars(top.map(label), series, { sideways: true, text }));
}

/** Bytes over time. Dragging zooms, and a double click shows all again. */
function memoryChart(curve, peak) {
  const line = (label, column, borderColor, more) => ({
    label, borderColor, backgroundColor: `${borderColor}30`, borderWidth: 1.5, stepped: true, pointRadius: 0, ...more,
    data: curve.filter((row) => row[column] !== null).map((row) => ({ x: row.time_us, y: row[column] })),
  });
  const mark = [{ x: peak.peak_at_us, y: peak.peak_allocated_bytes }];
  const datasets = [
    { label: "Peak", data: mark, pointRadius: 4, borderColor: COLORS.dataloader, backgroundColor: COLORS.dataloader },
    line("Allocated", "allocated_bytes", COLORS.kernel, { fill: true }),
    line("Reserved", "reserved_bytes", COLORS.communication),
  ].filter(({ data }) => data.length);
  const tick = (value, _, ticks) => momentText(value, (ticks.at(-1).value - ticks[0].value) / 100 || 1);
  const callbacks = {
    title: ([item]) => momentText(item.raw.x),
    label: (item) => `${item.dataset.label}: ${bytesText(item.raw.y)}`,
  };
  const options = {
    parsing: false,
    interaction: { mode: "nearest", axis: "x", intersect: false },
    scales: {
      x: { type: "linear", min: curve[0].time_us, max: curve.at(-1).time_us, ticks: { callback: tick, maxTicksLimit: 10, includeBounds: false } },
      y: { beginAtZero: true, ticks: { callback: bytesText } },
    },
    plugins: { legend: { position: "bottom" }, tooltip: { callbacks } },
  };
  return zoomable(chart({ type: "line", data: { datasets }, options }, "chart tall"));
}

function zoomable(box) {
  const [{ chart }, brush] = [box, h("div.brush", { hidden: true })];
  const { min: first, max: last } = chart.options.scales.x;
  let from = null;
  const ends = (event) => [Math.min(from, event.offsetX), Math.max(from, event.offsetX)];
  const show = (min, max) => {
    Object.assign(chart.options.scales.x, { min, max });
    chart.update();
  };
  const zoom = (min, max) => {
    remember({ from: min?.toFixed(3), to: max?.toFixed(3) });
    show(numberAt("from", first), numberAt("to", last));
  };
  if (numberAt("from") < numberAt("to")) show(numberAt("from"), numberAt("to"));
  chart.canvas.onpointerdown = (event) => {
    from = event.offsetX;
    chart.canvas.setPointerCapture(event.pointerId);
  };
  chart.canvas.onpointermove = (event) => {
    if (from === null) return;
    const [left, right] = ends(event);
    Object.assign(brush.style, { left: `${left}px`, width: `${right - left}px` });
    brush.hidden = false;
  };
  chart.canvas.onpointerup = (event) => {
    const [left, right] = ends(event);
    if (from !== null && right - left > 4) zoom(...[left, right].map((x) => chart.scales.x.getValueForPixel(x)));
    [from, brush.hidden] = [null, true];
  };
  chart.canvas.ondblclick = () => zoom();
  box.append(brush);
  return box;
}
