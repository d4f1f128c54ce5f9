// What both charts are: an element that redraws as it is resized, with a crosshair for pointer and keyboard.
// A chart supplies draw(), point(event), press(event) and move(at).

export class CrosshairElement extends HTMLElement {
  connectedCallback() {
    this.tabIndex = 0;
    this.setAttribute("role", "group");
    this.onpointermove = this.onpointerdown = (event) => this.point(event);
    this.onpointerleave = () => this.matches(":focus") || this.move(null);
    this.onblur = () => this.move(null);
    this.onkeydown = (event) => this.press(event);
    this.resizing = new ResizeObserver(() => this.clientWidth !== this.width && this.draw());
    this.resizing.observe(this);
    this.draw();
  }

  disconnectedCallback() {
    this.resizing.disconnect();
  }
}
