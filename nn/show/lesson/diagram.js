// The network: neurons and weights, lit as the present step or the chosen part uses them.

const ROW_HEIGHT = { least: 40, best: 60, most: 96 };
const LEAST_COLUMN_WIDTH = 66;
const DEEP_COLUMN_WIDTH = 90; // a deep network scrolls anyway, so its edges may have more room
const MOST_WEIGHT_LABELS = 10;

class Diagram {
  constructor(box, columns, choose) {
    Object.assign(this, { box, columns, choose, last: columns.length - 2 });
    this.rows = Math.max(...columns.map((column) => column.units.length));
    box.style.setProperty("--height", `${(this.rows * ROW_HEIGHT.best + 40) / 16}rem`);
  }

  // Scale the layout's columns and rows to the window. `show` then fills in whatever can change.
  layOut() {
    const isWide = this.box.clientWidth / drawingScale() > 380 + this.columns.length * LEAST_COLUMN_WIDTH;
    const nameRoom = this.columns[0].names && isWide ? 112 : 0;
    const errorRoom = isWide ? 166 : 120;
    const margins = nameRoom + errorRoom + 66;
    const leastAcross = this.columns.length > 6 ? DEEP_COLUMN_WIDTH : LEAST_COLUMN_WIDTH;
    const leastWidth = margins + (this.columns.length - 1) * leastAcross;
    const { svg, width, height } = blankDrawing(this.box, leastWidth, this.rows * ROW_HEIGHT.least + 28);
    const across = (width - margins) / (this.columns.length - 1);
    const down = Math.min(ROW_HEIGHT.most, (height - 28) / this.rows);
    this.radius = Math.min(27, down / 2 - 2, Math.max(22, down / 2 - 8));
    this.isRoomy = down - 2 * this.radius >= 14;
    this.isNarrow = across < 120;
    this.groups = { edges: draw(svg, "g"), nodes: draw(svg, "g"), labels: draw(svg, "g") };
    this.nodes = [];
    this.edges = [];
    const middle = 22 + (height - 28) / 2;

    this.columns.forEach((column, number) => {
      const x = nameRoom + 31 + number * across;
      const caption = shortened(column.caption, 18);
      draw(svg, "text", { x: Math.max(x, 3.8 * caption.length), y: 9, class: "caption" }, caption);
      column.units.forEach(([unit, row]) => {
        const y = middle + row * down;
        if (unit === null) return draw(svg, "text", { x, y, class: "caption" }, "⋮");
        const node = this.addNeuron({ layer: number - 1, unit, x, y }, column.names?.[unit], nameRoom);
        for (const source of this.layer(node.layer - 1)) this.addEdge(source, node);
      });
    });
    this.addError(width - 35, middle);
  }

  layer(number) {
    return this.nodes.filter((node) => node.layer === number);
  }

