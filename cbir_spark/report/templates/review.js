// The review: filtering, paging, the keys and the totals. Users' text is in the markup already.
const CARDS_IN_AN_ITEM = 24, MORE_CARDS = 200;
const greatest = (item, name) => item.entries.reduce((most, { file }) => Math.max(most, file[name]), 0);
const ORDERS = {
  doubt: () => 0,
  bytes: (item) => -greatest(item, "bytes"),
  count: (item) => -item.entries.length,
  time: (item) => -greatest(item, "time"),
  path: (item) => item.entries[0].file.path,
};

function inBytes(size) {
  const step = clamp(Math.floor(Math.log10(size) / 3), 0, 4);
  return step ? `${(size / 1000 ** step).toFixed(1)} ${" kMGT"[step]}B` : counted(size, "byte");
}

/** A subclass has `makeStore()`, `cardsOf(items)` and `enlarge(pictures)`. The last two may take a while. */
class Review {
  constructor(root) {
    const data = JSON.parse(root.querySelector("script").textContent), seen = new Set();
    for (const file of data.files) {
      file.id = seen.has(file.path) ? `\0${file.path}` : file.path;
      seen.add(file.path);
    }
    this.items = data.items.map((entries, at) => {
      const item = { number: at, limit: CARDS_IN_AN_ITEM };
      item.entries = entries.map((entry) => ({ ...entry, item, file: data.files[entry.file], original: data.files[entry.original] }));
      return item;
    });
    Object.assign(this, { root, data, number: 1, visible: [], entryOf: new WeakMap(), listening: new AbortController() });
  }

