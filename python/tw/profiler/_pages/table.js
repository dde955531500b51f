// Tables that sort, filter and open their rows.

const PAGE_ROWS = 25;

function compareBy(column, direction) {
  return (a, b) => {
    const [x, y] = [a[column], b[column]];
    if (x === null || y === null) return (x === null) - (y === null);
    return direction * (typeof x === "string" ? x.localeCompare(y, "en", { numeric: true }) : x - y);
  };
}

/** Give rows that come in the order of a walk, each with its `depth`, their `children`. */
function nest(rows) {
  const path = [{ children: [] }];
  for (const row of rows) {
    row.children = [];
    path[row.depth].children.push(row);
    path[row.depth + 1] = row;
  }
  return path[0].children;
}

/**
 * Options: `hide` lists columns to leave out, as are those with no value; `bar` is the column that
 * shows each value's size; `open(row, id)` gives what a click reveals; `tree` nests rows by `depth`;
 * `wrap` shows long texts whole; `id` is the name under which the address keeps the table's state.
 */
class Table {
  constructor(rows, options = {}) {
    Object.assign(this, { rows, hide: [], limit: PAGE_ROWS, words: [] }, options);
    this.columns = Object.keys(rows[0] ?? {}).filter(
      (column) => !this.hide.includes(column) && rows.some((row) => row[column] !== null),
    );
    this.texts = this.columns.filter((column) => rows.some((row) => typeof row[column] === "string"));
    this.wide = this.texts.find((column) => rows.some((row) => row[column]?.length > 28));
    this.largest = rows.reduce((most, row) => Math.max(most, Math.abs(row[this.bar] ?? 0)), 0);
    this.roots = this.tree && nest(rows);
    const [, minus, sorted] = (state[`${this.id}.sort`] ?? "").match(/^(-?)(.*)/);
    this.sorted = this.columns.includes(sorted) ? sorted : null;
    this.direction = minus ? -1 : 1;
    this.limit = numberAt(`${this.id}.rows`, this.limit);
    // The rows that the user has opened, or in a tree, folded or unfolded.
    this.toggled = new Set(numbersAt(`${this.id}.open`).map((at) => rows[at]).filter(Boolean));
    this.element = h(this.wrap ? "div.table.wrap" : "div.table");
    this.draw();
  }

  keep(key, value) {
    remember({ [`${this.id}.${key}`]: value });
  }

  toggle(row) {
    if (!this.toggled.delete(row)) this.toggled.add(row);
    this.keep("open", [...this.toggled].map((each) => this.rows.indexOf(each)));
  }

  isUnfolded(row) {
    return this.words.length > 0 || (row.depth < 2) !== this.toggled.has(row);
  }

  filter(text) {
    this.words = text.toLowerCase().split(/\s+/).filter(Boolean);
    this.draw();
  }

  sort(column) {
    const first = this.texts.includes(column) ? 1 : -1;
    this.direction = this.sorted === column ? -this.direction : first;
    this.sorted = column;
    this.keep("sort", this.direction < 0 ? `-${column}` : column);
    this.draw();
    this.element.querySelector("th[aria-sort] button").focus();
  }

  matches(row) {
    if (!this.words.length) return true;
    const text = this.texts.map((column) => row[column] ?? "").join("\n").toLowerCase();
    return this.words.every((word) => text.includes(word));
  }

  ordered(rows) {
    return this.sorted ? [...rows].sort(compareBy(this.sorted, this.direction)) : rows;
  }

  /** The rows of a tree that are unfolded, or while filtering, those on the way to a match. */
  branches(rows) {
    return this.ordered(rows).flatMap((row) => {
      const below = this.isUnfolded(row) ? this.branches(row.children) : [];
      return below.length || this.matches(row) ? [row, ...below] : [];
    });
  }

