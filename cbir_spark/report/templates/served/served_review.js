// The review on the server's page. Its cards come a screenful at a time, and its decisions are the server's.
const LOOK_EVERY_MS = 700;
const REVIEWS = { duplicates: "Looking for duplicates", findings: "Looking for faulty images", labels: "Checking the labels", leaks: "Looking for leaks" };

/** Starts a review if need be, and shows its progress. Gives nothing if it is no longer wanted. */
async function awaitReview(kind, place, isWanted, again = false) {
  const route = `/api/reviews/${kind}`;
  let now = await client.json(route, { again }, { method: "POST" });
  for (let wait = 50; isWanted() && now.state !== "done"; wait = Math.min(2 * wait, LOOK_EVERY_MS)) {
    if (now.state === "failed") throw new Error(now.message);
    const clock = `${Math.floor(now.seconds / 60)}:${`${now.seconds % 60}`.padStart(2, "0")}`;
    showState(place, REVIEWS[kind], element("progress", {}), `${now.progress} · ${clock}`, "It goes on if you leave this page.");
    await pause(wait);
    now = await client.json(route, { limit: 0 });
    if (now.state === "not_started") now = await client.json(route, {}, { method: "POST" });
  }
  return isWanted() ? now : null;
}

class ServerStore {
  constructor(review, state) {
    this.review = review;
    this.take(state);
  }

  take({ revision, rows, lost, file, command }) {
    if (!rows) return false;
    const those = (name) => new Map(rows.filter((row) => row[name] !== null).map((row) => [row.path, row[name]]));
    Object.assign(this, { revision, keeps: those("keep"), labels: those("label"), lost: new Set(lost.map((one) => one.content_hash + one.path)), file, command });
    return true;
  }

  hasLost(file) {
    return this.lost.has(file.content + file.path);
  }

  async sync() {
    const { revision } = this, state = await client.json("/api/decisions", { unless: revision });
    return revision === this.revision && this.take(state);
  }

  watch(onChange, signal) {
    const timer = setInterval(() => document.hidden || this.sync().then((isNew) => isNew && onChange(), () => {}), 2 * LOOK_EVERY_MS);
    signal.addEventListener("abort", () => clearInterval(timer));
  }

  /**
   * A group is written whole if any of its files departs from the result, and otherwise not at all.
   * From one row alone, the export would choose another keeper, or take a twin for a file that moved.
   */
  withGroups(changes) {
    const { decisions } = this.review, rows = new Map(changes.map((change) => [change.file, change])), done = new Set();
    const keeps = (file) => (rows.get(file)?.keep === undefined ? decisions.keeps(file) : (rows.get(file).keep ?? file.keep));
    for (const { file } of changes.filter((change) => decisions.groupsOf.has(change.file))) {
      if (done.has(file)) continue;
      const joined = new Set([file]), met = new Set();
      for (const one of joined) {
        for (const group of decisions.groupsOf.get(one)) if (!met.has(group)) met.add(group) && group.forEach((other) => joined.add(other));
      }
      const departs = [...joined].some((one) => keeps(one) !== one.keep);
      for (const one of joined) {
        rows.set(one, { ...rows.get(one), file: one, keep: departs ? keeps(one) : null });
        done.add(one);
      }
    }
    return { rows: [...rows.values()], keeps };
  }

  async save(changes) {
    const { decisions } = this.review, { rows, keeps } = this.withGroups(changes);
    const seen = ({ path, content }) => ({ path, content_hash: content }), asked = new Set(changes.map(({ file }) => file));
    const thinned = new Set(changes.filter(({ step }) => step < 0).flatMap(({ file }) => decisions.groupsOf.get(file) ?? []));
    const body = JSON.stringify({
      revision: this.revision,
      changes: rows.map(({ file, keep, label }) => ({ ...seen(file), keep, label, copy_of: keep === false ? file.copyOf : null, if_indexed: !asked.has(file) })),
      keepers: [...thinned].map((group) => group.find((file) => keeps(file) && !decisions.isLost(file))).filter(Boolean).map(seen),
    });
    try {
      return this.take(await client.json("/api/decisions", {}, { method: "POST", body, headers: { "Content-Type": "application/json" } }));
    } catch (error) {
      if (error.cause !== "conflict") throw error;
      return false;
    }
  }
}

