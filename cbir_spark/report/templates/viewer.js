// The dialog in which every page enlarges its cards. Users' text is only ever copied as nodes.
const RING_SHARE = 0.05, ZOOM_STEP = 1.5, MOST_ZOOM = 64, DRAG_PIXELS = 4, NOTICE_MS = 6000;
const number = (value) => value.toLocaleString("en");
const counted = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const pictureOf = (figure) => ({ ...JSON.parse(figure.dataset.picture), figure });

/** Shows a message for a while, on the page and in any dialog over it. */
function notify(root, text) {
  const write = (words) => root.querySelectorAll(".notice").forEach((one) => (one.textContent = words));
  write(text);
  clearTimeout(root.noticeTimer);
  root.noticeTimer = setTimeout(() => write(""), NOTICE_MS);
}

/**
 * One picture at full width, or a pair: side by side, or one over the other to flick between.
 * Its owner has `enlarge(pictures)`, which gives their `previews` and `comparison`, and `browse(by)`.
 */
class Viewer {
  constructor(dialog, owner) {
    Object.assign(this, { dialog, owner, flicked: null, isMarked: true, shown: [] });
    this.svgs = [...dialog.querySelectorAll(".stage svg")];
    this.sides = [...dialog.querySelectorAll(".side")];
    this.listen();
  }

  /** The thumbnails show at once, and the files when they come. */
  async open(figures) {
    const shown = figures.map(pictureOf), [first, second] = shown;
    const isIdentical = first.hash === second?.hash;
    const comparison = isIdentical ? { alignment: [1, 0, 0, 1, 0, 0] } : null;
    Object.assign(this, { shown, isIdentical, comparison, previews: null, zoom: 1, centre: [0.5, 0.5], onBox: null, box: null });
    this.draw();
    if (!this.dialog.open) this.dialog.showModal();
    const found = await this.owner.enlarge(shown);
    if (this.shown !== shown) return;
    Object.assign(this, { previews: found.previews, comparison: comparison ?? found.comparison, trouble: found.trouble });
    this.draw();
  }

  /** Lets the user draw a box on the first picture, and gives its corners in that one's pixels. */
  askForBox(onBox) {
    this.change({ onBox: this.onBox ? null : onBox, box: null });
  }

  change(state) {
    Object.assign(this, state).draw();
  }

  flick() {
    if (this.comparison) this.change({ flicked: this.flicked === 0 ? 1 : 0 });
  }

  /** The point `about`, in shares of the first picture, stays where it is. */
  zoomBy(factor, about = this.centre) {
    const zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    this.moveTo(this.centre.map((share, axis) => about[axis] + ((share - about[axis]) * this.zoom) / zoom), zoom);
  }

  moveTo(centre, zoom = this.zoom) {
    this.change({ zoom, centre: centre.map((share) => clamp(share, 0.5 / zoom, 1 - 0.5 / zoom)) });
  }

  get isAligned() {
    return !!this.comparison && this.flicked !== null;
  }

  /** From the first picture's pixels to those of the frame that a side shows. */
  toFrame(at) {
    if (!at || this.isAligned) return new DOMMatrix();
    const [first, second] = this.shown.map((one) => one.size);
    return new DOMMatrix(this.comparison?.alignment ?? [second[0] / first[0], 0, 0, second[1] / first[1], 0, 0]);
  }

  draw() {
    const { dialog, shown, comparison, previews } = this, flicked = this.isAligned ? this.flicked : null;
    const control = (name) => dialog.querySelector(`button[data-do=${name}]`);
    dialog.classList.toggle("single", shown.length === 1);
    dialog.classList.toggle("zoomed", this.zoom > 1);
    dialog.classList.toggle("boxing", !!this.onBox);
    control("flick").disabled = !comparison;
    control("mark").disabled = !comparison?.place;
    control("flick").ariaPressed = flicked !== null;
    control("sideBySide").ariaPressed = flicked === null;
    control("mark").ariaPressed = this.isMarked;
    this.sides.forEach((side, at) => {
      this.svgs[at].toggleAttribute("hidden", !shown[at] || (flicked ?? at) !== at);
      side.hidden = !shown[at];
      side.classList.toggle("showing", flicked === at);
      if (shown[at]) {
        this.drawPicture(at);
        this.drawSide(at);
      }
    });
    dialog.querySelector(".source").textContent = [
      this.onBox && "Drag a box over what to look for.",
      this.isIdentical && "The two files have the same bytes.",
      comparison?.frame && `This is frame ${comparison.frame + 1}, in which they differ most.`,
      comparison?.place && this.isMarked && "The ring is where they differ most.",
      previews && shown.length > 1 && !comparison && "The two could not be aligned.",
      !previews && "Reading the file…",
      previews && !previews.every(Boolean) && (this.trouble ?? "Only the stored thumbnail is on this page."),
    ].filter(Boolean).join(" ");
    this.owner.drawn?.();
  }

