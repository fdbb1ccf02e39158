// Browsing and searching.
const FILTERS = { folder: "Subfolders", label: "All labels", split: "All splits", size: "All sizes", finding: "Any finding" };
const SIZES = { tiny: "Under 64 px", small: "64 to 255 px", medium: "256 to 1,023 px", large: "1,024 to 2,999 px", huge: "3,000 px or more" };
const METHODS = { regions: "Looks alike", embedding: "Shows the same", instances: "Same object or place", copies: "Copies", parts: "Shares a part" };
const NO_QUERY = { text: null, path: null, picture: null, box: null, top: null, at: null }, TOP = 60, MOST_RESULTS = 1920;
const CHECK = "\0check"; // The choice that starts the audit. No finding has this name.

class Explore {
  constructor(root) {
    this.root = root;
    this.grid = new Grid(this.find(".grid"), this);
    this.viewer = new Viewer(this.find(".viewer"), this);
    this.listen();
  }

  find(selector) {
    return this.root.querySelector(selector);
  }

  leave() {
    this.turn = null;
    this.viewer.dialog.close();
  }

  get filters() {
    return Object.fromEntries(Object.keys(FILTERS).map((name) => [name, this.values[name]]));
  }

  async show(staysPut = false) {
    const turn = (this.turn = {}), values = (this.values = address.values), state = this.find(":scope > .state");
    const isSearch = !!(values.text || values.path || values.picture);
    this.isReady = false;
    if (!staysPut) this.viewer.dialog.close();
    if (!staysPut) this.find(".search").value = values.text ?? "";
    try {
      const picture = values.picture ? await uploads.find(Number(values.picture)) : null;
      if (turn !== this.turn) return;
      this.picture = picture;
      this.drawChips();
      // A link may name a finding that this server has not looked for yet.
      if (values.finding) await this.awaitFinding(values.finding, turn);
      const listing = await client.json("/api/images", { ...this.filters, limit: 0 });
      if (turn !== this.turn) return;
      this.listing = listing;
      this.drawFilters();
      this.drawChips();
      showState(state);
      this.find(".further").hidden = true;
      if (isSearch) return await this.search(turn);
      this.find(".results").replaceChildren();
      this.find(".count").textContent = counted(listing.total, "image");
      this.grid.show(listing.total, staysPut ? null : Number(values.at) || 0);
      this.isReady = true;
      if (listing.total) return;
      if (Object.values(this.filters).some(Boolean)) showState(state, "No image passes these filters", button("Clear the filters", () => this.clearFilters()));
      else showState(state, "The index has no images yet", "Add some with cbir index, and they will appear here.");
    } catch (error) {
      if (turn !== this.turn) return;
      this.grid.show(0);
      this.find(".results").replaceChildren();
      this.find(".count").textContent = "";
      showState(state, isSearch ? "This search cannot be done" : "The images cannot be listed", error.message, button("Try again", () => this.show()));
    }
  }

  clearFilters() {
    address.go({ ...Object.fromEntries(Object.keys(FILTERS).map((name) => [name, null])), at: null });
  }

  async awaitFinding(finding, turn) {
    const review = { duplicate: "duplicates", "can be deleted": "duplicates", leak: "leaks" }[finding] ?? (finding.startsWith("label_") ? "labels" : "findings");
    await awaitReview(review, this.find(":scope > .state"), () => turn === this.turn);
  }

  async search(turn) {
    const { text, path, box, picture } = this.values, results = this.find(".results"), state = this.find(":scope > .state");
    const top = clamp(Number(this.values.top) || TOP, 1, MOST_RESULTS), method = text ? null : this.find(".method").value;
    this.grid.show(0);
    if (picture && !this.picture) throw new Error("A dropped picture stays for a day in the browser that it was dropped in. Drop it again.");
    this.find(".count").textContent = "Searching…";
    results.classList.add("waiting");
    const way = ["copies", "parts"].includes(method) ? { [method]: true } : { method };
    const found = await client.json("/page/results", { ...this.filters, text, path, box, top, ...way }, { method: "POST", body: this.picture });
    if (turn !== this.turn) return;
    results.classList.remove("waiting");
    results.replaceChildren(...parsed(found.html));
    this.find(".count").textContent = found.total < top ? counted(found.total, "result") : `The best ${number(top)}`;
    this.find(".further").hidden = found.total < top || top >= MOST_RESULTS;
    if (!found.total) showState(state, "Nothing was found", ...found.notes, "Try another method, or fewer filters.");
  }

