// A run's loss, GPU load, memory and temperature over one time axis, with its alerts and a crosshair.

import { CrosshairElement } from "./crosshair.js";
import { h, patch, s } from "./dom.js";
import * as f from "./format.js";
import { to } from "./link.js";
import { alertTone, glyph } from "./parts.js";
import { nearest, panelsOf, pathOf, pointAt } from "./series.js";

const [LEFT, RIGHT, TOP, HEAD, BELOW, AXIS] = [52, 14, 26, 30, 8, 24];
const HELP = "Hover, or focus the chart and use ← →. Page Up and Page Down jump between alerts.";

class RunChart extends CrosshairElement {
  at = null; // the crosshair's time

  connectedCallback() {
    this.setAttribute("aria-label", `Loss, GPU load, memory and temperature over time. ${HELP}`);
    super.connectedCallback();
  }

  takeFrom(other) {
    if (other.data !== this.data || other.log !== this.log) {
      Object.assign(this, { data: other.data, log: other.log, chosen: other.chosen });
      this.draw();
    }
    return this;
  }

  x(time) {
    const part = Math.max(0, Math.min(1, (time - this.start) / (this.end - this.start)));
    return Math.round(10 * (LEFT + part * (this.width - LEFT - RIGHT))) / 10;
  }

  draw() {
    Object.assign(this, panelsOf(this.data, this.log), { width: this.clientWidth });
    const ticks = f.timeTicks(this.start, this.end, Math.floor((this.width - LEFT) / 90));
    let y = TOP;
    for (const panel of this.panels) {
      panel.top = y + HEAD;
      panel.y = (value) => Math.round(10 * (panel.top + panel.height * (1 - panel.scale.part(value)))) / 10;
      y = panel.top + panel.height + BELOW;
    }
    this.bottom = y - BELOW;
    this.cursor = s("g", { class: "cursor", "data-key": "cursor" });
    const labels = ticks.filter(([time]) => this.x(time) < this.width - 26);
    const picture = s(
      "svg",
      { width: this.width, height: y + AXIS - BELOW },
      this.panels.map((panel) => this.panel(panel, ticks)),
      labels.map(([time, label]) =>
        s("text", { class: "tick", x: this.x(time), y: y + 10, "text-anchor": "middle" }, label),
      ),
      this.data.alerts.map((alert) => this.mark(alert)).reverse(),
      this.cursor,
    );
    patch(this, [picture, h("p", { class: "readout", "aria-live": "polite" })]);
    this.move(this.at);
  }

  panel(panel, ticks) {
    const [right, bottom] = [this.width - RIGHT, panel.top + panel.height];
    const title = s("text", { class: "name", x: LEFT, y: panel.top - 9 }, panel.name);
    const group = (...parts) => s("g", { class: `panel ${panel.id}`, "data-key": panel.id }, title, parts);
    if (!panel.lines.length)
      return group(s("text", { class: "tick", x: LEFT, y: panel.top + 10 }, panel.absent));
    const grid = ticks.map(([time]) => `M${this.x(time)} ${panel.top}V${bottom}`);
    const rules = panel.scale.ticks.map(([value]) => `M${LEFT} ${panel.y(value)}H${right}`);
    return group(
      s("path", { class: "grid", d: [...grid, ...rules].join("") }),
      panel.scale.ticks.map(([value, label]) =>
        s("text", { class: "tick", x: LEFT - 8, y: panel.y(value) + 4, "text-anchor": "end" }, label),
      ),
      panel.broken.map(([from, until, label], at) => {
        const wide = Math.max(3, this.x(until) - this.x(from));
        const inside =
          wide > 40
            ? { x: this.x(from) + wide / 2, "text-anchor": "middle" }
            : { x: this.x(from) - 5, "text-anchor": "end" };
        return s(
          "g",
          { class: "broken" },
          s("rect", { x: this.x(from), y: panel.top, width: wide, height: panel.height }),
          (wide > 40 || at === 0) && s("text", { ...inside, y: panel.top + panel.height / 2 + 4 }, label),
        );
      }),
      panel.lines.map((line, at) => {
        const { stroke, area } = pathOf(line.points, (time) => this.x(time), panel.y, bottom);
        return s(
          "g",
          { class: panel.lines.length > 1 ? `card-${at % 8}` : null },
          panel.lines.length === 1 && s("path", { class: "area", d: area }),
          s("path", { class: "line", d: stroke }),
        );
      }),
    );
  }

