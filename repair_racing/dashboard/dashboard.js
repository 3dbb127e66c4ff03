const TRACE_S = 20;
const TRAIL_S = 6;
const MAX_GAP_S = 1; // a longer interval between two samples breaks a line
const MAX_CRASH_MARKS = 50;
const REQUEST_TIMEOUT_MS = 3000;
const RETRY_MS = 500;

const getElement = id => document.getElementById(id);
const sleep = ms => new Promise(resolve => setTimeout(resolve, ms));
const formatNumber = (value, digits, unit = "") => (value === null ? "–" : `${value.toFixed(digits)}${unit}`);
const formatPercent = value => formatNumber(value === null ? null : 100 * value, 0, "%");
const formatSide = (value, unit = "") =>
  value === null ? "–" : `${formatNumber(Math.abs(value), 2, unit)} ${value > 0 ? "L" : "R"}`;

const CAR_ROWS = {
  error: car => formatSide(car.cte_m, " m"),
  "RMS error": car => formatNumber(car.rms_cte_m, 3, " m"),
  crashes: car => car.crashes,
  speed: car => formatNumber(car.speed_mps, 2, " m/s"),
  distance: car => formatNumber(car.distance_m, 1, " m"),
  laps: car => formatNumber(car.laps, 2),
};

const meters = new Map();
const histories = new Map();
const pendingControls = new Set();
let raceId = null;
let endReason = "";

function appendElement(parent, tag, className = "", textContent = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent }));
}

function appendPath(parent, className) {
  const path = parent.appendChild(document.createElementNS(parent.namespaceURI, "path"));
  path.setAttribute("class", className);
  return path;
}

// A labeled bar that is filled between `start` and `end`, each from 0 to 1.
function showMeter(containerId, label, text, end, start = 0) {
  if (!meters.has(label)) {
    const row = appendElement(getElement(containerId), "div", "row");
    appendElement(row, "span", "", label);
    meters.set(label, [appendElement(appendElement(row, "div", "bar"), "i"), appendElement(row, "span")]);
  }
  const [bar, value] = meters.get(label);
  const [left, right] = [Math.max(Math.min(start, end), 0), Math.min(Math.max(start, end), 1)];
  Object.assign(bar.style, { left: `${100 * left}%`, width: `${100 * (right - left)}%` });
  value.textContent = text;
}

function showNotice(text, isStale) {
  if (getElement("notice").textContent !== text) getElement("notice").textContent = text;
  document.body.classList.toggle("stale", isStale);
}

function showControls({ values, choices }) {
  for (const [name, value] of Object.entries(values)) {
    const control = getElement(name);
    if (name in choices) {
      const offered = new Set([...control.options].map(option => option.value));
      const missing = new Set([...choices[name], value].filter(choice => !offered.has(choice)));
      control.append(...[...missing].map(choice => new Option(choice, choice)));
    }
    if (!pendingControls.has(name) && control.value !== String(value)) control.value = value;
  }
  getElement("severity-value").value = Number(getElement("severity").value).toFixed(1);
}

function showDetection({ blindness, reference_distance: distance, probabilities }) {
  showMeter("detector", "view lost beyond repair", formatPercent(blindness), blindness);
  showMeter("detector", "distance from reference", distance === null ? "none" : distance.toFixed(2), distance / 4);
  getElement("reference-note").textContent =
    distance === null
      ? "No reference is loaded. --reference takes a recording like the controller's training data."
      : "A frame at a distance of 1 or more is unlike the reference, and counts as corrupted.";
  for (const [type, probability] of Object.entries(probabilities)) {
    showMeter("probabilities", type, formatPercent(probability), probability);
  }
}

function showCarTable(cars) {
  const table = getElement("cars");
  table.replaceChildren();
  const header = table.insertRow();
  for (const name of ["", ...Object.keys(cars)]) appendElement(header, "th", name, name);
  for (const [label, formatValue] of Object.entries(CAR_ROWS)) {
    const row = table.insertRow();
    appendElement(row, "th", "", label);
    for (const car of Object.values(cars)) appendElement(row, "td", "", formatValue(car));
  }
}

function updateHistory(name, car, time_s) {
  if (!histories.has(name)) {
    const [trail, crashMarks, marker] = ["", "crashes", "marker"].map(part =>
      appendPath(getElement("road").parentNode, `${name} ${part}`),
    );
    const trace = appendPath(getElement("error-trace"), name);
    histories.set(name, { samples: [], crashes: [], trail, crashMarks, marker, trace });
  }
  const history = histories.get(name);
  const previous = history.samples.at(-1);
  if (previous?.time_s === time_s) return;
  const isContinuous = time_s - previous?.time_s < MAX_GAP_S;
  if (isContinuous && car.crashes > previous.crashes) {
    history.crashes = [...history.crashes, previous].slice(-MAX_CRASH_MARKS);
  }
  // A crash returns the car to the start: on this sample or on the next.
  const isReset = car.crashes !== previous?.crashes || car.crashes !== history.samples.at(-2)?.crashes;
  history.samples.push({ ...car, time_s, command: isContinuous && !isReset ? "L" : "M" });
  history.samples = history.samples.filter(sample => time_s - sample.time_s <= TRACE_S);
}

