// The review on a static page, which holds all of its cards and pictures.
class StaticReview extends Review {
  makeStore() {
    return new BrowserStore(this.data, this.root);
  }

  cardsOf(items) {
    this.elements ??= [...this.root.querySelectorAll(".item")];
    return items.map((item) => this.elements[item.number]);
  }

  enlarge(pictures) {
    const { comparison } = this.entryOf.get(pictures.at(-1).figure), frame = pictures[1] && comparison?.frame;
    const previews = pictures.map(({ hash }) => this.data.previews[frame ? `${hash}#${frame}` : hash]);
    return { previews, comparison: pictures[1] && comparison };
  }

  async upload(input) {
    const [file] = input.files;
    if (!file) return;
    try {
      const { wishes, lapsed } = this.store.take(decisionsCsv.read(await file.arrayBuffer(), this.data.keeps), this.decisions.files);
      const refused = await this.decisions.decide(() => wishes);
      notify(this.root, [
        `Loaded ${number(wishes.length)} decisions about these files.`,
        lapsed && `${number(lapsed)} have lapsed, because their files have changed.`,
        refused && `A group must keep one file, so ${number(refused)} stayed.`,
      ].filter(Boolean).join(" "));
    } catch (error) {
      notify(this.root, `${file.name} was not loaded: ${error.message}.`);
    }
    input.value = "";
    this.refresh();
  }

  download() {
    const href = URL.createObjectURL(new Blob(this.store.csv(this.decisions), { type: "text/csv" }));
    Object.assign(document.createElement("a"), { href, download: this.data.csvName }).click();
  }

  /** A group that has relied on a file of the other index goes on keeping that. */
  async openOthers(isAsked) {
    const { decisions } = this, isKept = (file) => decisions.keeps(file) && !decisions.isLost(file);
    this.store.setWithOthers(isAsked);
    const needed = () => decisions.groups.filter((group) => !group.some(isKept)).map((group) => group.find((file) => file.isOther));
    await decisions.decide(() => needed().filter(Boolean).map((file) => ({ file, keep: true })), false);
    this.refresh();
  }

  listen() {
    // In a notebook, the keys are the page's only while it has the focus.
    const isWhole = this.root.parentElement === document.querySelector("body > .cbir:only-of-type");
    super.listen(isWhole ? document : this.root);
    this.find("[data-do=choose]").onclick = () => this.find(".chosen").click();
    this.find("[data-do=download]").onclick = () => this.download();
    this.find(".chosen").onchange = ({ target }) => this.upload(target);
    this.find(".others")?.addEventListener("change", ({ target }) => this.openOthers(target.checked));
    // After Back, the browser fills in the filters again, and sends no event for that.
    addEventListener("pageshow", () => setTimeout(() => this.filters() === this.applied || this.select()));
  }
}

for (const root of document.querySelectorAll(".cbir .review:not(.live)")) new StaticReview(root).start();