  mark(alert) {
    const x = this.x(alert.time);
    const kind = `mark ${alertTone(alert)}${alert.id === this.chosen ? " chosen" : ""}`;
    return s(
      "a",
      {
        class: kind,
        href: to("alert", alert.id),
        "aria-label": `${f.clock(alert.time)} ${alert.title}`,
        "data-key": alert.id,
      },
      s("title", null, alert.title),
      s("path", {
        class: "stem",
        d: this.panels
          .map((panel, at) => `M${x} ${at ? panel.top : 22}V${panel.top + panel.height}`)
          .join(""),
      }),
      s(
        "g",
        { class: `icon ${alertTone(alert)}`, transform: `translate(${x - 10} 2) scale(1.25)` },
        glyph(alertTone(alert)),
      ),
    );
  }

  point(event) {
    const part = (event.clientX - this.getBoundingClientRect().left - LEFT) / (this.width - LEFT - RIGHT);
    const time = this.start + Math.max(0, Math.min(1, part)) * (this.end - this.start);
    const stop = this.stops[nearest(this.stops, time)];
    this.move(Math.abs(this.x(stop) - this.x(time)) < 12 ? stop : time);
  }

  press(event) {
    if (event.target !== this || event.ctrlKey || event.altKey || event.metaKey) return;
    const now = this.at ?? this.end;
    const stride = ((this.end - this.start) / 100) * (event.shiftKey ? 10 : 1);
    const alerts = this.data.alerts.map((alert) => alert.time).sort((a, b) => a - b);
    const moves = {
      ArrowLeft: () =>
        this.at === null ? this.end : (this.stops.findLast((time) => time <= now - stride) ?? this.start),
      ArrowRight: () =>
        this.at === null ? this.start : (this.stops.find((time) => time >= now + stride) ?? this.end),
      Home: () => this.start,
      End: () => this.end,
      PageUp: () => alerts.findLast((time) => time < (this.at ?? Infinity)) ?? this.at,
      PageDown: () => alerts.find((time) => time > (this.at ?? -Infinity)) ?? this.at,
      Escape: () => null,
    };
    if (event.key === "Enter" && this.alertsHere().length)
      location.hash = to("alert", this.alertsHere()[0].id);
    if (!Object.hasOwn(moves, event.key)) return;
    event.preventDefault();
    this.move(moves[event.key]());
  }

  alertsHere() {
    return this.at === null
      ? []
      : this.data.alerts.filter((alert) => Math.abs(this.x(alert.time) - this.x(this.at)) < 4);
  }

  // With no crosshair, each panel shows its last value.
  move(time) {
    this.at = time;
    const [parts, said] = [[], []];
    const slack = ((this.end - this.start) * 6) / this.width;
    if (time !== null)
      parts.push(s("path", { class: "hair", d: `M${this.x(time)} ${TOP + HEAD}V${this.bottom}` }));
    for (const panel of this.panels.filter((each) => each.lines.length)) {
      const spans = panel.lines.map((line, at) => {
        const point = time === null ? line.points.at(-1) : pointAt(line.points, time, slack);
        const kind = panel.lines.length > 1 ? `card-${at % 8}` : "";
        const text = `${kind && `${line.name} `}${point ? panel.say(point, panel.lines.length > 1) : "no reading"}`;
        if (time !== null && Number.isFinite(point?.value)) {
          parts.push(
            s("circle", {
              class: `${panel.id} ${kind}`,
              cx: this.x(point.time),
              cy: panel.y(point.value),
              r: 3.5,
            }),
          );
        }
        said.push(`${panel.name} ${text}`);
        return s("tspan", { class: kind || null, dx: at ? 12 : null }, text);
      });
      parts.push(
        s(
          "text",
          { class: `value ${panel.id}`, x: this.width - RIGHT, y: panel.top - 9, "text-anchor": "end" },
          spans,
        ),
      );
    }
    patch(this.querySelector(".cursor"), parts);
    const readout = this.querySelector(".readout");
    if (time === null) return patch(readout, [h("span", null, HELP)]);
    const when = `${f.day(time)}, ${f.exactClock(time)}, ${f.duration(time - this.start)} in`;
    const alerts = this.alertsHere().map((alert) => h("b", { class: alertTone(alert) }, ` ${alert.title}`));
    return patch(readout, [
      h("strong", null, when),
      alerts,
      h("span", { class: "spoken" }, `. ${said.join(", ")}`),
    ]);
  }
}

customElements.define("run-chart", RunChart);

export function chart(data, log, chosen = null) {
  return Object.assign(h("run-chart", { "data-key": `${data.run.id} ${chosen}` }), { data, log, chosen });
}
