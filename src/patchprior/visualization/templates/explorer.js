
// Each tab owns its state. `run.settings` describes what the viewer shows, and the form and the URL are written from
// it. A change to the form either starts a run with those settings or is reverted, with a message.

const URL_UPDATE_DELAY_MS = 100; // Browsers limit the rate of history.replaceState.
const FIELD_NAMES = ["prior", "strength", "size", "left", "top"];

const config = JSON.parse(getElement("config").textContent);
const fields = getElement("settings").elements;
const overview = getElement("overview");
const viewer = new Viewer(getElement("viewer"));
/** The displayed run: its `settings`, the `request` and `id` that identify it to the server, and its `controller`. */
let run = null;
let pendingRunController = null;
let recurrenceController = null;
let selectedPoint = null;
let urlUpdateTimer = null;

function showMessage(text, isError = false) {
  getElement("message").textContent = text;
  getElement("message").classList.toggle("error", isError);
}

/** Wrap an async function so that its errors, except cancellation, are displayed. */
function wrapWithErrorMessage(callback) {
  return (...args) => callback(...args).catch((error) => error.name === "AbortError" || showMessage(error.message, true));
}

function throwConnectionError(cause) {
  if (cause?.name === "AbortError") throw cause;
  throw new Error(`The server has stopped. Run patchprior explore again with --port ${location.port}, and reload.`);
}

async function postJson(url, body, signal) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), signal };
  const response = await fetch(url, options).catch(throwConnectionError);
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({ error: `The server returned status ${response.status}.` }));
  throw new Error(error);
}

async function* readJsonLines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  const readChunk = () => reader.read().catch(throwConnectionError);
  let partialLine = "";
  for (let chunk = await readChunk(); !chunk.done; chunk = await readChunk()) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function getCropSize(size) {
  return [Math.min(config.width, size), Math.min(config.height, size)];
}

/** Return the form's settings, with the crop moved inside the image. Throw if a field is invalid. */
function readForm() {
  const { prior, strength, size, left, top } = fields;
  if (!strength.validity.valid) {
    const value = strength.value || "text that is not a number";
    throw new Error(`Strength must be from ${strength.min} to ${strength.max}, or empty; got ${value}.`);
  }
  if (!prior.value || !size.value) throw new Error("The URL has an unknown prior or crop size.");
  if (!left.validity.valid || !top.validity.valid) throw new Error("Left and Top must be numbers.");
  const [width, height] = getCropSize(size.value);
  return {
    prior: prior.value,
    strength: strength.value,
    size: size.value,
    left: clamp(Math.round(left.valueAsNumber), 0, config.width - width),
    top: clamp(Math.round(top.valueAsNumber), 0, config.height - height),
  };
}

function writeForm(settings) {
  for (const name of FIELD_NAMES) fields[name].value = settings[name];
}

function centerCrop(x, y) {
  fields.left.value = Math.round(x - fields.size.value / 2);
  fields.top.value = Math.round(y - fields.size.value / 2);
}

function writeUrl() {
  const state = { ...run.settings, view: viewer.modeInput.value, iteration: viewer.selectedPosition, ...selectedPoint };
  const query = `?${new URLSearchParams(Object.entries(state).filter(([, value]) => value !== null && value !== ""))}`;
  if (query !== location.search) history.replaceState(null, "", query);
}

/** Request a run with the form's settings, and display it once the server has accepted it. Return its messages. */
async function openRun(selectedPosition) {
  pendingRunController?.abort();
  const controller = new AbortController();
  pendingRunController = controller;
  const settings = readForm();
  writeForm(settings); // Before the response, which must not overwrite what is typed meanwhile.
  const [width, height] = getCropSize(settings.size);
  const request = {
    crop: [settings.left, settings.top, width, height],
    prior: fields.prior.selectedIndex,
    strength: settings.strength ? Number(settings.strength) : null,
  };
  const messages = readJsonLines(await postJson("run", request, controller.signal));
  const { id, original } = (await messages.next()).value ?? throwConnectionError();
  controller.signal.throwIfAborted();
  pendingRunController = null;
  run?.controller.abort();
  run = { settings, request, id, controller };
  fields.strength.placeholder = "default";
  setAttributes(overview.querySelector(".crop"), { x: settings.left, y: settings.top, width, height });
  viewer.selectedPosition = selectedPosition;
  const panels = [{ ...config.priors[request.prior], frames: [] }];
  viewer.loadData({ width, height, original, originalName: "Original", panels, iterationCount: config.iterationCount });
  writeUrl();
  return messages;
}

