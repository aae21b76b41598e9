const tip = document.getElementById("tip");

function showTip(_handler, event, _item, text) {
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  const { clientWidth, clientHeight } = document.documentElement;
  const left = Math.min(event.clientX + 14, clientWidth - tip.offsetWidth - 8);
  const below = event.clientY + 14;
  const top = below + tip.offsetHeight < clientHeight ? below : below - tip.offsetHeight - 28;
  tip.style.left = `${Math.max(left, 0)}px`;
  tip.style.top = `${Math.max(top, 0)}px`;
}

function setUp(chart) {
  const plot = chart.querySelector(".plot");
  const slider = chart.querySelector("input");
  const source = chart.querySelector("script").textContent;
  let drawn;
  let width = 0;
  let queue = Promise.resolve(); // one change at a time, in order

  async function draw() {
    if (!plot.clientWidth || plot.clientWidth === width) return;
    width = plot.clientWidth;
    const spec = { ...JSON.parse(source), width };
    for (const parameter of spec.params ?? []) {
      if (parameter.name === "room") parameter.value = width;
      if (parameter.name === "step") parameter.value = slider.valueAsNumber;
    }
    drawn?.finalize();
    // `ast` interprets Vega's expressions, as the page's policy forbids compiling text to code.
    const options = { mode: "vega-lite", renderer: "svg", actions: false, ast: true };
    drawn = await vegaEmbed(plot, spec, { ...options, tooltip: showTip });
    chart.classList.add("drawn");
  }

  new ResizeObserver(() => (queue = queue.then(draw))).observe(plot);
  slider?.addEventListener("input", () => {
    const stop = JSON.parse(slider.dataset.stops)[slider.valueAsNumber];
    chart.querySelector("output").textContent = slider.ariaValueText = stop;
    queue = queue.then(() => drawn?.view.signal("step", slider.valueAsNumber).runAsync());
  });
}

document.querySelectorAll(".chart").forEach(setUp);
addEventListener("scroll", () => (tip.hidden = true));

// In a notebook, the frame grows to hold the page.
if (window.frameElement) {
  const fit = () => (frameElement.style.height = `${document.body.offsetHeight + 2}px`);
  new ResizeObserver(() => requestAnimationFrame(fit)).observe(document.body);
}
