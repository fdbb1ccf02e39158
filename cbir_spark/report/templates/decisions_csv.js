// The CSV file of decisions, as curation/decisions.py reads and writes it.
const decisionsCsv = (() => {
  const COLUMNS = ["path", "keep", "content_hash", "label", "copy_of"];
  const FORMULA = /^([=+@\t\r]|-(?!\d+(\.\d+)?$))/, LINES_ABOVE_HEADER = 100;
  const bare = (name) => name.toLowerCase().replace(/[^a-z]/g, "");

  function cell(value) {
    const plain = typeof value === "boolean" ? (value ? "True" : "False") : (value ?? "");
    const text = FORMULA.test(plain) ? `'${plain}` : plain;
    return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  }

  function* records(text, separator) {
    const field = new RegExp(` *(?:"((?:[^"]|"")*)" *|([^${separator}\\r\\n]*))([${separator}]|\\r\\n?|\\n|$)`, "gy");
    let cells = [];
    for (const [, quoted, plain, end] of text.matchAll(field)) {
      cells.push((quoted?.replaceAll('""', '"') ?? plain).trim());
      if (end === separator) continue;
      yield cells;
      cells = [];
    }
  }

  /** The rows below the header, which is found by its names, whatever the separator. */
  function sheet(text) {
    for (const separator of ",;\t|") {
      const rows = [...records(text, separator)];
      const isHeader = (row) => ["path", "keep"].every((name) => row.map(bare).includes(name));
      const at = rows.slice(0, LINES_ABOVE_HEADER).findIndex(isHeader);
      if (at < 0) continue;
      const places = COLUMNS.map((name) => rows[at].map(bare).indexOf(bare(name)));
      return rows.slice(at + 1).filter((row) => !isHeader(row)).map((row) => places.map((place) => row[place] ?? ""));
    }
    throw new Error("it has no header row with the columns path and keep");
  }

  return {
    write: (rows) => [COLUMNS, ...rows.map((row) => COLUMNS.map((name) => row[name]))].map((row) => `${row.map(cell).join()}\n`),

    /** `keeps` gives the meaning of each word for true and false. */
    read(bytes, keeps) {
      let text;
      try {
        text = new TextDecoder("utf-8", { fatal: true }).decode(bytes);
      } catch {
        throw new Error("it is not UTF-8 text, so save it as CSV UTF-8");
      }
      const unguarded = (value) => (value[0] === "'" && FORMULA.test(value.slice(1)) ? value.slice(1) : value);
      return sheet(text).filter(([path]) => path).map((cells) => {
        const [path, word, hash, label, copy_of] = cells.map(unguarded);
        if (word && !Object.hasOwn(keeps, word.toLowerCase())) throw new Error(`"${word}" is neither True nor False`);
        return { path, keep: word ? keeps[word.toLowerCase()] : null, content_hash: hash.toLowerCase(), label, copy_of };
      });
    },
  };
})();