function setPath(path, samples, getPoint) {
  const points = samples.filter(sample => !getPoint(sample).includes(null));
  path.setAttribute("d", points.map((sample, index) => (index ? sample.command : "M") + getPoint(sample)).join(""));
}

function showTrack({ centerline, time_s }) {
  const allSamples = [...histories.values()].flatMap(history => history.samples);
  const extent = centerline ?? allSamples.map(sample => [sample.x_m, sample.y_m]);
  const [xs, ys] = [extent.map(point => point[0]), extent.map(point => -point[1])];
  const [left, top] = [Math.min(...xs), Math.min(...ys)];
  const [width, height] = [Math.max(...xs) - left, Math.max(...ys) - top];
  const margin = Math.max(0.07 * Math.max(width, height), 0.5);
  getElement("track").setAttribute("viewBox", [left - margin, top - margin, width + 2 * margin, height + 2 * margin].join(" "));
  getElement("road").setAttribute("points", centerline?.join(" ") ?? "");

  const limit_m = Math.ceil(10 * Math.max(0.1, ...allSamples.map(sample => Math.abs(sample.cte_m)))) / 10;
  getElement("error-trace").setAttribute("viewBox", `${-TRACE_S} ${-1.05 * limit_m} ${TRACE_S} ${2.1 * limit_m}`);
  const [upperLabel, , lowerLabel] = document.querySelectorAll(".axis > span");
  upperLabel.textContent = `${limit_m.toFixed(1)} m L`;
  lowerLabel.textContent = `${limit_m.toFixed(1)} m R`;

  const size = margin / 4;
  const drawCross = ({ x_m, y_m }) =>
    `M${x_m - size} ${y_m - size}L${x_m + size} ${y_m + size}M${x_m - size} ${y_m + size}L${x_m + size} ${y_m - size}`;
  for (const { samples, crashes, trail, crashMarks, marker, trace } of histories.values()) {
    const { x_m, y_m } = samples.at(-1);
    setPath(trail, samples.filter(sample => time_s - sample.time_s <= TRAIL_S), sample => [sample.x_m, sample.y_m]);
    setPath(trace, samples, sample => [sample.time_s - time_s, sample.cte_m === null ? null : -sample.cte_m]);
    marker.setAttribute("d", x_m === null ? "" : `M${x_m} ${y_m}h0`);
    crashMarks.setAttribute("d", crashes.map(drawCross).join(""));
  }
}

function showFrame(frame) {
  for (const [name, { jpeg, caption }] of Object.entries(frame.panels)) {
    const figure = getElement(`panel-${name}`);
    figure.hidden = false;
    figure.querySelector("img").src = `data:image/jpeg;base64,${jpeg}`;
    figure.querySelector("figcaption").textContent = caption;
  }
  showMeter("command", "steering", formatSide(frame.steering), 0.5 - frame.steering / 2, 0.5);
  showMeter("command", "throttle", formatNumber(frame.throttle, 2), frame.throttle);
  showMeter("command", "latency", formatNumber(frame.latency_ms, 1, " ms"), frame.latency_ms / 50);
  showDetection(frame);
  if (!frame.cars.protected) return;
  getElement("track-section").hidden = getElement("cars-section").hidden = false;
  for (const [name, car] of Object.entries(frame.cars)) updateHistory(name, car, frame.time_s);
  showCarTable(frame.cars);
  showTrack(frame);
}

// `state` is null when the server does not respond.
function showStatus(state) {
  if (state) {
    raceId ??= state.race_id;
    if (state.race_id !== raceId) return location.reload(); // a new race on the same port
    endReason ||= state.end_reason;
  }
  getElement("controls").disabled = Boolean(endReason) || !state?.frame;
  if (endReason) {
    getElement("error").textContent = "";
    showNotice(`The race has ended: ${endReason}`, true);
  } else if (!state) showNotice("No connection: the race has ended or does not respond", true);
  else if (!state.frame) showNotice("Waiting for the first frame", true);
  else if (state.stalled_s) showNotice(`No frames for ${Math.round(state.stalled_s)} s: figures are stale`, true);
  else showNotice(state.frame.stop_reason && `Stopped: ${state.frame.stop_reason}`, false);
}

const fetchJson = (path, options) => fetch(path, options).then(response => response.json()).catch(() => null);

async function pollState() {
  while (true) {
    const state = await fetchJson("/state", { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    if (state) showControls(state);
    if (state?.frame) showFrame(state.frame);
    showStatus(state);
    await (state ? new Promise(requestAnimationFrame) : sleep(RETRY_MS));
  }
}

// A hidden tab gets no animation frames, so a separate long poll receives the reason for the end.
async function pollEnd() {
  while (!endReason) {
    const state = await fetchJson("/end");
    if (state?.end_reason) showStatus(state);
    else if (!state) await sleep(RETRY_MS);
  }
}

getElement("controls").addEventListener("input", ({ target }) => pendingControls.add(target.id));
getElement("controls").addEventListener("focusout", ({ target }) => pendingControls.delete(target.id));
getElement("controls").addEventListener("change", async ({ target }) => {
  const body = JSON.stringify({ [target.id]: target.value });
  const request = fetch("/set", { method: "POST", headers: { "Content-Type": "application/json" }, body });
  getElement("error").textContent = await request.then(response => response.text(), () => "");
  pendingControls.delete(target.id);
});

pollState();
pollEnd();
