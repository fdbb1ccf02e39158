// A static page's decisions, which the browser stores and a CSV file carries.
class BrowserStore {
  constructor(data, root) {
    Object.assign(this, { data, root, key: `cbir-review-${data.key}`, keeps: new Map(), labels: new Map(), rows: [] });
    this.sync();
  }

  /** Another tab may have decided meanwhile. */
  sync() {
    if (this.isUnsaved) return;
    try {
      const read = (part) => JSON.parse(localStorage.getItem(this.key + part));
      Object.assign(this, { keeps: new Map(read("")), labels: new Map(read("-labels")), rows: read("-loaded") ?? [], withOthers: read("-others") });
    } catch {
      // Storage is closed to this page, which `write` says.
    }
  }

  watch(onChange) {
    addEventListener("storage", ({ key }) => {
      if (!key?.startsWith(this.key)) return;
      this.sync();
      onChange();
    });
  }

  save(changes) {
    const put = (map, id, value) => (value === null ? map.delete(id) : value === undefined || map.set(id, value));
    for (const { file, keep, label } of changes) {
      put(this.keeps, file.id, keep);
      put(this.labels, file.id, label);
    }
    this.write({ "": [...this.keeps], "-labels": [...this.labels] });
    return true;
  }

  setWithOthers(withOthers) {
    this.withOthers = withOthers;
    this.write({ "-others": withOthers });
  }

  write(parts) {
    try {
      for (const part in parts) localStorage.setItem(this.key + part, JSON.stringify(parts[part]));
      dispatchEvent(new StorageEvent("storage", { key: this.key })); // For a notebook's other cells.
    } catch {
      if (!this.isUnsaved) notify(this.root, "Decisions cannot be stored here: export them before you leave.");
      this.isUnsaved = true;
    }
  }

  /** Takes a file's rows, and gives the wishes among them. An export keeps what the page cannot show. */
  take(rows, files) {
    const byPath = Map.groupBy(files, (file) => file.path), named = new Set(rows.map((row) => row.path));
    const unnamed = Map.groupBy(files.filter((file) => !named.has(file.path)), (file) => file.content);
    const gone = Map.groupBy(rows.filter((row) => !byPath.has(row.path)), (row) => row.content_hash);
    const wishes = [];
    this.rows = [];
    for (const row of rows) {
      const hash = row.content_hash, hasMoved = gone.get(hash)?.length === 1 && unnamed.get(hash)?.length === 1;
      const found = (byPath.get(row.path) ?? (hasMoved ? unnamed.get(hash) : [])).filter((file) => !hash || file.content === hash);
      if (byPath.has(row.path) && !found.length) continue;
      this.rows.push({ ...row, path: found[0]?.path ?? row.path });
      // A file that went by a proof goes again only if this result proves it too.
      const keep = (file) => (row.keep === null ? undefined : row.keep || (!!row.copy_of && file.keep));
      wishes.push(...found.map((file) => ({ file, keep: keep(file), label: row.label || undefined })));
    }
    this.write({ "-loaded": this.rows });
    return { wishes, lapsed: rows.length - this.rows.length };
  }

  csv(decisions) {
    const rows = new Map();
    for (const file of decisions.files.filter((one) => decisions.isOpen(one))) {
      const keep = decisions.keeps(file), { path } = file;
      // Two indexes may each hold a row with one path. It is kept if either is.
      if (rows.has(path) && (rows.get(path).keep || !keep)) continue;
      rows.set(path, { path, keep, content_hash: file.content, label: decisions.labelOf(file), copy_of: keep ? null : file.copyOf });
    }
    const loaded = new Map(this.rows.map((row) => [row.path, row]));
    return decisionsCsv.write([...rows.values(), ...[...loaded.values()].filter((row) => !rows.has(row.path))]);
  }
}
