"use strict";

const WHITE_IMAGE = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' style='background:white'/%3E";
const MIN_PANELS_FOR_SELECTION = 3;
const FLOW_MODES = ["flow", "grid"];

/** Panels of one image, with shared zoom, pan, divider and iteration. */
class Viewer {
  /** The viewport's top left corner, as fractions of the image, and the zoom factor. */
  view = { x: 0, y: 0, zoom: 1 };
  /** The iteration slider's position, or null to follow the last frame. Position 0 is the original. */
  selectedPosition = null;
  /** Called with the image coordinates of a click. */
  onPointSelected = () => {};
  /** Called after each change of what the panels show. */
  onRendered = () => {};

  constructor(root) {
    this.root = root;
    this.modeInput = root.querySelector("[name=mode]");
    this.splitInput = root.querySelector("[name=split]");
    this.iterationInput = root.querySelector("[name=iteration]");
    this.iterationInput.addEventListener("input", () => {
      const position = this.iterationInput.valueAsNumber;
      this.selectedPosition = position < this.getFrameCount() ? position : null;
    });
    root.addEventListener("input", () => this.renderPanels());
    for (const [name, factor] of Object.entries({ "zoom-in": ZOOM_STEP, "zoom-out": 1 / ZOOM_STEP, "zoom-reset": 0 })) {
      root.querySelector(`[name=${name}]`).addEventListener("click", () => this.zoomBy(factor));
    }
  }

  /** Show `data`. The first call also selects the mode that suits its panel count. */
  loadData(data) {
    if (!this.data) this.modeInput.value = data.panels.length > 1 ? "side" : "slider";
    this.data = data;
    this.hasIterations = data.panels[0].frames.every((frame) => "iteration" in frame);
    for (const option of [...this.modeInput.options]) {
      if (!this.hasIterations && FLOW_MODES.includes(option.value)) option.remove();
    }
    this.root.style.setProperty("--aspect", data.width / data.height);
    const originalPanel = { name: data.originalName, frames: [], isOriginal: true };
    this.panels = [originalPanel, ...data.panels].map((panel) => ({
      panel,
      figure: this.createFigure(panel),
      checkbox: Object.assign(document.createElement("input"), { type: "checkbox", checked: !panel.isHidden }),
    }));
    const selection = this.root.querySelector(".panel-selection");
    selection.hidden = data.panels.length < MIN_PANELS_FOR_SELECTION;
    selection.replaceChildren(...this.panels.map(({ panel, checkbox }) => {
      const label = document.createElement("label");
      label.title = panel.title ?? "";
      label.append(checkbox, panel.name);
      return label;
    }));
    this.zoomBy(1);
    this.renderPanels();
  }

  createFigure(panel) {
    const figure = document.getElementById("panel").content.firstElementChild.cloneNode(true);
    figure.querySelector(".original").src = this.data.original;
    figure.querySelector(".grid").setAttribute("viewBox", `0 0 ${this.data.width} ${this.data.height}`);
    figure.querySelector("strong").textContent = panel.title ?? panel.name;
    figure.querySelector(".description").textContent = panel.description ?? "";
    if (!this.hasIterations) figure.querySelector(".result-layer .layer-label").textContent = panel.name;
    new ViewportInput(figure.querySelector(".viewport"), this);
    return figure;
  }

  getFrameCount() {
    return Math.max(...this.data.panels.map((panel) => panel.frames.length));
  }

  /** Return whether the mode needs a flow that only the last frame has, as in a report. */
  isLockedToLastFrame() {
    const hasAllFlows = this.data.panels[0].frames.every((frame) => frame.flowImage);
    return FLOW_MODES.includes(this.modeInput.value) && !hasAllFlows;
  }

  getDisplayedPosition() {
    const position = this.isLockedToLastFrame() ? null : this.selectedPosition;
    return Math.min(position ?? Infinity, this.getFrameCount());
  }

