"use strict";

const ZOOM_STEP = 2;
const WHEEL_ZOOM_STEP = 1.25;
const PAN_STEP = 0.1; // Fraction of the viewport.
const MAX_CLICK_DISTANCE = 6; // CSS pixels; a longer pointer path is a drag.
const MIN_VISIBLE_WIDTH = 8; // Image pixels, at the maximum zoom.

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** Translates the pointer, wheel and key events of one viewport into calls on its `Viewer`. */
class ViewportInput {
  /** The client coordinates of each pointer that is down, by its ID. */
  pointers = new Map();

  constructor(element, viewer) {
    this.element = element;
    this.viewer = viewer;
    element.addEventListener("pointerdown", (event) => this.handlePointerDown(event));
    element.addEventListener("pointermove", (event) => this.handlePointerMove(event));
    element.addEventListener("pointerup", (event) => this.handlePointerUp(event));
    element.addEventListener("pointercancel", (event) => this.pointers.delete(event.pointerId));
    element.addEventListener("wheel", (event) => this.handleWheel(event), { passive: false });
    element.addEventListener("keydown", (event) => this.handleKeyDown(event));
    // CSS lets the browser scroll vertically, which must not take over a two-finger gesture.
    element.addEventListener("touchmove", (event) => {
      if (this.pointers.size > 1 && event.cancelable) event.preventDefault();
    }, { passive: false });
  }

  /** Convert client coordinates to fractions of the viewport. */
  convertToFractions(clientX, clientY) {
    const bounds = this.element.getBoundingClientRect();
    return [(clientX - bounds.left) / bounds.width, (clientY - bounds.top) / bounds.height];
  }

  /** Return the midpoint of the first two pointers, as fractions of the viewport, and their distance in pixels. */
  measurePointers() {
    const [[firstX, firstY], [secondX, secondY] = [firstX, firstY]] = this.pointers.values();
    const [x, y] = this.convertToFractions((firstX + secondX) / 2, (firstY + secondY) / 2);
    return { x, y, distance: Math.hypot(firstX - secondX, firstY - secondY) };
  }

  handlePointerDown(event) {
    if (event.button !== 0) return;
    const isFirstPointer = this.pointers.size === 0;
    this.pathLength = isFirstPointer ? 0 : Infinity;
    this.isDraggingDivider = isFirstPointer && event.target.matches(".divider");
    this.pointers.set(event.pointerId, [event.clientX, event.clientY]);
    this.element.setPointerCapture(event.pointerId);
  }

  handlePointerMove(event) {
    if (!this.pointers.has(event.pointerId)) return;
    const [previousX, previousY] = this.pointers.get(event.pointerId);
    this.pathLength += Math.hypot(event.clientX - previousX, event.clientY - previousY);
    const previous = this.measurePointers();
    this.pointers.set(event.pointerId, [event.clientX, event.clientY]);
    const current = this.measurePointers();
    if (this.isDraggingDivider) {
      this.viewer.setSplit(current.x);
    } else if (this.pointers.size > 1 || event.pointerType !== "touch") {
      this.viewer.panBy(previous.x - current.x, previous.y - current.y);
      if (previous.distance && current.distance) {
        this.viewer.zoomBy(current.distance / previous.distance, current.x, current.y);
      }
    }
  }

  handlePointerUp(event) {
    if (this.pointers.delete(event.pointerId) && this.pathLength < MAX_CLICK_DISTANCE) {
      this.viewer.selectPoint(...this.convertToFractions(event.clientX, event.clientY));
    }
  }

  handleWheel(event) {
    if (document.activeElement !== this.element && !event.ctrlKey) return; // Without focus, the page scrolls.
    const factor = event.deltaY < 0 ? WHEEL_ZOOM_STEP : 1 / WHEEL_ZOOM_STEP;
    if (factor < 1 && this.viewer.view.zoom === 1 && !event.ctrlKey) return; // So it does when fully zoomed out.
    event.preventDefault();
    this.viewer.zoomBy(factor, ...this.convertToFractions(event.clientX, event.clientY));
  }

  handleKeyDown(event) {
    const { viewer } = this;
    const keyHandler = {
      ArrowLeft: () => viewer.panBy(-PAN_STEP, 0),
      ArrowRight: () => viewer.panBy(PAN_STEP, 0),
      ArrowUp: () => viewer.panBy(0, -PAN_STEP),
      ArrowDown: () => viewer.panBy(0, PAN_STEP),
      "+": () => viewer.zoomBy(ZOOM_STEP),
      "=": () => viewer.zoomBy(ZOOM_STEP),
      "-": () => viewer.zoomBy(1 / ZOOM_STEP),
      0: () => viewer.zoomBy(0),
      b: () => viewer.toggleBlinkMode(),
      Enter: () => viewer.selectPoint(0.5, 0.5),
    }[event.key];
    if (!keyHandler || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keyHandler();
  }
}
