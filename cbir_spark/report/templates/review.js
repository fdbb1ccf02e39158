// The review page. Users' text is in the markup already, and is only ever moved or copied as nodes.
(() => {
  "use strict";
  const CARDS_IN_AN_ITEM = 24, MORE_CARDS = 200, NOTICE_MS = 6000, RING_SHARE = 0.05;
  const number = (value) => value.toLocaleString("en");

  /** Which files are kept. Only departures from the result are stored. */
  class Decisions {
    constructor(data, notify) {
      const groups = data.groups.map((group) => group.map((file) => data.files[file]));
      this.files = data.files.slice(0, data.exported); // The rest are on other pages.
      this.key = `cbir-review-${data.key}`;
      this.notify = notify;
      this.groupOf = new Map(groups.flatMap((group) => group.map((file) => [file, group])));
      this.changed = new Map();
      this.history = [];
      this.load();
    }

    keeps(file) {
      return this.changed.get(file.id) ?? file.keep;
    }

    load() {
      try {
        this.changed = new Map(JSON.parse(localStorage.getItem(this.key)));
      } catch {
        // Storage is closed to this page, which `decide` says.
      }
    }

    /** Each wish is a file and its keep. Gives the number that would have emptied a group. */
    decide(wishes, canUndo = true) {
      if (!this.isUnsaved) this.load(); // Another tab may have decided meanwhile.
      const kept = new Map(), before = [];
      let refused = 0;
      for (const [file, keep] of wishes.sort((a, b) => b[1] - a[1])) {
        if (this.keeps(file) === keep) continue;
        const group = this.groupOf.get(file);
        if (group) {
          const count = kept.get(group) ?? group.filter((one) => this.keeps(one)).length;
          if (!keep && count === 1) {
            refused++;
            continue;
          }
          kept.set(group, count + (keep ? 1 : -1));
        }
        before.push([file, !keep]);
        if (keep === file.keep) this.changed.delete(file.id);
        else this.changed.set(file.id, keep);
      }
      if (canUndo && before.length) this.history.push(before);
      try {
        localStorage.setItem(this.key, JSON.stringify([...this.changed]));
        dispatchEvent(new StorageEvent("storage", { key: this.key })); // For a notebook's other cells.
      } catch {
        if (!this.isUnsaved) this.notify("Decisions cannot be stored here: export them before you leave.");
        this.isUnsaved = true;
      }
      return refused;
    }

    undo() {
      this.decide(this.history.pop() ?? [], false);
    }

    /** The rows of the last CSV file that was loaded. An export keeps what this page cannot show. */
    get loaded() {
      try {
        return this.rows ?? JSON.parse(localStorage.getItem(`${this.key}-loaded`)) ?? [];
      } catch {
        return [];
      }
    }

    /** Takes a file's rows, and gives how many of them decide about this page, and how many lapsed. */
    take(rows) {
      const byPath = Map.groupBy(this.files, (file) => file.path), named = new Set(rows.map((row) => row.path));
      const unnamed = Map.groupBy(this.files.filter((file) => !named.has(file.path)), (file) => file.content);
      const gone = Map.groupBy(rows.filter((row) => !byPath.has(row.path)), (row) => row.content_hash);
      const wishes = [];
      this.rows = [];
      for (const row of rows) {
        const hash = row.content_hash, hasMoved = gone.get(hash)?.length === 1 && unnamed.get(hash)?.length === 1;
        const files = (byPath.get(row.path) ?? (hasMoved ? unnamed.get(hash) : [])).filter((file) => !hash || file.content === hash);
        if (byPath.has(row.path) && !files.length) continue;
        this.rows.push({ ...row, path: files[0]?.path ?? row.path });
        // A file that went by a proof goes again only if this result proves it too.
        const keep = (file) => row.keep || (!!row.copy_of && file.keep);
        if (row.keep !== null) wishes.push(...files.map((file) => [file, keep(file)]));
      }
      try {
        localStorage.setItem(`${this.key}-loaded`, JSON.stringify(this.rows));
      } catch {
        // They last until the page is left, which `decide` says.
      }
      return { taken: wishes.length, lapsed: rows.length - this.rows.length, refused: this.decide(wishes) };
    }

    csv() {
      const loaded = new Map(this.loaded.map((row) => [row.path, row])), rows = new Map();
      for (const file of this.files) {
        const keep = this.keeps(file), { path } = file;
        // Two indexes may each hold a row with one path. It is kept if either is.
        if (rows.has(path) && (rows.get(path).keep || !keep)) continue;
        const label = loaded.get(path)?.label;
        rows.set(path, { path, keep, content_hash: file.content, label, copy_of: keep ? null : file.copyOf });
      }
      return decisionsCsv.write([...rows.values(), ...[...loaded.values()].filter((row) => !rows.has(row.path))]);
    }
  }

  /** One file at full width, or a pair: side by side, or one over the other to flick between. */
  class Viewer {
    constructor(dialog, previews, decisions) {
      Object.assign(this, { dialog, previews, decisions, flicked: null, isMarked: true });
      this.pictures = [...dialog.querySelectorAll("svg")];
      this.sides = [...dialog.querySelectorAll(".side")];
    }

    open(entry) {
      this.entry = entry;
      const isOf = (copy, original) => copy.original === original.file;
      const copy = entry.original ? entry : entry.item.entries.find((one) => isOf(one, entry));
      this.shown = copy ? [copy.item.entries.find((one) => isOf(copy, one)), copy] : [entry];
      this.isIdentical = copy && copy.original.hash === copy.file.hash;
      this.comparison = this.isIdentical ? { alignment: [1, 0, 0, 1, 0, 0] } : copy?.comparison;
      this.draw();
      if (!this.dialog.open) this.dialog.showModal();
      this.sides[this.shown.indexOf(entry)].querySelector("input").focus();
    }

    flick() {
      if (this.comparison) this.flicked = this.flicked === 0 ? 1 : 0;
      this.draw();
    }

    draw() {
      const { dialog, shown, comparison } = this;
      const flicked = comparison ? this.flicked : null;
      const control = (name) => dialog.querySelector(`button[data-do=${name}]`);
      dialog.classList.toggle("single", shown.length === 1);
      control("flick").disabled = !comparison;
      control("mark").disabled = !comparison?.place;
      control("flick").ariaPressed = flicked !== null;
      control("sideBySide").ariaPressed = flicked === null;
      control("mark").ariaPressed = this.isMarked;
      this.sides.forEach((side, at) => {
        const isHidden = !shown[at] || (flicked !== null && flicked !== at);
        this.pictures[at].toggleAttribute("hidden", isHidden);
        side.hidden = !shown[at];
        side.classList.toggle("showing", flicked === at);
        if (shown[at]) {
          this.drawPicture(at, flicked !== null);
          this.drawSide(at);
        }
      });
      const areRead = shown.every(({ file }) => this.previews[file.hash]);
      dialog.querySelector(".source").textContent = [
        this.isIdentical && "The two files have the same bytes.",
        comparison?.place && this.isMarked && "The ring is where they differ most.",
        shown.length > 1 && !comparison && "The two could not be aligned.",
        !areRead && "Only the stored thumbnail is on this page.",
      ].filter(Boolean).join(" ");
    }

    /** When aligned, both lie in the first one's frame. */
    drawPicture(at, isAligned) {
      const svg = this.pictures[at], { file, figure } = this.shown[at];
      const set = (selector, values) => {
        for (const name in values) svg.querySelector(selector).setAttribute(name, values[name]);
      };
      const [width, height] = file.size, preview = this.previews[file.hash];
      const [left, top, right, bottom] = preview ? [0, 0, 1, 1] : file.box;
      const alignment = new DOMMatrix(at ? this.comparison?.alignment : undefined);
      const frame = this.shown[isAligned ? 0 : at].file.size;
      svg.setAttribute("viewBox", `0 0 ${frame.join(" ")}`);
      set("g", { transform: isAligned ? alignment.inverse() : "" });
      set("rect", { width, height, fill: file.border ?? "none" });
      set("image", {
        href: preview ?? figure.querySelector("img").src,
        x: left * width,
        y: top * height,
        width: (right - left) * width,
        height: (bottom - top) * height,
      });
      const place = this.isMarked && this.comparison?.place;
      const centre = new DOMPoint(...(place || [])).matrixTransform(isAligned ? undefined : alignment);
      set("circle", { cx: centre.x, cy: centre.y, r: place ? RING_SHARE * Math.max(...frame) : 0 });
    }

    drawSide(at) {
      const side = this.sides[at], { file, figure } = this.shown[at];
      const lines = [...figure.querySelectorAll("figcaption > div")].map((line) => line.cloneNode(true));
      lines[0].textContent = file.path;
      side.querySelector(".facts").replaceChildren(...lines);
      side.querySelector("input").checked = this.decisions.keeps(file);
      side.classList.toggle("out", !this.decisions.keeps(file));
      side.querySelector("img")?.remove();
      const src = this.isMarked && this.comparison?.closeUps?.[at];
      if (src) side.prepend(Object.assign(new Image(), { src, alt: "Where they differ most" }));
    }
  }

  const greatest = (item, name) => item.entries.reduce((most, { file }) => Math.max(most, file[name]), 0);
  const ORDERS = {
    doubt: () => 0,
    bytes: (item) => -greatest(item, "bytes"),
    count: (item) => -item.entries.length,
    time: (item) => -greatest(item, "time"),
    path: (item) => item.entries[0].file.path,
  };

  class Page {
    constructor(root) {
      const data = JSON.parse(root.querySelector("script").textContent);
      Object.assign(this, { root, data, number: 1, entryOf: new Map() });
      const seen = new Set();
      for (const file of data.files) {
        file.id = seen.has(file.path) ? `\0${file.path}` : file.path;
        seen.add(file.path);
      }
      this.items = [...root.querySelectorAll(".item")].map((element, at) => this.itemOf(element, data.items[at]));
      this.decisions = new Decisions(data, (text) => this.notify(text));
      this.viewer = new Viewer(this.find("dialog"), data.previews, this.decisions);
      this.listen();
      this.select();
      root.classList.add("live");
    }

    itemOf(element, entries) {
      const item = { element, limit: CARDS_IN_AN_ITEM };
      item.entries = [...element.querySelectorAll("figure")].map((figure, at) => {
        const { file, original, ...rest } = entries[at], files = this.data.files;
        const entry = { ...rest, item, figure, file: files[file], original: files[original] };
        this.entryOf.set(figure, entry);
        return entry;
      });
      return item;
    }

    find(selector) {
      return this.root.querySelector(selector);
    }

    notify(text) {
      const write = (words) => this.root.querySelectorAll(".notice").forEach((one) => (one.textContent = words));
      write(text);
      clearTimeout(this.timer);
      this.timer = setTimeout(() => write(""), NOTICE_MS);
    }

    /** Filters, sorts and divides into pages. */
    select() {
      const fold = (text) => text.normalize("NFC").toLowerCase();
      const words = fold(this.find(".search").value).trim(), kind = this.find(".kind").value;
      const isKind = ({ file, kinds }) =>
        ({ "": true, "left out": !this.decisions.keeps(file), changed: this.decisions.changed.has(file.id) })[kind] ??
        kinds.includes(kind);
      const text = (entry) => [entry.file.path, entry.item.element.firstElementChild.textContent, entry.words];
      const matches = (entry) => isKind(entry) && (!words || (entry.text ??= fold(text(entry).join("\n"))).includes(words));
      for (const item of this.items) item.matching = item.entries.filter(matches);

      const order = ORDERS[this.find(".order").value];
      const chosen = this.items.filter((item) => item.matching.length).map((item) => [order(item), item]);
      chosen.sort(([a], [b]) => (a > b) - (a < b));
      this.pages = [[]];
      let used = 0;
      for (const [, item] of chosen) {
        if (used >= this.data.screenful) {
          this.pages.push([]);
          used = 0;
        }
        this.pages.at(-1).push(item);
        used += Math.min(item.entries.length, CARDS_IN_AN_ITEM);
      }
      this.matching = new Set(chosen.flatMap(([, item]) => item.matching.map((entry) => entry.file)));
      const size = this.matching.size;
      this.find(".matching").textContent = `${number(size)} ${size === 1 ? "file matches" : "files match"}:`;
      this.turnTo(1);
    }

    turnTo(page) {
      this.number = Math.min(Math.max(Math.round(page) || 1, 1), this.pages.length);
      const items = this.pages[this.number - 1];
      this.visible = items.flatMap((item) => this.unfold(item));
      this.find(".items").replaceChildren(...items.map((item) => item.element));
      for (const pager of this.root.querySelectorAll(".pager")) {
        pager.querySelector(".page").value = this.number;
        pager.querySelector(".pages").textContent = number(this.pages.length);
      }
      this.refresh();
    }

    /** Of a large group: its first file, then those that match, then the others. */
    unfold(item) {
      const ordered = new Set([item.entries[0], ...item.matching, ...item.entries]);
      const shown = new Set([...ordered].slice(0, item.limit));
      for (const entry of item.entries) entry.figure.hidden = !shown.has(entry);
      item.element.querySelector("[data-do=more]")?.remove();
      if (shown.size < ordered.size) {
        const more = item.element.appendChild(document.createElement("button"));
        more.textContent = `Show more of the other ${number(ordered.size - shown.size)}`;
        more.dataset.do = "more";
      }
      return item.entries.filter((entry) => shown.has(entry));
    }

    refresh() {
      const { decisions } = this;
      for (const { figure, file, original, proved } of this.visible) {
        const keep = decisions.keeps(file);
        Object.assign(figure.querySelector("input"), { checked: keep, disabled: false });
        figure.classList.toggle("out", !keep);
        figure.classList.toggle("changed", keep !== file.keep);
        figure.classList.toggle("orphan", proved && !keep && !!original && !decisions.keeps(original));
      }
      const count = (test) => number(decisions.files.filter(test).length);
      const changed = count((file) => decisions.keeps(file) !== file.keep);
      this.find(".tally").textContent = `${count((file) => !decisions.keeps(file))} left out, ${changed} changed`;
      this.find("[data-do=undo]").disabled = !decisions.history.length;
      if (this.viewer.dialog.open) this.viewer.draw();
    }

    decide(wishes) {
      const refused = this.decisions.decide(wishes);
      if (refused && wishes.length > 1) this.notify(`A group must keep one file, so ${number(refused)} stayed.`);
      else if (refused) this.notify("A group must keep one file. Keep another one first.");
      this.refresh();
    }

    toggle(entry) {
      if (entry) this.decide([[entry.file, !this.decisions.keeps(entry.file)]]);
    }

    /** Last to first, so that what a group must keep is its best. */
    decideAll(keep) {
      const grouped = [...this.decisions.groupOf.keys()].filter((file) => this.matching.has(file));
      const ordered = new Set([...grouped, ...this.matching]);
      this.decide([...ordered].reverse().map((file) => [file, keep ?? file.keep]));
    }

    /** To the next card, on the next page if need be. */
    step(from, by) {
      const to = this.visible[this.visible.indexOf(from) + by];
      if (to || !this.pages[this.number - 1 + by]) return to;
      this.turnTo(this.number + by);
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
      entry?.figure.querySelector("input").focus({ preventScroll: true });
      entry?.figure.scrollIntoView({ block: "nearest" });
    }

    /** To the next pair, or the next file that has none. */
    browse(by) {
      const hasCopies = (entry) => entry.item.entries.some((one) => one.original === entry.file);
      let entry = this.viewer.shown.at(-1);
      do entry = this.step(entry, by);
      while (entry && (!entry.file.hash || (!entry.original && hasCopies(entry))));
      if (entry) this.viewer.open(entry);
    }

    turn(by) {
      this.turnTo(this.number + by);
      this.root.scrollIntoView();
      this.focus(this.visible[0]);
    }

    async upload(input) {
      const [file] = input.files;
      if (!file) return;
      try {
        const { taken, lapsed, refused } = this.decisions.take(decisionsCsv.read(await file.arrayBuffer(), this.data.keeps));
        this.notify([
          `Loaded ${number(taken)} decisions about these files.`,
          lapsed && `${number(lapsed)} have lapsed, because their files have changed.`,
          refused && `A group must keep one file, so ${number(refused)} stayed.`,
        ].filter(Boolean).join(" "));
      } catch (error) {
        this.notify(`${file.name} was not loaded: ${error.message}.`);
      }
      input.value = "";
      this.refresh();
    }

    download() {
      const href = URL.createObjectURL(new Blob(this.decisions.csv(), { type: "text/csv" }));
      Object.assign(document.createElement("a"), { href, download: this.data.csvName }).click();
    }

    listen() {
      const { root, viewer } = this;
      const entryAt = (target) =>
        this.entryOf.get(target.closest("figure")) ?? viewer.shown?.[viewer.sides.indexOf(target.closest(".side"))];
      const redraw = (change) => () => Object.assign(viewer, change()).draw();
      const actions = {
        previous: () => this.turn(-1),
        next: () => this.turn(1),
        keepAll: () => this.decideAll(true),
        leaveAll: () => this.decideAll(false),
        resetAll: () => this.decideAll(null),
        undo: () => {
          this.decisions.undo();
          this.refresh();
        },
        choose: () => this.find(".chosen").click(),
        download: () => this.download(),
        more: (target) => {
          this.items.find((item) => item.element === target.parentElement).limit += MORE_CARDS;
          this.turnTo(this.number);
        },
        enlarge: (target) => entryAt(target)?.file.hash && viewer.open(entryAt(target)),
        flick: () => viewer.flick(),
        sideBySide: redraw(() => ({ flicked: null })),
        mark: redraw(() => ({ isMarked: !viewer.isMarked })),
        back: () => this.browse(-1),
        forward: () => this.browse(1),
        close: () => viewer.dialog.close(),
      };
      const move = (how, by) => (target) =>
        this.focus(entryAt(target) ? this[how](entryAt(target), by) : this.visible[0]);
      const onPage = {
        arrowleft: move("step", -1),
        arrowright: move("step", 1),
        arrowup: move("climb", -1),
        arrowdown: move("climb", 1),
        enter: actions.enlarge,
        n: actions.next,
        p: actions.previous,
        z: actions.undo,
      };
      const inViewer = {
        arrowleft: actions.back,
        arrowright: actions.forward,
        f: actions.flick,
        s: actions.sideBySide,
        d: actions.mark,
        a: () => this.toggle(viewer.shown[0]),
        b: () => this.toggle(viewer.shown[1]),
        z: actions.undo,
      };

      root.addEventListener("click", ({ target }) => {
        const control = target.closest("[data-do]");
        if (control) actions[control.dataset.do](control);
      });
      root.addEventListener("input", ({ target }) => {
        if (target.matches(".search, select")) this.select();
      });
      root.addEventListener("change", ({ target }) => {
        if (target.type === "checkbox") this.toggle(entryAt(target));
        else if (target.type === "file") this.upload(target);
        else if (target.matches(".page")) this.turnTo(target.valueAsNumber);
      });
      viewer.dialog.addEventListener("close", () => this.focus(viewer.entry));
      addEventListener("storage", ({ key }) => {
        if (key !== this.decisions.key) return;
        this.decisions.load();
        this.refresh();
      });

      // In a notebook, the keys are the page's only while it has the focus.
      const isWhole = root.parentElement === document.querySelector("body > .cbir:only-of-type");
      (isWhole ? document : root).addEventListener("keydown", (event) => {
        const { target } = event, key = event.key.toLowerCase();
        if (event.ctrlKey || event.metaKey || event.altKey) return;
        event.stopPropagation();
        const action = (viewer.dialog.open ? inViewer : onPage)[key];
        const isOwn = target.matches(".search, .page, select") || (key === "enter" && target.matches("button"));
        if (!action || isOwn) return;
        event.preventDefault();
        action(target);
      });
    }
  }

  for (const root of document.querySelectorAll(".cbir .review:not(.live)")) new Page(root);
})();