  drawFilters() {
    const { counts, methods } = this.listing, option = (value, text) => element("option", { value }, text);
    for (const name in FILTERS) {
      const select = this.find(`[name=${name}]`), chosen = name === "folder" ? undefined : this.values[name];
      const text = (value) => ({ folder: value.split("/").at(-1), size: SIZES[value] })[name] ?? value;
      const sizes = new Map([...(chosen ? [[chosen, 0]] : []), ...counts[name]]);
      const choices = [...sizes].map(([value, size]) => option(value, `${text(value)} (${number(size)})`));
      if (name === "finding") choices.push(option(CHECK, "Look for faulty images…"));
      select.replaceChildren(option("", FILTERS[name]), ...choices);
      Object.assign(select, { value: chosen ?? "", disabled: !choices.length, className: chosen ? "set" : "" });
    }
    const method = this.find(".method");
    method.replaceChildren(...methods.map((name) => option(name, METHODS[name] ? `${METHODS[name]} (${name})` : name)));
    method.value = methods.includes(this.values.method) ? this.values.method : methods[0];
    method.hidden = !!this.values.text || !(this.values.path || this.values.picture);
  }

  /** Each takes away one part of the view. */
  drawChips() {
    const { text, path, picture, box, folder } = this.values, root = this.listing?.root ?? "";
    const above = folder?.slice(0, folder.lastIndexOf("/"));
    const chips = [
      text && [`“${text}”`, { text: null }],
      (path || picture) && [`Like ${path?.split("/").at(-1) ?? (this.picture?.name || "a picture")}`, { path: null, picture: null, box: null }],
      box && ["Only a box", { box: null }],
      folder && [`In ${folder.startsWith(root) ? folder.slice(root.length) : folder}`, { folder: above.length < root.length || !above ? null : above }],
    ];
    this.find(".chips").replaceChildren(...chips.filter(Boolean).map(([name, changes]) => button(`${name} ×`, () => address.go({ ...changes, at: null }))));
  }

  async tiles(offset, limit) {
    const { turn } = this;
    try {
      const { version, html } = await client.json("/page/tiles", { ...this.filters, offset, limit });
      if (version === this.listing.version) return parsed(html);
      if (turn === this.turn) this.show(true);
    } catch (error) {
      notify(this.root, error.message);
    }
  }

  /** The grid follows the index. Results stay as they were found. */
  onVersion(version) {
    if (this.isReady && version !== this.listing.version) this.show(true);
  }

  scrolledTo(position) {
    clearTimeout(this.timer);
    const { turn } = this;
    this.timer = setTimeout(() => this.isReady && turn === this.turn && address.note({ at: position || null }), 200);
  }

  /** The query's own card stands for the upload, or for its path. */
  open(figure) {
    this.explain(false);
    this.isQuery = figure.classList.contains("marked");
    this.viewer.open([figure]);
    const { path, picture, box } = this.values;
    this.find("[data-do=explain]").hidden = this.isQuery || !(path || picture);
    this.find("[data-do=similar]").hidden = this.isQuery;
    // A box on a cropped query would be in the crop's pixels.
    this.find("[data-do=box]").hidden = this.isQuery && !!box && this.find(".method").value !== "parts";
  }