  getDisplayedFrame(panel = this.data.panels[0]) {
    const initialFrame = { iteration: 0, meanDisplacement: 0, image: this.data.original, flowImage: WHITE_IMAGE };
    return panel.frames[Math.min(this.getDisplayedPosition(), panel.frames.length) - 1] ?? initialFrame;
  }

  renderPanels() {
    if (!this.data) return;
    const mode = this.modeInput.value;
    this.root.dataset.mode = mode;
    this.root.style.setProperty("--split", `${this.splitInput.value}%`);
    this.splitInput.parentElement.hidden = mode !== "slider";
    this.iterationInput.parentElement.hidden = !this.hasIterations;
    this.iterationInput.disabled = this.isLockedToLastFrame();
    this.iterationInput.max = this.data.iterationCount ?? this.getFrameCount();
    this.iterationInput.value = this.getDisplayedPosition();
    const shownPanels = this.panels.filter(({ panel, checkbox }) => {
      checkbox.disabled = Boolean(panel.isOriginal) && mode !== "side";
      return checkbox.checked && !checkbox.disabled;
    });
    for (const { panel, figure } of shownPanels) this.renderFigure(panel, figure, mode);
    this.showFigures(shownPanels.map(({ figure }) => figure));
    this.renderLegend(mode);
    this.onRendered();
  }

  /** Attach `figures`, unless they already are: detaching one would end its drag and its focus. */
  showFigures(figures) {
    const container = this.root.querySelector(".panels");
    const isUnchanged = figures.length === container.children.length && figures.every((figure) => figure.isConnected);
    if (!isUnchanged) container.replaceChildren(...figures);
  }

  renderFigure(panel, figure, mode) {
    const frame = this.getDisplayedFrame(panel);
    const imageUri = mode === "flow" ? frame.flowImage : frame.image;
    const resultImage = figure.querySelector(".result");
    if (resultImage.getAttribute("src") !== imageUri) resultImage.src = imageUri;
    if (mode === "grid") figure.querySelector("path").setAttribute("d", frame.gridPath ?? "");
    if (panel.isOriginal || !this.hasIterations) return;
    figure.querySelector(".frame-status").textContent =
      `${panel.name}: iteration ${frame.iteration}, mean displacement ${frame.meanDisplacement} px`;
  }

  renderLegend(mode) {
    const scope = this.data.panels.length > 1 ? " in every panel" : "";
    this.root.querySelector(".legend").hidden = mode !== "flow";
    this.root.querySelector(".legend-text").textContent =
      "Hue is the direction to the source pixel. " +
      `White is 0 px, and full color is ${this.getDisplayedFrame().maxDisplacement ?? 0} px${scope}.`;
  }

  setSplit(fraction) {
    this.splitInput.value = 100 * fraction;
    this.renderPanels();
  }

  toggleBlinkMode() {
    this.modeInput.value = this.modeInput.value === "blink" ? "slider" : "blink";
    this.renderPanels();
  }

  /** Zoom about a point given as fractions of the viewport. A factor of 0 resets the zoom. */
  zoomBy(factor, anchorX = 0.5, anchorY = 0.5) {
    const previousZoom = this.view.zoom;
    this.view.zoom = clamp(previousZoom * factor, 1, Math.max(this.data.width / MIN_VISIBLE_WIDTH, 1));
    const relativeChange = this.view.zoom / previousZoom - 1;
    this.panBy(anchorX * relativeChange, anchorY * relativeChange);
  }

  /** Pan by fractions of the viewport. */
  panBy(dx, dy) {
    const { view } = this;
    view.x = clamp(view.x + dx / view.zoom, 0, 1 - 1 / view.zoom);
    view.y = clamp(view.y + dy / view.zoom, 0, 1 - 1 / view.zoom);
    this.root.style.setProperty("--view", `scale(${view.zoom}) translate(${-100 * view.x}%, ${-100 * view.y}%)`);
    this.root.style.setProperty("--zoom", view.zoom);
  }

  selectPoint(viewportX, viewportY) {
    const { view, data } = this;
    this.onPointSelected((view.x + viewportX / view.zoom) * data.width, (view.y + viewportY / view.zoom) * data.height);
  }
}
