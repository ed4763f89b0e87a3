// The pages work without this script. It refreshes them, draws the charts, and labels the tables' cells for a phone.
"use strict";

const refreshEvery = 3000;
const noticeLasts = 30000;
const chartPoints = 60;
const main = document.getElementById("main");
const offline = document.getElementById("offline");
const held = document.getElementById("held");
const series = new Map();

function labelCells() {
  for (const table of main.querySelectorAll("table")) {
    const names = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
    for (const cell of table.querySelectorAll("td")) {
      cell.dataset.label = names[cell.cellIndex];
    }
  }
}

function drawCharts() {
  for (const chart of main.querySelectorAll("[data-series]")) {
    const value = Number(chart.dataset.value);
    const values = [...(series.get(chart.dataset.series) ?? [value]), value].slice(-chartPoints);
    series.set(chart.dataset.series, values);
    const highest = Math.max(...values, 1);
    const points = values.map((each, i) => `${i * 2},${23 - (21 * each) / highest}`);
    chart.firstElementChild.setAttribute("points", points.join(" "));
  }
}

// isInUse reports whether a refresh would take something away from the viewer: a selection, an open payload, a search,
// or the button that is about to be clicked.
function isInUse() {
  const edited = [...main.querySelectorAll("input[type=search]")].some((input) => input.value !== input.defaultValue);
  return edited || !getSelection().isCollapsed || main.querySelector(":checked, details[open], input:focus, button:hover, :active") !== null;
}

// identityOf names a control by what it does, so that the focus never moves to one that acts on something else.
function identityOf(control) {
  const target = control.getAttribute("href") ?? control.getAttribute("formaction") ?? control.form?.getAttribute("action");
  return [control.tagName, target, control.closest("tr")?.cells[0].textContent].join(" ");
}

function replaceContent(fresh) {
  const focused = main.contains(document.activeElement) ? identityOf(document.activeElement) : null;
  main.replaceChildren(...fresh.childNodes);
  const controls = [...main.querySelectorAll("a, button, summary")];
  controls.find((control) => identityOf(control) === focused)?.focus({ preventScroll: true });
  labelCells();
  drawCharts();
}

async function refresh() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html").getElementById("main");
    offline.hidden = response.status < 500 && fresh !== null;
    held.hidden = !isInUse();
    if (offline.hidden && held.hidden) {
      replaceContent(fresh);
    }
  } catch {
    offline.hidden = false;
  }
}

async function keepRefreshing() {
  if (!document.hidden) {
    await refresh();
  }
  setTimeout(keepRefreshing, refreshEvery);
}

// forgetAction keeps the notice of an action out of a link that is shared, and takes it away before it can be out of date.
function forgetAction() {
  const address = new URL(location.href);
  address.searchParams.delete("did");
  address.searchParams.delete("count");
  history.replaceState(null, "", address);
  setTimeout(() => document.getElementById("notice")?.remove(), noticeLasts);
}

forgetAction();
labelCells();
drawCharts();
if ("live" in main.dataset) {
  setTimeout(keepRefreshing, refreshEvery);
}
