"use strict";

// A volume is stored as one picture, with its axial slices tiled in rows.
function readVolume(picture, [width, height]) {
  const sheet = new OffscreenCanvas(picture.naturalWidth, picture.naturalHeight);
  const context = sheet.getContext("2d", { willReadFrequently: true });
  context.drawImage(picture, 0, 0);
  const pixels = context.getImageData(0, 0, sheet.width, sheet.height).data;
  const gray = new Uint8Array(pixels.length / 4);
  for (let i = 0; i < gray.length; i++) gray[i] = pixels[4 * i];
  const stride = sheet.width;
  const across = stride / width;
  return ([x, y, z]) => gray[(Math.floor(z / across) * height + y) * stride + (z % across) * width + x];
}

function startViewer(viewer) {
  const { shape, spacing_mm: spacing, focus } = JSON.parse(viewer.dataset.geometry);
  const scans = [...viewer.querySelectorAll(".scan")].map((scan) => readVolume(scan, shape));
  const backdrop = viewer.querySelector(".backdrop");
  const layers = [...viewer.querySelectorAll(".layer")].map((layer) => ({
    at: readVolume(layer.querySelector("img"), shape),
    boxes: [...layer.querySelectorAll("input")],
  }));
  const opacity = viewer.querySelector(".opacity");
  const figures = [...viewer.querySelectorAll("figure")];
  const clamp = (axis, index) => Math.max(0, Math.min(shape[axis] - 1, Math.floor(index)));
  const rgb = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));

  // Both axes of a plane run backwards on screen, which puts the patient's left on the right.
  function plane(figure) {
    const axis = Number(figure.dataset.axis);
    const [u, v] = [0, 1, 2].filter((other) => other !== axis);
    const sideMm = Math.max(...shape.map((size, i) => size * spacing[i]));
    const [width, height] = [u, v].map((i) => (0.92 * shape[i] * spacing[i]) / sideMm);
    return { axis, u, v, width, height, left: (1 - width) / 2, top: (1 - height) / 2 };
  }

  function paintSlice({ u, v }) {
    const slice = new ImageData(shape[u], shape[v]);
    const colors = layers.map(({ boxes }) => boxes.map((box) => box.checked && rgb(box.dataset.color)));
    const scan = scans[backdrop?.selectedIndex ?? 0];
    const voxel = [...focus];
    let offset = 0;
    for (voxel[v] = shape[v] - 1; voxel[v] >= 0; voxel[v]--) {
      for (voxel[u] = shape[u] - 1; voxel[u] >= 0; voxel[u]--, offset += 4) {
        const gray = scan(voxel);
        let pixel = [gray, gray, gray];
        layers.forEach((layer, index) => {
          const color = colors[index][layer.at(voxel) - 1];
          // Later layers hold small structures, which need a stronger colour to be seen.
          const share = color && Math.min(1, ((index ? 2 : 1) * opacity.value) / 100);
          if (color) pixel = color.map((part) => gray + share * (part - gray));
        });
        slice.data.set([...pixel, 255], offset);
      }
    }
    const painted = new OffscreenCanvas(slice.width, slice.height);
    painted.getContext("2d").putImageData(slice, 0, 0);
    return painted;
  }

  function draw(figure) {
    const view = plane(figure);
    const canvas = figure.querySelector("canvas");
    const side = (canvas.width = canvas.height = 720);
    const box = [view.left, view.top, view.width, view.height].map((share) => share * side);
    canvas.getContext("2d").drawImage(paintSlice(view), ...box);
    const slider = figure.querySelector("input");
    if (slider) {
      slider.value = focus[view.axis];
      figure.querySelector("output").value = `${focus[view.axis] + 1} / ${shape[view.axis]}`;
    }
  }
  const drawAll = () => figures.forEach(draw);

  for (const figure of figures.filter((figure) => figure.querySelector("input"))) {
    const { axis, u, v, left, top, width, height } = plane(figure);
    const canvas = figure.querySelector("canvas");
    const goTo = (index) => {
      focus[axis] = clamp(axis, index);
      draw(figure);
    };
    figure.querySelector("input").addEventListener("input", (event) => goTo(event.target.valueAsNumber));
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      goTo(focus[axis] - Math.sign(event.deltaY));
    }, { passive: false });
    canvas.addEventListener("click", (event) => {
      focus[u] = clamp(u, shape[u] * (1 - (event.offsetX / canvas.clientWidth - left) / width));
      focus[v] = clamp(v, shape[v] * (1 - (event.offsetY / canvas.clientHeight - top) / height));
      drawAll();
    });
  }
  viewer.querySelector(".legend")?.addEventListener("input", drawAll);
  drawAll();
}

addEventListener("load", () => document.querySelectorAll(".viewer").forEach(startViewer));