class ServedReview extends Review {
  constructor(root, kind, name, state, onReplaced) {
    super(root);
    Object.assign(this, { route: `/page/reviews/${kind}/items`, name, state, onReplaced });
    const { filter = "", show = "", order = "doubt" } = address.values;
    for (const [selector, value] of Object.entries({ ".search": filter, ".kind": show, ".order": order in ORDERS ? order : "doubt" })) {
      this.find(selector).value = value;
    }
  }

  makeStore() {
    return new ServerStore(this, this.state);
  }

  async cardsOf(items) {
    const [filter, show, order] = JSON.parse(this.filters()), page = this.number;
    address.note({ filter: filter || null, show: show || null, order: order === "doubt" ? null : order, page: page > 1 ? page : null });
    if (!items.length) return [];
    try {
      return parsed((await client.json(this.route, { name: this.name, folder: this.data.folder, at: items.map((item) => item.number) })).html);
    } catch (error) {
      if (error.cause === "conflict") this.onReplaced();
      else notify(this.root, error.message);
    }
  }

  async enlarge(pictures) {
    const [original, copy] = pictures, isPair = copy && copy.hash !== original.hash;
    const compared = isPair ? client.json("/page/comparison", { original: original.path, copy: copy.path }).catch(() => ({})) : {};
    const [files, { comparison, frames }] = await Promise.all([client.enlarge(pictures), compared]);
    return { ...files, comparison, ...(comparison?.frame ? { previews: frames } : {}) };
  }

  refresh() {
    super.refresh();
    this.find(".file").textContent = this.store.file;
    this.find(".command").textContent = this.store.command;
  }

  listen() {
    super.listen(document);
    this.find("[data-do=copy]").onclick = async () => {
      getSelection().selectAllChildren(this.find(".command"));
      await navigator.clipboard?.writeText(this.store.command);
    };
  }
}

/** The view that holds one review, or says why it has none. */
class Reviewing {
  constructor(root) {
    Object.assign(this, { root, place: root.querySelector(".place"), state: root.querySelector(".state"), stale: root.querySelector(".stale") });
    this.stale.querySelector("button").onclick = () => this.show(true);
  }

  leave() {
    this.review?.listening.abort();
    this.review = this.turn = this.version = null;
    this.place.replaceChildren();
    this.stale.hidden = true;
  }

  async show(again = false) {
    this.leave();
    const turn = (this.turn = {}), { view: kind, page } = address.values;
    try {
      // The export leaves out proved copies, so every review must know them.
      const groups = await awaitReview("duplicates", this.state, () => turn === this.turn, again);
      const found = kind === "duplicates" ? groups : groups && (await awaitReview(kind, this.state, () => turn === this.turn, again));
      if (!found) return;
      showState(this.state, "Loading the review", element("progress", {}));
      const whole = client.send(`/page/reviews/${kind}`, { name: found.name }).then((answer) => answer.text());
      const [html, state] = await Promise.all([whole, client.json("/api/decisions")]);
      if (turn !== this.turn) return;
      showState(this.state);
      this.place.replaceChildren(...parsed(html));
      this.review = new ServedReview(this.place.firstElementChild, kind, found.name, state, () => this.show());
      this.version = Math.min(found.version, groups.version);
      this.onVersion(state.version);
      await this.review.start(Number(page));
    } catch (error) {
      if (turn === this.turn) showState(this.state, "This review cannot be made", error.message, button("Try again", () => this.show()));
    }
  }

  onVersion(version) {
    this.stale.hidden = !this.review || version === this.version;
  }
}