  /** When aligned, both lie in the first one's frame. */
  drawPicture(at) {
    const svg = this.svgs[at], picture = this.shown[at], { isAligned, zoom } = this;
    const set = (selector, values) => {
      const element = svg.querySelector(selector);
      // Setting a picture's address again would decode it again.
      for (const name in values) if (element.getAttribute(name) !== `${values[name]}`) element.setAttribute(name, values[name]);
    };
    const [width, height] = picture.size, preview = this.previews?.[at];
    const [left, top, right, bottom] = preview ? [0, 0, 1, 1] : picture.box;
    const frame = this.shown[isAligned ? 0 : at].size, toFrame = this.toFrame(at);
    const middle = new DOMPoint(...this.centre.map((share, axis) => share * this.shown[0].size[axis])).matrixTransform(toFrame);
    const corner = [middle.x, middle.y].map((place, axis) => clamp(place - frame[axis] / zoom / 2, 0, frame[axis] * (1 - 1 / zoom)));
    svg.setAttribute("viewBox", [...corner, ...frame.map((side) => side / zoom)].join(" "));
    set("g", { transform: isAligned && at ? new DOMMatrix(this.comparison.alignment).inverse() : "" });
    set("rect", { width, height, fill: picture.border ?? "none" });
    set("image", {
      href: preview ?? picture.figure.querySelector("img").src,
      x: left * width,
      y: top * height,
      width: (right - left) * width,
      height: (bottom - top) * height,
    });
    const place = this.isMarked && this.comparison?.place;
    const centre = new DOMPoint(...(place || [])).matrixTransform(toFrame);
    set("circle", { cx: centre.x, cy: centre.y, r: place ? RING_SHARE * Math.max(...frame) : 0 });
    const [x, y, toX, toY] = (!at && this.box) || [0, 0, 0, 0];
    set(".box", { x, y, width: toX - x, height: toY - y });
  }

  drawSide(at) {
    const side = this.sides[at], { path, figure } = this.shown[at];
    const lines = [...figure.querySelectorAll("figcaption > div")].map((line) => line.cloneNode(true));
    lines[0].textContent = path;
    side.querySelector(".facts").replaceChildren(...lines);
    side.querySelector(":scope > img")?.remove();
    const src = this.isMarked && this.comparison?.closeUps?.[at];
    if (src) side.prepend(Object.assign(new Image(), { src, alt: "Where they differ most" }));
  }

  /** Where a pointer is, in shares of the first picture. */
  placeOf({ clientX, clientY }, at) {
    const toScreen = DOMMatrix.fromMatrix(this.svgs[at].getScreenCTM()).multiply(this.toFrame(at));
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(toScreen.inverse());
    return [x / this.shown[0].size[0], y / this.shown[0].size[1]];
  }

  /** A drag draws a box or moves the picture. A click flicks a pair, and zooms a single picture. */
  follow(svg, down, at) {
    const start = this.placeOf(down, at), listening = new AbortController(), { signal } = listening;
    let isDrag = false;
    svg.setPointerCapture(down.pointerId);
    svg.addEventListener("pointermove", (event) => {
      isDrag ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > DRAG_PIXELS;
      if (!isDrag) return;
      const now = this.placeOf(event, at);
      if (!this.onBox) return this.moveTo(this.centre.map((share, axis) => share + start[axis] - now[axis]));
      const ends = (pick) => this.shown[0].size.map((side, axis) => Math.round(side * clamp(pick(start[axis], now[axis]), 0, 1)));
      this.change({ box: [...ends(Math.min), ...ends(Math.max)] });
    }, { signal });
    svg.addEventListener("pointercancel", () => listening.abort(), { signal });
    svg.addEventListener("pointerup", () => {
      listening.abort();
      const { box, onBox } = this;
      if (onBox) return box && box[2] > box[0] && box[3] > box[1] && onBox(box);
      if (isDrag) return;
      if (this.shown.length > 1) this.flick();
      else this.zoomBy(this.zoom > 1 ? 0 : 2 * ZOOM_STEP, start);
    }, { signal });
  }

  listen() {
    const { dialog, owner } = this;
    const actions = {
      flick: () => this.flick(),
      sideBySide: () => this.change({ flicked: null }),
      mark: () => this.change({ isMarked: !this.isMarked }),
      back: () => owner.browse(-1),
      forward: () => owner.browse(1),
      // Where a ring is shown, that is what there is to see.
      zoomIn: () => this.zoomBy(ZOOM_STEP, (this.zoom === 1 && this.isMarked && this.comparison?.place?.map((place, axis) => place / this.shown[0].size[axis])) || undefined),
      zoomOut: () => this.zoomBy(1 / ZOOM_STEP),
      close: () => dialog.close(),
    };
    const keys = { arrowleft: "back", arrowright: "forward", f: "flick", s: "sideBySide", d: "mark", "+": "zoomIn", "=": "zoomIn", "-": "zoomOut" };
    dialog.addEventListener("click", ({ target }) => actions[target.closest("[data-do]")?.dataset.do]?.());
    dialog.addEventListener("keydown", (event) => {
      const action = actions[keys[event.key.toLowerCase()]];
      if (!action || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
      event.preventDefault();
      event.stopPropagation();
      action();
    });
    this.svgs.forEach((svg, at) => {
      svg.addEventListener("pointerdown", (event) => event.isPrimary && !event.button && this.follow(svg, event, at));
      svg.addEventListener("wheel", (event) => {
        event.preventDefault();
        this.zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 100, -1, 1), this.placeOf(event, at));
      }, { passive: false });
    });
  }
}
