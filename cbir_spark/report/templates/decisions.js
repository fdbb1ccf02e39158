// The rules of a review: what is kept, what a group must keep, and undo.

/**
 * A change is `{ file, keep, label }`, in which null takes a decision back and undefined leaves it.
 *
 * The `store` has the maps `keeps` and `labels`, by a file's id, and perhaps `hasLost(file)`. Its
 * `sync()` brings those up to date, and its `save(changes)` gives false if they were not.
 */
class Decisions {
  constructor(data, store) {
    Object.assign(this, { store, history: [], queue: Promise.resolve(), groupsOf: new Map() });
    this.files = data.files.slice(0, data.exported); // The rest are on other pages.
    this.groups = data.groups.map((group) => group.map((file) => data.files[file]));
    for (const group of this.groups) {
      for (const file of group) this.groupsOf.set(file, [...(this.groupsOf.get(file) ?? []), group]);
    }
  }

  /** The files of another index are left alone, unless the user asks. */
  isOpen(file) {
    return !file.isOther || !!this.store.withOthers;
  }

  keeps(file) {
    return !this.isOpen(file) || (this.store.keeps.get(file.id) ?? file.keep);
  }

  labelOf(file) {
    return this.store.labels.get(file.id);
  }

  isChanged(file) {
    return this.isOpen(file) && (this.keeps(file) !== file.keep || this.store.labels.has(file.id));
  }

  isLost(file) {
    return !!file.isLost || !!this.store.hasLost?.(file);
  }

  /** Gives the wishes that change something, but for those that would take a group's last file. */
  plan(wishes) {
    const counts = new Map(), changes = [], after = ({ file, keep }) => (keep === undefined ? this.keeps(file) : (keep ?? file.keep));
    const countOf = (group) => counts.get(group) ?? group.filter((one) => this.keeps(one) && !this.isLost(one)).length;
    let refused = 0;
    for (const wish of wishes.filter(({ file }) => this.isOpen(file)).sort((a, b) => after(b) - after(a))) {
      const { file } = wish, step = after(wish) - this.keeps(file);
      const groups = this.isLost(file) || !step ? [] : (this.groupsOf.get(file) ?? []);
      if (step < 0 && groups.some((group) => countOf(group) === 1)) {
        refused++;
        continue;
      }
      for (const group of groups) counts.set(group, countOf(group) + step);
      const isWithdrawn = wish.keep === null && this.store.keeps.has(file.id);
      const isRelabelled = wish.label !== undefined && wish.label !== (this.labelOf(file) ?? null);
      if (step || isWithdrawn || isRelabelled) changes.push({ ...wish, step });
    }
    return { changes, refused };
  }

  /** `wish` is called when its turn comes. What it gives is tried again if another tab gets in first. */
  decide(wish, canUndo = true) {
    const attempt = async (wishes) => {
      await this.store.sync();
      const { changes, refused } = this.plan(wishes);
      const before = changes.map(({ file, keep, label }) => ({
        file,
        keep: keep === undefined ? undefined : (this.store.keeps.get(file.id) ?? null),
        label: label === undefined ? undefined : (this.labelOf(file) ?? null),
      }));
      if (changes.length && !(await this.store.save(changes))) return attempt(wishes);
      if (canUndo && changes.length) this.history.push(before);
      return refused;
    };
    const done = this.queue.then(() => attempt(wish()));
    this.queue = done.catch(() => {});
    return done;
  }

  /** A step leaves the history only once it is undone. */
  undo() {
    let last;
    const done = this.decide(() => (last = this.history.at(-1)) ?? [], false).then((refused) => {
      if (last) this.history.pop();
      return refused;
    });
    this.queue = done.catch(() => {});
    return done;
  }
}
