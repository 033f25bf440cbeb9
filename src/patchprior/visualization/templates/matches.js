"use strict";

const SCALE_COLORS = ["#ffd400", "#E69F00", "#D55E00", "#CC79A7", "#009E73", "#56B4E9", "#0072B2"];

const getElement = (id) => document.getElementById(id);

function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function createSvgElement(tagName, attributes) {
  return setAttributes(document.createElementNS("http://www.w3.org/2000/svg", tagName), attributes);
}

/** Return a zero-length path, whose line cap has the same size on screen for any image. */
function createMarker([x, y], attributes) {
  return createSvgElement("path", { d: `M${x} ${y}h0.001`, ...attributes });
}

/** Return a canvas of the square array `pixels`, in gray levels. */
function createPatchCanvas(pixels) {
  const canvas = setAttributes(document.createElement("canvas"), { width: pixels.length, height: pixels.length });
  const samples = Uint8ClampedArray.from(pixels.flat().flatMap((level) => [level, level, level, 255]));
  canvas.getContext("2d").putImageData(new ImageData(samples, pixels.length), 0, 0);
  return canvas;
}

/** Show the response of `/recurrence`: a table of enlarged matches, and their markers on the overview. */
function renderMatches({ origin, center, pixels, gradient, radius, neighborCount, scales }) {
  const convertToImagePoint = (point) => point.map((coordinate, axis) => coordinate + origin[axis]);
  const [x, y] = convertToImagePoint(center);
  const markers = [createSvgElement("circle", { cx: x, cy: y, r: radius })];
  const tableBody = getElement("scales").tBodies[0];
  tableBody.replaceChildren();
  scales.forEach(({ scale, neighbors, matches }, scaleIndex) => {
    const style = `--color: ${SCALE_COLORS[scaleIndex]}`;
    const row = setAttributes(tableBody.insertRow(), { style });
    for (const cellText of [scale.toFixed(2), neighbors.toFixed(1)]) row.insertCell().textContent = cellText;
    for (const match of matches) {
      const distanceText = `${Math.hypot(match.center[0] - center[0], match.center[1] - center[1]).toFixed(0)} px`;
      const lineBreak = document.createElement("br");
      row.insertCell().append(createPatchCanvas(match.pixels), match.difference.toFixed(1), lineBreak, distanceText);
      markers.push(createMarker(convertToImagePoint(match.center), { style }));
    }
  });
  getElement("overview").querySelector("g").replaceChildren(...markers, createMarker([x, y], { class: "selected" }));
  getElement("selected-patch").replaceChildren(createPatchCanvas(pixels));
  const radiusText = radius.toLocaleString("en", { maximumFractionDigits: 0 });
  getElement("patch").textContent =
    `The patch at column ${Math.floor(x)}, row ${Math.floor(y)} has a gradient of ${gradient.toFixed(1)} gray levels: ` +
    `the law predicts ${neighborCount} good neighbors within ${radiusText} px.`;
  getElement("matches").hidden = false;
}