  button(parent, key, kind) {
    const group = draw(parent, "g", { class: kind, role: "button", tabindex: 0, "data-key": key });
    group.addEventListener("click", () => this.choose(key));
    group.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      this.choose(key);
    });
    return { key, group, tip: draw(group, "title") };
  }

  addNeuron(place, userName, nameRoom) {
    const { layer, unit, x, y } = place;
    const node = { ...place, userName, ...this.button(this.groups.nodes, `neuron ${layer} ${unit}`, "node") };
    const r = this.radius;
    draw(node.group, "circle", { class: "body", cx: x, cy: y, r });
    node.name = draw(node.group, "text", { class: "name", x, y: y - r * 0.34 });
    node.value = draw(node.group, "text", { class: "value", x, y: y + r * 0.36 });
    node.notes = draw(node.group, "g", { class: "notes" });
    if (userName !== undefined && layer < 0) {
      const left = { class: "caption end", x: x - r - 5, y };
      const under = { class: "caption", x, y: y + r + 8 };
      if (nameRoom || this.isRoomy) {
        draw(node.group, "text", nameRoom ? left : under, shortened(userName, nameRoom ? 16 : 9));
      }
    }
    this.nodes.push(node);
    return node;
  }

  addEdge(from, to) {
    const edge = { from, to, ...this.button(this.groups.edges, `weight ${to.layer} ${from.unit} ${to.unit}`, "edge") };
    const ends = { x1: from.x, y1: from.y, x2: to.x, y2: to.y };
    draw(edge.group, "line", { class: "target", ...ends });
    edge.wire = draw(edge.group, "line", { class: "wire", ...ends });
    this.edges.push(edge);
  }

  addError(x, y) {
    this.links = this.layer(this.last).map((node) =>
      draw(this.groups.edges, "line", { class: "link", x1: node.x, y1: node.y, x2: x, y2: y }),
    );
    this.error = this.button(this.groups.nodes, `error ${this.last}`, "node");
    const { group } = this.error;
    draw(group, "rect", { class: "body", x: x - 33, y: y - 23, width: 66, height: 46, rx: 8 });
    this.error.name = draw(group, "text", { class: "name", x, y: y - 9 });
    this.error.value = draw(group, "text", { class: "value", x, y: y + 10 });
  }

  // Which parts a card is about, and how far the numbers have come by then.
  focus(key) {
    const [kind, ...indices] = key.split(" ");
    const [layer, first, second] = indices.map(Number);
    const into = (number) => (edge) => edge.to.layer === number;
    const whole = { isLit: (node) => node.layer === layer, forwardTo: this.last, backTo: layer };
    if (kind === "forward") return { ...whole, uses: into(layer), forwardTo: layer, backTo: Infinity, isEarly: true };
    if (kind === "error") return { ...whole, uses: () => false, backTo: Infinity, usesError: true };
    if (kind === "output") return { ...whole, uses: () => false, usesError: true };
    if (kind === "hidden") return { ...whole, uses: into(layer + 1) };
    if (kind === "update") return { ...whole, uses: into(layer), backTo: 0 };

    // A neuron or a weight: every path from it to the error.
    const unit = kind === "weight" ? second : first;
    const isLit = (node) => node.layer === layer && node.unit === unit;
    const leadsIn = (edge) => isLit(edge.to) && (kind === "neuron" || edge.from.unit === first);
    const uses = (edge) => leadsIn(edge) || isLit(edge.from) || edge.from.layer > layer;
    return { isLit, uses, forwardTo: this.last, backTo: 0, usesError: true };
  }

  show(key, labels, numbers, largestWeight) {
    const focus = this.focus(key);
    const used = this.edges.filter(focus.uses);
    const thickest = this.edges.length > 40 ? 2 : 5;
    const valueOf = (part) => numbers[labels[part.key].value];
    const describe = (part, extra = "") => {
      part.tip.textContent = `${labels[part.key].name} = ${valueOf(part)}${extra}`;
      part.group.classList.toggle("chosen", part.key === key && part !== this.error);
    };

    for (const edge of this.edges) {
      const weight = numeric(valueOf(edge));
      describe(edge);
      edge.group.classList.toggle("active", used.includes(edge));
      edge.group.classList.toggle("below", weight < 0);
      edge.wire.setAttribute("stroke-width", 0.6 + thickest * Math.abs(weight / largestWeight) ** 0.7);
    }
    for (const node of this.nodes) {
      const label = labels[node.key];
      describe(node, node.userName === undefined ? "" : ` (${node.userName})`);
      node.group.classList.toggle("active", focus.isLit(node));
      node.group.classList.toggle("feeding", used.some((edge) => edge.from === node || edge.to === node));
      writeName(node.name, label.name);
      node.value.textContent = node.layer <= focus.forwardTo ? inCircle(valueOf(node), this.radius) : "";
      this.annotate(node, focus, labels, numbers);
    }
    if (key !== this.key) this.box.scrollLeft = this.nodes.find(focus.isLit).x * drawingScale() - this.box.clientWidth / 2;
    this.key = key;
    describe(this.error);
    writeName(this.error.name, labels[this.error.key].name);
    this.error.value.textContent = focus.isEarly ? "" : valueOf(this.error);
    for (const part of [this.error.group, ...this.links]) part.classList.toggle("active", !!focus.usesError);
    this.labelWeights(used.length <= MOST_WEIGHT_LABELS ? used : used.filter((edge) => edge.key === key), valueOf);
  }

  // A neuron's signal, once it is known, and an output's target.
  annotate(node, focus, labels, numbers) {
    const { x, y, notes } = node;
    const beside = x + this.radius + 2;
    const label = labels[node.key];
    notes.replaceChildren();
    if (node.layer >= focus.backTo && (!this.isNarrow || focus.isLit(node))) {
      const text = `${label.signalName} = ${numbers[label.signal]}`;
      if (this.isRoomy) tag(notes, "signal", x, y + this.radius + 9, text);
      else tag(notes, "signal", beside, y + 8, text, "start");
    }
    if (node.layer === this.last) {
      const target = labels[`target ${node.unit}`];
      const name = node.userName === undefined ? target.name : shortened(node.userName, this.isNarrow ? 5 : 10);
      tag(notes, "caption", beside, y - 10, `${name} = ${inCircle(numbers[target.value], this.radius)}`, "start");
    }
  }

  // Labels go as far along their edges as keeps them furthest apart, and only if they fit.
  labelWeights(edges, valueOf) {
    this.groups.labels.replaceChildren();
    const placesAt = (share) =>
      edges.map(({ from, to }) => ({ x: from.x + share * (to.x - from.x), y: from.y + share * (to.y - from.y) }));
    const room = (places) => {
      const gaps = places.flatMap((a, i) => places.slice(i + 1).map((b) => Math.hypot(a.x - b.x, a.y - b.y)));
      return Math.min(30, ...gaps);
    };
    const options = [0.5, 0.55, 0.45, 0.6, 0.4, 0.65, 0.35].map(placesAt);
    const places = options.reduce((best, other) => (room(other) > room(best) ? other : best));
    if (room(places) < 15 || (this.isNarrow && edges.length > 2)) return;
    edges.forEach((edge, i) => {
      const { x, y } = places[i];
      const weight = numeric(valueOf(edge));
      tag(this.groups.labels, weight < 0 ? "weight below" : "weight", x, y, rounded(weight, 2));
    });
  }
}

// Text on a patch of paper, so that it can be read over the edges.
function tag(parent, kind, x, y, text, anchor = "") {
  const group = draw(parent, "g", { class: `tag ${kind}` });
  const patch = draw(group, "rect", { y: y - 7, height: 14, rx: 7 });
  const width = draw(group, "text", { class: anchor, x: anchor ? x + 3 : x, y }, text).getComputedTextLength() + 6;
  patch.setAttribute("x", anchor ? x : x - width / 2);
  patch.setAttribute("width", width);
}

function inCircle(text, radius) {
  const value = numeric(text);
  if (Math.abs(value) >= 10 || !Number.isFinite(value)) return rounded(value, 3);
  const fixed = value.toFixed(radius < 25 ? 2 : 3);
  const short = Number(fixed);
  // Rounding must not turn a small value into 0, nor any other into a whole number.
  if (short === 0) return rounded(value, 1);
  return Number.isInteger(short) && text.includes(".") ? fixed.replace("-", "−") : rounded(short, 4);
}

// Unicode has no subscript k, so "E_k" is drawn in two parts.
function writeName(element, name) {
  const [letter, below] = name.split("_");
  element.textContent = letter;
  if (below) draw(element, "tspan", { dy: 4, "font-size": "0.7em" }, below);
}