  async start(page = 1) {
    this.store = this.makeStore();
    this.decisions = new Decisions(this.data, this.store);
    this.viewer = new Viewer(this.find(".viewer"), this);
    this.listen();
    const shown = this.select(page);
    this.root.classList.add("live");
    await shown;
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  filters() {
    return JSON.stringify([".search", ".kind", ".order"].map((selector) => this.find(selector).value));
  }

  /** Filters, sorts and divides into pages. Only what a card shows of its own file is matched. */
  select(page = 1) {
    const { decisions, data } = this, fold = (text) => text.normalize("NFC").toLowerCase();
    const typed = fold(this.find(".search").value).trim(), kind = this.find(".kind").value, folder = fold(data.folder);
    const isKind = ({ file, kinds }) => {
      if (kind === "left out") return !decisions.keeps(file);
      return !kind || kinds.includes(kind) || (kind === "changed" && decisions.isChanged(file));
    };
    const isWholePath = folder.length > 1 && typed.startsWith(folder);
    const hasWords = (entry) =>
      isWholePath
        ? fold(entry.file.path).startsWith(typed)
        : (entry.text ??= fold(`${entry.file.path.slice(data.folder.length)}\n${entry.words}`)).includes(typed);
    for (const item of this.items) item.matching = item.entries.filter((entry) => isKind(entry) && (!typed || hasWords(entry)));

    const order = ORDERS[this.find(".order").value];
    const chosen = this.items.filter((item) => item.matching.length).map((item) => [order(item), item]);
    chosen.sort(([a], [b]) => (a > b) - (a < b));
    this.pages = [[]];
    let used = 0;
    for (const [, item] of chosen) {
      if (used >= data.screenful) {
        this.pages.push([]);
        used = 0;
      }
      this.pages.at(-1).push(item);
      used += Math.min(item.entries.length, CARDS_IN_AN_ITEM);
    }
    this.applied = this.filters();
    this.matching = new Set(chosen.flatMap(([, item]) => item.matching.map((entry) => entry.file)));
    this.find(".matching").textContent = `${counted(this.matching.size, "file matches", "files match")}:`;
    const textContent = this.items.length ? "No file matches this filter." : "There is nothing to review.";
    Object.assign(this.find(".empty"), { hidden: !!chosen.length, textContent });
    return this.turnTo(page);
  }

  async turnTo(page) {
    this.number = clamp(Math.round(page) || 1, 1, this.pages.length);
    const items = this.pages[this.number - 1], turn = (this.turning = {});
    this.visible = []; // No key acts on a card that is on its way out.
    const elements = await this.cardsOf(items);
    if (turn !== this.turning || !elements) return;
    this.visible = items.flatMap((item, at) => this.unfold(item, elements[at]));
    this.find(".items").replaceChildren(...elements);
    for (const pager of this.root.querySelectorAll(".pager")) {
      pager.querySelector(".page").value = this.number;
      pager.querySelector(".pages").textContent = number(this.pages.length);
    }
    this.refresh();
  }

  /** Of a large group: its first file, then those that match, then the others. */
  unfold(item, element) {
    const ordered = new Set([item.entries[0], ...item.matching, ...item.entries]);
    const shown = new Set([...ordered].slice(0, item.limit));
    element.querySelectorAll("figure").forEach((figure, at) => {
      const entry = Object.assign(item.entries[at], { figure });
      this.entryOf.set(figure, entry);
      figure.hidden = !shown.has(entry);
    });
    element.querySelector("[data-do=more]")?.remove();
    if (shown.size < ordered.size) {
      const more = element.appendChild(document.createElement("button"));
      more.textContent = `Show more of the other ${number(ordered.size - shown.size)}`;
      more.dataset.do = "more";
      more.onclick = () => {
        item.limit += MORE_CARDS;
        this.turnTo(this.number);
      };
    }
    return item.entries.filter((entry) => shown.has(entry));
  }

  refresh() {
    const { decisions } = this;
    for (const { figure, file, original, proved, otherLabel } of this.visible) {
      const keep = decisions.keeps(file), relabel = figure.querySelector(".relabel");
      Object.assign(figure.querySelector("input"), { checked: keep, disabled: !decisions.isOpen(file) });
      figure.classList.toggle("out", !keep);
      figure.classList.toggle("changed", decisions.isChanged(file));
      figure.classList.toggle("orphan", proved && !keep && !!original && !decisions.keeps(original));
      figure.classList.toggle("lost", decisions.isLost(file));
      if (relabel) relabel.ariaPressed = decisions.labelOf(file) === otherLabel;
    }
    this.find(".totals").textContent = this.totals();
    this.find("[data-do=undo]").disabled = !decisions.history.length;
    this.root.querySelectorAll(".others").forEach((box) => (box.checked = !!this.store.withOthers));
    if (this.viewer.dialog.open) this.drawn();
  }

  totals() {
    const { decisions } = this, count = (test) => decisions.files.filter(test).length;
    const out = decisions.files.filter((file) => !decisions.keeps(file)), unproved = out.filter((file) => !file.copyOf).length;
    const doubtful = count((file) => file.needsReview && decisions.keeps(file)), relabelled = count((file) => decisions.labelOf(file));
    const size = inBytes(out.reduce((sum, file) => sum + file.bytes, 0));
    return [
      `${counted(out.length, "file is", "files are")} left out${out.length ? ` (${size})` : ""}`,
      unproved && `${number(unproved)} of them with no proof`,
      doubtful && `${counted(doubtful, "copy is", "copies are")} kept for review`,
      relabelled && `${number(relabelled)} relabelled`,
      `${number(count((file) => decisions.isChanged(file)))} changed`,
    ].filter(Boolean).join(", ");
  }

  /** The viewer has drawn its pictures, and their checkboxes follow. */
  drawn() {
    this.viewer.shown.forEach(({ figure }, at) => {
      const { file } = this.entryOf.get(figure), side = this.viewer.sides[at], checked = this.decisions.keeps(file);
      Object.assign(side.querySelector("input"), { checked, disabled: !this.decisions.isOpen(file) });
      side.classList.toggle("out", !checked);
    });
  }

  /** Nothing shows until it is stored. */
  async settle(deciding, isOne) {
    try {
      const refused = await deciding;
      if (refused) notify(this.root, `A group must keep one file${isOne ? ". Keep another one first." : `, so ${number(refused)} stayed.`}`);
    } catch (error) {
      notify(this.root, `That was not saved. ${error.message}`);
    }
    this.refresh();
  }

  change(entry, wish) {
    if (this.visible.includes(entry) || (this.viewer.dialog.open && entry)) {
      this.settle(this.decisions.decide(() => [{ file: entry.file, ...wish(entry.file) }]), true);
    }
  }

  toggle(entry) {
    this.change(entry, (file) => ({ keep: !this.decisions.keeps(file) }));
  }

  relabel(entry) {
    if (entry?.otherLabel) this.change(entry, (file) => ({ label: this.decisions.labelOf(file) === entry.otherLabel ? null : entry.otherLabel }));
  }

  /** Last to first, so that what a group must keep is its best. */
  async decideAll(keep) {
    const { decisions } = this, grouped = [...decisions.groupsOf.keys()].filter((file) => this.matching.has(file));
    const wishes = [...new Set([...grouped, ...this.matching])].reverse().map((file) => ({ file, keep, label: keep === null ? null : undefined }));
    const { changes } = decisions.plan(wishes), out = changes.filter(({ step }) => step < 0);
    const unproved = out.filter(({ file }) => !file.copyOf).length;
    const loss = `${counted(out.length, "more file")} will be left out, and ${counted(unproved, "has", "have")} no proof that another file replaces it.`;
    if (keep === false && unproved && !(await this.ask(`${loss} Such a picture may be unique.`, "Leave them out"))) return;
    const decided = changes.filter(({ file }) => decisions.isChanged(file)).length;
    if (keep === null && decided && !(await this.ask(`This takes back ${counted(decided, "decision")}. ${loss}`, "Reset them"))) return;
    this.settle(decisions.decide(() => wishes));
  }

  /** In a dialog of our own, since a notebook's frame may forbid the browser's. */
  ask(question, yes) {
    const dialog = this.find(".question"), [cancel, confirm] = dialog.querySelectorAll("button");
    dialog.querySelector("p").textContent = question;
    confirm.textContent = yes;
    dialog.showModal();
    return new Promise((answer) => {
      for (const button of [cancel, confirm]) {
        button.onclick = () => {
          answer(button === confirm);
          dialog.close();
        };
      }
      dialog.oncancel = () => answer(false);
    });
  }

  /** To the next card, on the next page if need be. */
  async step(from, by) {
    const to = this.visible[this.visible.indexOf(from) + by];
    if (to || !this.pages[this.number - 1 + by]) return to;
    await this.turnTo(this.number + by);
    return this.visible.at(by > 0 ? 0 : -1);
  }

  /** To the nearest card of the row above or below. */
  climb(from, by) {
    const here = from.figure.getBoundingClientRect();
    const others = this.visible.map((entry) => [entry, entry.figure.getBoundingClientRect()]);
    const away = ([, box]) => 10 * Math.abs(box.top - here.top) + Math.abs(box.left - here.left);
    const beyond = others.filter(([, box]) => by * (box.top - here.top) > 1);
    return beyond.sort((a, b) => away(a) - away(b))[0]?.[0];
  }

  focus(entry) {
    const box = entry?.figure.querySelector("input");
    (box?.disabled ? entry.figure.querySelector("button") : box)?.focus({ preventScroll: true });
    entry?.figure.scrollIntoView({ block: "nearest" });
  }

  /** A copy shows beside its original, and an original beside its first copy. */
  open(entry) {
    const { entries } = entry.item, hasPicture = (one) => one?.figure.dataset.picture;
    if (!hasPicture(entry)) return;
    const copy = entry.original ? entry : entries.find((one) => one.original === entry.file);
    const pair = [copy && entries.find((one) => one.file === copy.original), copy];
    const shown = pair.every(hasPicture) ? pair : [entry];
    this.opened = entry;
    this.viewer.open(shown.map((one) => one.figure));
    this.viewer.sides[shown.indexOf(entry)].querySelector("input").focus();
  }

  /** To the next pair, or the next file that has none. */
  async browse(by) {
    const hasCopies = (entry) => entry.item.entries.some((one) => one.original === entry.file);
    let entry = this.entryOf.get(this.viewer.shown.at(-1).figure);
    do entry = await this.step(entry, by);
    while (entry && (!entry.figure.dataset.picture || (!entry.original && hasCopies(entry))));
    if (entry) this.open(entry);
  }

  async turn(by) {
    await this.turnTo(this.number + by);
    this.root.scrollIntoView();
    this.focus(this.visible[0]);
  }

  /** `keyboard` is the element whose keys are the review's. */
  listen(keyboard) {
    const { root, viewer } = this, { signal } = this.listening;
    const inViewer = (at) => this.entryOf.get(viewer.shown[at]?.figure);
    const entryAt = (target) => this.entryOf.get(target.closest("figure")) ?? inViewer(viewer.sides.indexOf(target.closest(".side")));
    const actions = {
      previous: () => this.turn(-1),
      next: () => this.turn(1),
      keepAll: () => this.decideAll(true),
      leaveAll: () => this.decideAll(false),
      resetAll: () => this.decideAll(null),
      undo: () => this.settle(this.decisions.undo()),
      relabel: (target) => this.relabel(entryAt(target) ?? (viewer.dialog.open ? this.opened : null)),
      enlarge: (target) => entryAt(target) && this.open(entryAt(target)),
    };
    const move = (how, by) => async (target) => this.focus(entryAt(target) ? await this[how](entryAt(target), by) : this.visible[0]);
    const anywhere = { l: actions.relabel, z: actions.undo };
    const onPage = {
      arrowleft: move("step", -1),
      arrowright: move("step", 1),
      arrowup: move("climb", -1),
      arrowdown: move("climb", 1),
      enter: actions.enlarge,
      n: actions.next,
      p: actions.previous,
    };
    const enlarged = { a: () => this.toggle(inViewer(0)), b: () => this.toggle(inViewer(1)) };

    root.addEventListener("click", ({ target }) => {
      const control = target.closest("[data-do]");
      actions[control?.dataset.do]?.(control);
    });
    root.addEventListener("input", ({ target }) => {
      if (target.matches(".search, select")) this.select();
    });
    root.addEventListener("change", ({ target }) => {
      if (target.matches(".page")) this.turnTo(target.valueAsNumber);
      if (!target.matches(".keep input")) return;
      target.checked = !target.checked; // It changes once the decision is stored.
      this.toggle(entryAt(target));
    });
    viewer.dialog.addEventListener("close", () => this.focus(this.opened));
    this.store.watch(() => this.refresh(), signal);
    keyboard.addEventListener("keydown", (event) => {
      const { target } = event, key = event.key.toLowerCase();
      if (event.ctrlKey || event.metaKey || event.altKey || this.find(".question").open) return;
      event.stopPropagation();
      const action = anywhere[key] ?? (viewer.dialog.open ? enlarged : onPage)[key];
      const isOwn = target.matches("input:not([type=checkbox]), select") || (key === "enter" && target.matches("button, a"));
      if (!action || isOwn) return;
      event.preventDefault();
      action(target);
    }, { signal });
  }
}
