// Talking to the server, and keeping the view in the address.
const TOKEN_KEY = "cbir-token", FULL_SIDE = 4096, UPLOADS_KEPT_MS = 24 * 3600e3;
const element = (tag, properties, ...children) => {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
};
const pause = (ms) => new Promise((wake) => setTimeout(wake, ms));
const queryOf = (values) =>
  new URLSearchParams(Object.entries(values).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one])));

/** Parses what the server's templates have made, in which users' text is escaped. */
const parsed = (innerHTML) => [...element("template", { innerHTML }).content.children].map((one) => document.adoptNode(one));

const client = {
  onLocked: () => {},

  /** A cookie would go to every other server on this machine too, whatever its port. */
  get token() {
    try {
      return localStorage.getItem(TOKEN_KEY) ?? this.held;
    } catch {
      return this.held;
    }
  },

  set token(token) {
    this.held = token;
    try {
      localStorage.setItem(TOKEN_KEY, token);
    } catch {
      // It then lasts until the page is left.
    }
  },

  /** An error has the server's `cause`. */
  async send(route, values = {}, options = {}) {
    const headers = { Authorization: `Bearer ${this.token}`, ...options.headers };
    const answer = await fetch(`${route}?${queryOf(values)}`, { ...options, headers }).catch(() => {
      throw new Error("The server does not answer. Is cbir serve still running?", { cause: "unreachable" });
    });
    if (answer.ok) return answer;
    const { cause, message } = await answer.json();
    if (cause === "no_token") this.onLocked();
    throw new Error(message, { cause });
  },

  async json(...request) {
    return (await this.send(...request)).json();
  },

  /** Gives each picture's file for the viewer, or why there is none. Earlier ones are let go. */
  async enlarge(pictures) {
    const found = { previews: [] };
    const read = ({ path }) => this.send("/api/image", { path, side: FULL_SIDE }).then((answer) => answer.blob());
    const files = await Promise.all(pictures.map((one) => read(one).catch((error) => void (found.trouble = `${error.message} This is its thumbnail.`))));
    found.previews = files.map((file) => file && URL.createObjectURL(file));
    this.addresses = [...(this.addresses ?? []), ...found.previews.filter(Boolean)];
    this.addresses.splice(0, this.addresses.length - 16).forEach(URL.revokeObjectURL);
    return found;
  },
};

/** Dropped pictures wait in the browser's database, so that Back and reload find them again. */
const uploads = {
  async ask(mode, request) {
    const answer = (asked) => new Promise((onsuccess, onerror) => Object.assign(asked, { onsuccess, onerror })).then(() => asked.result);
    this.database ??= answer(Object.assign(indexedDB.open("cbir"), { onupgradeneeded: ({ target }) => target.result.createObjectStore("uploads") }));
    return answer(request((await this.database).transaction("uploads", mode).objectStore("uploads")));
  },

  /** Gives its key. A copy of its bytes outlives the file. */
  async keep(file) {
    const key = Date.now(), stored = { name: file.name, type: file.type, bytes: await file.arrayBuffer() };
    this.last = { key, stored };
    await this.ask("readwrite", (store) => {
      store.delete(IDBKeyRange.upperBound(key - UPLOADS_KEPT_MS));
      return store.put(stored, key);
    }).catch(() => {}); // Where nothing can be stored, the last one still serves.
    return key;
  },

  async find(key) {
    const stored = key === this.last?.key ? this.last.stored : await this.ask("readonly", (store) => store.get(key)).catch(() => null);
    return stored && new File([stored.bytes], stored.name, { type: stored.type });
  },
};

/** A view is the values after the # of the address. */
const address = {
  onChange: () => {},

  get values() {
    return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  },

  go(changes) {
    history.pushState(null, "", `#${queryOf({ ...this.values, ...changes })}`);
    this.onChange();
  },

  /** Records a change that is on the screen already, and that Back should pass over. */
  note(changes) {
    history.replaceState(null, "", `#${queryOf({ ...this.values, ...changes })}`);
  },
};

/** Fills the place for an empty, waiting or failed view. With no heading, it hides that. */
function showState(place, heading, ...lines) {
  const parts = lines.filter(Boolean).map((line) => element("p", { className: line instanceof Node ? "" : "quiet" }, line));
  place.replaceChildren(element("h2", {}, heading ?? ""), ...parts);
  place.hidden = !heading;
}

const button = (text, onclick) => element("button", { type: "button", onclick }, text);