async function receiveFrames(messages) {
  const { signal } = run.controller;
  const { frames } = viewer.data.panels[0];
  getElement("status").textContent = "Starting";
  try {
    for await (const { frame, error } of messages) {
      signal.throwIfAborted();
      if (error) throw new Error(error);
      frames.push(frame);
      if (!run.settings.strength) fields.strength.placeholder = Number(frame.strength.toPrecision(3));
      getElement("status").textContent = `Iteration ${frames.length} of ${config.iterationCount}`;
      viewer.renderPanels();
    }
    signal.throwIfAborted();
    if (frames.length < config.iterationCount) throwConnectionError();
    getElement("status").textContent = "Done";
  } catch (error) {
    if (!signal.aborted) getElement("status").textContent = `Stopped at iteration ${frames.length}`;
    throw error;
  }
}

const applyForm = wrapWithErrorMessage(async () => {
  showMessage("");
  const messages = await openRun(null).catch((error) => {
    if (error.name === "AbortError" || !run) throw error;
    writeForm(run.settings);
    throw new Error(`${error.message} The previous settings were restored.`);
  });
  await receiveFrames(messages);
});

const selectPatch = wrapWithErrorMessage(async (x, y) => {
  recurrenceController?.abort();
  recurrenceController = new AbortController();
  renderMatches(await (await postJson("recurrence", { x, y }, recurrenceController.signal)).json());
  selectedPoint = { x, y };
  writeUrl();
});

/** Start the first run with the URL's settings, or with the defaults if those are invalid. */
const restoreFromUrl = wrapWithErrorMessage(async () => {
  const parameters = Object.fromEntries(new URLSearchParams(location.search));
  centerCrop(config.width / 2, config.height / 2);
  const defaultSettings = readForm();
  writeForm({ ...defaultSettings, ...parameters });
  if (!parameters.left && !parameters.top) centerCrop(config.width / 2, config.height / 2);
  try {
    readForm();
  } catch (error) {
    writeForm(defaultSettings);
    showMessage(`${error.message} The default settings were restored.`, true);
  }
  const messages = await openRun(/^\d+$/.test(parameters.iteration) ? Number(parameters.iteration) : null);
  if ([...viewer.modeInput.options].some((option) => option.value === parameters.view)) {
    viewer.modeInput.value = parameters.view;
    viewer.renderPanels();
  }
  if (parameters.x && parameters.y) selectPatch(Number(parameters.x), Number(parameters.y));
  await receiveFrames(messages);
});

/** Keep the displayed iteration on screen while the run continues, and return its frame. */
function holdDisplayedFrame() {
  viewer.selectedPosition = viewer.getDisplayedPosition();
  viewer.renderPanels();
  return viewer.getDisplayedFrame();
}

viewer.onRendered = () => {
  const { command = "" } = viewer.getDisplayedFrame();
  if (getElement("command").textContent !== command) getElement("command").textContent = command;
  for (const id of ["save", "copy"]) getElement(id).disabled = !command;
  urlUpdateTimer ??= setTimeout(() => {
    urlUpdateTimer = null;
    writeUrl();
  }, URL_UPDATE_DELAY_MS);
};
viewer.onPointSelected = (cropX, cropY) => selectPatch(
  clamp(Math.floor(run.settings.left + cropX), 0, config.width - 1),
  clamp(Math.floor(run.settings.top + cropY), 0, config.height - 1),
);
overview.addEventListener("click", (event) => {
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(overview.getScreenCTM().inverse());
  centerCrop(x, y);
  applyForm();
});
getElement("settings").addEventListener("change", applyForm);
getElement("settings").addEventListener("submit", (event) => event.preventDefault());
getElement("save").addEventListener("click", wrapWithErrorMessage(async () => {
  const { iteration } = holdDisplayedFrame();
  showMessage(`Saving iteration ${iteration}`);
  const request = { ...run.request, id: run.id, iteration, withFlowImage: viewer.modeInput.value === "flow" };
  const { saved: savedPaths } = await (await postJson("save", request)).json();
  showMessage(`Saved iteration ${iteration} as ${savedPaths.join(", ")}`);
}));
getElement("copy").addEventListener("click", wrapWithErrorMessage(async () => {
  const { iteration, command } = holdDisplayedFrame();
  await navigator.clipboard.writeText(command);
  showMessage(`Copied the command for iteration ${iteration}`);
}));

new ResizeObserver(([{ target }]) => {
  document.documentElement.style.setProperty("--header-height", `${target.offsetHeight}px`);
}).observe(document.querySelector("header"));
overview.setAttribute("viewBox", `0 0 ${config.width} ${config.height}`);
setAttributes(overview.querySelector("image"), { href: config.image, width: config.width, height: config.height });
restoreFromUrl();
