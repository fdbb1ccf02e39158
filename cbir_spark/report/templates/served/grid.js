// The whole collection as one grid. Only the rows on the screen exist, and cards come in blocks.
const BLOCK = 100, BLOCKS_KEPT = 30, BLOCKS_AT_ONCE = 2, CAPTION = 50, GAP = 8;
const TALLEST = 12e6; // Pixels. Browsers cut off an element at 18 million or more.

class Grid {
  /** Its owner has `tiles(offset, limit)`, which gives figures, and `scrolledTo(position)`. */
  constructor(root, owner) {
    Object.assign(this, { root, owner, cards: root.firstElementChild, total: 0, blocks: new Map(), loading: new Set() });
    const redraw = () => (this.frame ??= requestAnimationFrame(() => this.draw()));
    addEventListener("scroll", redraw, { passive: true });
    addEventListener("resize", redraw);
  }

  /** Starts afresh, with the image at this position in the first row. Null stays where it is. */
  show(total, position) {
    Object.assign(this, { total, blocks: new Map(), loading: new Set() });
    this.root.hidden = !total;
    if (!total) return this.cards.replaceChildren();
    this.measure();
    if (position !== null) this.scrollTo(position);
    this.draw();
  }

  measure() {
    const width = this.root.clientWidth, least = width < 600 ? 105 : 150;
    this.columns = Math.max(Math.floor((width + GAP) / (least + GAP)), 1);
    this.step = Math.ceil((width + GAP) / this.columns - GAP) + CAPTION;
    const whole = Math.ceil(this.total / this.columns) * this.step, height = Math.min(whole, TALLEST);
    // In a grid that is too tall, a pixel of scrolling moves the rows further.
    this.gearing = whole > height ? (whole - innerHeight) / (height - innerHeight) : 1;
    this.root.style.height = `${height}px`;
    Object.assign(this.cards.style, { gridTemplateColumns: `repeat(${this.columns}, minmax(0, 1fr))`, gridAutoRows: `${this.step}px` });
  }

  scrollTo(position) {
    const row = Math.floor(position / this.columns);
    scrollTo(0, row && scrollY + this.root.getBoundingClientRect().top + Math.ceil((row * this.step) / this.gearing));
  }

  draw() {
    this.frame = null;
    if (!this.total || !this.root.offsetParent) return;
    this.measure();
    const scrolled = Math.max(-this.root.getBoundingClientRect().top, 0), top = scrolled * this.gearing;
    const firstRow = Math.max(Math.floor(top / this.step) - 1, 0), rows = Math.ceil(innerHeight / this.step) + 3;
    const start = firstRow * this.columns, end = Math.min(start + rows * this.columns, this.total);
    const figures = [];
    for (let at = start; at < end; at++) {
      figures.push(this.figureAt(at) ?? element("figure", {}, element("div", { className: "well" })));
    }
    // A card that stays is not touched, so that it keeps the focus.
    for (const old of [...this.cards.children]) if (!figures.includes(old)) old.remove();
    figures.forEach((figure, at) => this.cards.children[at] === figure || this.cards.insertBefore(figure, this.cards.children[at] ?? null));
    this.cards.style.transform = `translateY(${firstRow * this.step - (top - scrolled)}px)`;
    const [first, last] = [start, end - 1].map((at) => Math.floor(at / BLOCK));
    for (const block of [...Array(last - first + 1).keys()].map((at) => first + at).concat(last + 1, first - 1)) {
      if (this.loading.size < BLOCKS_AT_ONCE) this.load(block);
    }
    this.owner.scrolledTo(Math.floor(top / this.step) * this.columns);
  }

  figureAt(position) {
    return this.blocks.get(Math.floor(position / BLOCK))?.[position % BLOCK];
  }

  async load(block) {
    const { blocks, loading } = this;
    if (block < 0 || block * BLOCK >= this.total || blocks.has(block) || loading.has(block)) return;
    loading.add(block);
    const figures = await this.owner.tiles(block * BLOCK, BLOCK);
    loading.delete(block);
    if (!figures || blocks !== this.blocks) return;
    figures.forEach((figure, at) => (figure.position = block * BLOCK + at));
    blocks.set(block, figures);
    const away = (other) => Math.abs(other - block);
    if (blocks.size > BLOCKS_KEPT) blocks.delete([...blocks.keys()].sort((a, b) => away(b) - away(a))[0]);
    this.draw();
  }

  /** The card before or after one, which the grid scrolls to. */
  async beside(figure, by) {
    const position = figure.position + by;
    if (position < 0 || position >= this.total) return null;
    await this.load(Math.floor(position / BLOCK));
    if (!this.figureAt(position)?.isConnected) this.scrollTo(position);
    return this.figureAt(position);
  }
}