  draw() {
    const rows = this.tree ? this.branches(this.roots) : this.ordered(this.rows.filter((row) => this.matches(row)));
    const head = h("thead", {}, h("tr", {}, this.columns.map((column) => this.heading(column))));
    const body = h("tbody", {}, rows.slice(0, this.limit).map((row) => this.line(row)));
    const more = () => {
      this.limit += 4 * PAGE_ROWS;
      this.keep("rows", this.limit);
      this.draw();
    };
    fill(
      this.element,
      h("div.scroll", {}, h("table", {}, head, body)),
      !rows.length && note("No row matches."),
      rows.length > this.limit &&
        h("p.note.more", {}, `${this.limit} of ${digits(rows.length, 0)} rows `, h("button", { onclick: more }, "Show more")),
    );
  }

  heading(column) {
    const button = h("button", { onclick: () => this.sort(column), title: HINTS[column] ?? "" }, titleOf(column));
    const ariaSort = this.sorted === column ? (this.direction > 0 ? "ascending" : "descending") : null;
    return h(this.texts.includes(column) ? "th.text" : "th", { ariaSort }, button);
  }

  cell(row, column) {
    const value = row[column];
    const cell = h("td", {}, briefName(valueText(column, value)));
    if (this.texts.includes(column)) {
      cell.className = column === this.wide ? "text wide" : "text";
      cell.title = value ?? "";
    } else if (column.startsWith("change_") && value) {
      cell.className = value > 0 ? "worse" : "better";
    }
    if (column === this.bar && this.largest) {
      cell.classList.add("bar");
      cell.style.setProperty("--fill", `${(100 * Math.abs(value ?? 0)) / this.largest}%`);
    }
    return cell;
  }

  line(row) {
    const line = h("tr", {}, this.columns.map((column) => this.cell(row, column)));
    if (this.tree) this.indent(row, line.firstChild);
    if (!this.open) return line;
    const details = () =>
      h("tr.details", {}, h("td", { colSpan: this.columns.length }, this.open(row, `${this.id}.${this.rows.indexOf(row)}`)));
    const onclick = () => {
      this.toggle(row);
      line.ariaExpanded = this.toggled.has(row);
      if (this.toggled.has(row)) line.after(details());
      else line.nextSibling.remove();
    };
    const [onkeydown, ariaExpanded] = [(event) => event.key === "Enter" && onclick(), this.toggled.has(row)];
    return [Object.assign(line, { className: "opens", tabIndex: 0, ariaExpanded, onclick, onkeydown }), ariaExpanded && details()];
  }

  indent(row, cell) {
    const ariaExpanded = this.isUnfolded(row);
    const onclick = () => {
      this.toggle(row);
      this.draw();
    };
    const twisty = h("button.twisty", { onclick, ariaExpanded, ariaLabel: "Fold or unfold" }, ariaExpanded ? "▾" : "▸");
    if (!row.children.length) twisty.style.visibility = "hidden";
    cell.prepend(twisty);
    cell.className = "text wide";
    cell.style.paddingLeft = `${row.depth * 16}px`;
  }
}

const table = (rows, options) => new Table(rows, options).element;

/**
 * A card with a filter and a choice of tables. Each choice has a `label`, `rows`, a Table's
 * options, a note `about` it, and the note to show if it is `missing`.
 */
function tableCard(title, ...choices) {
  const [body, id] = [h("div"), title.toLowerCase().replaceAll(" ", "-")];
  let shown;
  const search = h("input", { type: "search", placeholder: "Filter", ariaLabel: `Filter ${title}`, value: state[`${id}.filter`] ?? "" });
  search.oninput = () => {
    remember({ [`${id}.filter`]: search.value });
    shown?.filter(search.value);
  };
  const button = ({ label }, at) => h("button", { onclick: () => (remember({ [id]: at || null }), choose(at)) }, label);
  const buttons = choices.map(button);

  function choose(at) {
    const { rows, missing, about, ...options } = choices[at];
    buttons.forEach((each, number) => (each.ariaPressed = number === at));
    shown = rows.length ? new Table(rows, { ...options, id: `${id}${at || ""}` }) : null;
    search.hidden = rows.length < 2 && !search.value;
    if (search.value) shown?.filter(search.value);
    fill(body, shown ? [note(about), shown.element] : note(missing ?? "There are none."));
  }

  choose(numberAt(id) in choices ? numberAt(id) : 0);
  return card(null, h("div.toolbar", {}, h("h2", {}, title), choices.length > 1 && buttons, search), body);
}
