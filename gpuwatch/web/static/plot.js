// Curves by epoch or step, over one scale. A line is {label, tone, points: [[position, value]], best}.

import { CrosshairElement } from "./crosshair.js";
import { h, patch, s } from "./dom.js";
import * as f from "./format.js";
import { lossScale, nearest, pathOf } from "./series.js";

const [LEFT, RIGHT, TOP, HEIGHT, AXIS] = [52, 14, 30, 170, 26];

export const finiteValues = (lines) =>
  lines.flatMap((line) => line.points.map(([, value]) => f.number(value))).filter(Number.isFinite);

// At most that many round counts between the two.
function counts(first, last, most) {
  const least = Math.max(1, (last - first) / Math.max(1, most));
  const unit = 10 ** Math.floor(Math.log10(least));
  const step = unit * ([1, 2, 5].find((each) => each * unit >= least) ?? 10);
  const start = Math.ceil(first / step);
  return Array.from({ length: Math.floor(last / step) - start + 1 }, (_, at) => (start + at) * step);
}

class CurvePlot extends CrosshairElement {
  at = null; // the index of the crosshair's position

  point(event) {
    const x = event.clientX - this.getBoundingClientRect().left;
    this.move(nearest(this.stops.map(this.x), x));
  }

  takeFrom({ given }) {
    if (JSON.stringify(given) !== JSON.stringify(this.given)) {
      this.given = given;
      this.draw();
    }
    return this;
  }

  draw() {
    const { name, axis, lines, log, range } = this.given;
    this.setAttribute("aria-label", `${name} by ${axis}. Hover, or use ← →.`);
    this.width = this.clientWidth;
    const positions = lines.flatMap((line) => line.points.map(([position]) => position));
    this.stops = [...new Set(positions)].sort((a, b) => a - b);
    const [first, last, right] = [this.stops[0], this.stops.at(-1), this.width - RIGHT];
    const scale = lossScale(range ?? finiteValues(lines), log);
    const tenth = (value) => Math.round(10 * value) / 10;
    this.x = (at) => tenth(LEFT + (right - LEFT) * (last > first ? (at - first) / (last - first) : 0.5));
    this.y = (value) => tenth(TOP + HEIGHT * (1 - scale.part(value)));
    const ticks = counts(first, last, (right - LEFT) / 60);
    const grid = [
      ...ticks.map((at) => `M${this.x(at)} ${TOP}v${HEIGHT}`),
      ...scale.ticks.map(([value]) => `M${LEFT} ${this.y(value)}H${right}`),
    ];
    const tick = (x, y, anchor, text) => s("text", { class: "tick", x, y, "text-anchor": anchor }, text);
    const picture = s(
      "svg",
      { width: this.width, height: TOP + HEIGHT + AXIS },
      s("text", { class: "name", x: LEFT, y: TOP - 12 }, name),
      tick(right, TOP - 12, "end", `by ${axis}`),
      s("path", { class: "grid", d: grid.join("") }),
      scale.ticks.map(([value, label]) => tick(LEFT - 8, this.y(value) + 4, "end", label)),
      ticks.map((at) => tick(this.x(at), TOP + HEIGHT + 17, "middle", String(at))),
      lines.map((line) => this.line(line)).reverse(),
      s("g", { class: "cursor", "data-key": "cursor" }),
    );
    patch(this, [picture, h("p", { class: "readout", "aria-live": "polite" })]);
    this.move(this.at !== null && this.at < this.stops.length ? this.at : null);
  }

  // A ring marks its best value, and a cross at the top where it first was no number.
  line({ tone, label, points, best }) {
    const all = points.map(([time, value], at) => ({ time, value: f.number(value), joined: at > 0 }));
    const broken = all.find((point) => !Number.isFinite(point.value));
    const top = all.find((point) => point.value === best);
    return s(
      "g",
      { class: `curve ${tone}` },
      s("title", null, label),
      s("path", { class: "line", d: pathOf(all, this.x, this.y, 0).stroke }),
      top && s("circle", { class: "ring", cx: this.x(top.time), cy: this.y(best), r: 3.5 }),
      broken && s("path", { class: "cross", d: `M${this.x(broken.time) - 4} ${TOP - 4}l8 8m0-8l-8 8` }),
    );
  }

  press(event) {
    const [end, stride] = [this.stops.length - 1, event.shiftKey ? 10 : 1];
    const moves = {
      ArrowLeft: this.at === null ? end : Math.max(0, this.at - stride),
      ArrowRight: this.at === null ? 0 : Math.min(end, this.at + stride),
      Home: 0,
      End: end,
      Escape: null,
    };
    if (!Object.hasOwn(moves, event.key) || event.ctrlKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.move(moves[event.key]);
  }

  move(at) {
    this.at = at;
    const { axis, lines, legend } = this.given;
    const entry = (line, text) => h("span", { class: line.tone }, h("i", { class: "swatch" }), line.label, text);
    const [cursor, readout] = [".cursor", ".readout"].map((each) => this.querySelector(each));
    if (at === null) {
      patch(cursor, []);
      return patch(readout, legend ? lines.map((line) => entry(line)) : []);
    }
    const here = lines
      .map((line) => [line, line.points.find(([position]) => position === this.stops[at])?.[1]])
      .filter(([, value]) => f.known(value));
    const x = this.x(this.stops[at]);
    patch(cursor, [
      s("path", { class: "hair", d: `M${x} ${TOP}v${HEIGHT}` }),
      here.map(
        ([line, value]) =>
          Number.isFinite(value) && s("circle", { class: line.tone, cx: x, cy: this.y(value), r: 3.5 }),
      ),
    ]);
    return patch(readout, [
      h("strong", null, `${f.capital(axis)} ${this.stops[at]}`),
      here.map(([line, value]) => entry(line, h("b", null, ` ${f.loss(value)}`))),
    ]);
  }
}

customElements.define("curve-plot", CurvePlot);

// {name, axis, lines, log}, with `legend` to name the lines, and `range` for values to share a scale with.
export const plot = (given) =>
  Object.assign(h("curve-plot", { "data-key": `${given.name} ${given.axis}` }), { given });

export function groups(items, keyOf) {
  const found = new Map();
  for (const item of items) found.set(keyOf(item), [...(found.get(keyOf(item)) ?? []), item]);
  return [...found.values()];
}
