// Shows a chart's values under the pointer or the arrow keys. It listens on the document, so charts may come and go.
(() => {
  const MOST_ROWS = 10;
  const parsed = new WeakMap();
  let shown = null;

  const element = (name, className, ...children) => {
    const made = Object.assign(document.createElement(name), { className });
    made.append(...children);
    return made;
  };
  const least = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best));
  const plotOf = (event) => event.target.closest?.(".chart-plot");

  // A point is [share across, share up, x as text, y as text], and may end with a name of its own.
  function pointsOf(plot) {
    if (!parsed.has(plot)) {
      const points = JSON.parse(plot.dataset.series).flatMap((series) =>
        series.points.map(([across, up, x, y, name = series.name]) => ({ series, across, up, x, y, name })));
      parsed.set(plot, points.sort((a, b) => a.across - b.across));
    }
    return parsed.get(plot);
  }

  // The point itself, and where each other line is at that moment.
  function companions(plot, point) {
    if ("scatter" in plot.dataset) return [point];
    const lines = Map.groupBy(pointsOf(plot), (other) => other.series);
    return [...lines.values()]
      .filter((line) => line[0].across <= point.across && point.across <= line.at(-1).across)
      .map((line) => (line.includes(point) ? point : least(line, (other) => Math.abs(other.across - point.across))))
      .sort((a, b) => Math.abs(a.up - point.up) - Math.abs(b.up - point.up))
      .slice(0, MOST_ROWS)
      .sort((a, b) => b.up - a.up);
  }

  function hide() {
    shown?.cursor.remove();
    shown = null;
  }

  function show(plot, point) {
    hide();
    const rule = element("div", "chart-rule");
    const tip = element("div", "chart-tip", element("div", "", `${plot.dataset.across} ${point.x}`));
    const cursor = element("div", "chart-cursor", rule, tip);
    rule.style.left = `${100 * point.across}%`;
    tip.role = "status";
    for (const { series, across, up, y, name } of companions(plot, point)) {
      const dot = element("div", `chart-dot ${series.look}`);
      Object.assign(dot.style, { left: `${100 * across}%`, bottom: `${100 * up}%` });
      cursor.append(dot);
      const swatch = element("i", `chart-swatch ${series.look}`);
      tip.append(element("div", "", swatch, element("span", "", name), element("b", "", y)));
    }
    plot.append(cursor);
    const at = point.across * plot.clientWidth;
    const left = point.across < 0.5 ? at + 12 : at - 12 - tip.offsetWidth;
    tip.style.left = `${Math.max(-24, Math.min(left, plot.clientWidth - tip.offsetWidth))}px`;
    shown = { plot, point, cursor };
  }

  function follow(event) {
    const plot = plotOf(event);
    if (!plot) return hide();
    const box = plot.getBoundingClientRect();
    // Along a line the pointer picks a moment, and its height only breaks ties.
    const weight = "scatter" in plot.dataset ? 1 : 0.01;
    show(plot, least(pointsOf(plot), ({ across, up }) => Math.hypot(
      box.left + across * box.width - event.clientX, weight * (box.bottom - up * box.height - event.clientY))));
  }

  document.addEventListener("pointermove", follow);
  document.addEventListener("pointerdown", follow);
  document.addEventListener("focusout", (event) => plotOf(event) === shown?.plot && hide());
  document.addEventListener("keydown", (event) => {
    const plot = plotOf(event);
    if (!plot) return;
    if (event.key === "Escape") return hide();
    const points = pointsOf(plot);
    const stops = "scatter" in plot.dataset ? points : points.filter((point, at) => point.across !== points[at - 1]?.across);
    const now = shown?.plot === plot ? stops.indexOf(shown.point) : -1;
    const next = { ArrowRight: now + 1, ArrowLeft: now < 0 ? Infinity : now - 1, Home: 0, End: Infinity }[event.key];
    if (next === undefined) return;
    event.preventDefault();
    show(plot, stops[Math.max(0, Math.min(next, stops.length - 1))]);
  });
})();