  enlarge([picture]) {
    if (!this.isQuery) return client.enlarge([picture]);
    const { path, box } = this.values;
    if (box && this.find(".method").value !== "parts") return { previews: [undefined], trouble: "This is the box, as the search saw it." };
    if (path) return client.enlarge([{ path }]);
    const isShowable = /^image\/(jpeg|png|webp|gif|avif|bmp)$/.test(this.picture.type);
    return { previews: [isShowable ? URL.createObjectURL(this.picture) : undefined] };
  }

  drawn() {
    this.find("[data-do=box]").ariaPressed = !!this.viewer.onBox;
  }

  async browse(by) {
    const { figure } = this.viewer.shown[0], all = [...this.find(".results").querySelectorAll("figure[data-picture]:not(.marked)")];
    const next = figure.position === undefined ? all[all.indexOf(figure) + by] : await this.grid.beside(figure, by);
    if (next) this.open(next);
  }

  searchBy(box) {
    const { path } = this.viewer.shown[0];
    address.go(this.isQuery ? { box, top: null } : { ...NO_QUERY, path, box });
  }

  async explain(isShown) {
    const place = this.find(".explanation"), { shown } = this.viewer;
    place.hidden = !isShown;
    this.viewer.dialog.classList.toggle("explaining", isShown);
    this.find("[data-do=explain]").ariaPressed = isShown;
    if (!isShown) return;
    place.textContent = "Comparing the two…";
    const { path, box } = this.values, request = { method: "POST", body: this.picture };
    const found = await client.json("/page/explanation", { path, box, result: shown[0].path }, request).catch((error) => error);
    if (shown === this.viewer.shown) place.replaceChildren(...(found.html ? parsed(found.html) : [found.message]));
  }

  async take(file) {
    if (!file) return;
    try {
      if (file.size > 2 ** 25) throw new Error("a query may have 32 MiB");
      if (!file.size) throw new Error("it is empty");
      address.go({ ...NO_QUERY, view: null, picture: await uploads.keep(file) });
    } catch (error) {
      notify(this.root, `${file.name} cannot be used: ${error.message}.`);
    }
  }

  async check() {
    const turn = (this.turn = {});
    try {
      await awaitReview("findings", this.find(":scope > .state"), () => turn === this.turn);
      if (turn !== this.turn) return;
      await this.show(true);
      if (!this.listing.counts.finding.length) notify(this.root, "No image is faulty.");
    } catch (error) {
      showState(this.find(":scope > .state"), "The images cannot be checked", error.message);
    }
  }

  listen() {
    const { root, viewer } = this, app = root.closest(".app");
    const actions = {
      choose: () => this.find(".chosen").click(),
      enlarge: (control) => this.open(control.closest("figure")),
      similar: () => this.searchBy(null),
      box: () => {
        this.explain(false);
        viewer.askForBox((corners) => this.searchBy(corners.join()));
      },
      explain: (control) => this.explain(control.ariaPressed !== "true"),
      more: () => {
        address.note({ top: 2 * (Number(this.values.top) || TOP) });
        this.show(true);
      },
    };
    root.addEventListener("click", ({ target }) => {
      const control = target.closest("[data-do]");
      actions[control?.dataset.do]?.(control);
    });
    root.addEventListener("change", ({ target }) => {
      if (target.matches(".chosen")) this.take(target.files[0]).then(() => (target.value = ""));
      else if (target.matches(".method")) address.go({ method: target.value, top: null });
      else if (target.value === CHECK) this.check();
      else if (target.matches("select")) address.go({ [target.name]: target.value || null, at: null });
    });
    this.find(".asking").addEventListener("submit", (event) => {
      event.preventDefault();
      address.go({ text: this.find(".search").value.trim() || null, top: null, at: null });
    });
    addEventListener("paste", ({ clipboardData }) => root.hidden || this.take(clipboardData.files[0]));
    for (const name of ["dragover", "dragleave", "drop"]) {
      addEventListener(name, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        app.classList.toggle("dropping", name === "dragover");
        if (name === "drop") this.take(event.dataTransfer.files[0]);
      });
    }
  }
}
