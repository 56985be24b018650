// A tree to pan, zoom, fold and walk with the keyboard. Only the boxes in view are in the document.

/** Below this zoom the labels cannot be read, and the tree is drawn as lines alone. */
const FAR_ZOOM = 0.4;
const READABLE_ZOOM = 0.75;

class TreeView {
  constructor(tree, moment, selected, onSelect) {
    Object.assign(this, { tree, moment, onSelect, selected, showsUntried: true });
    this.unfolded = firstUnfolded(tree);
    for (const ancestor of ancestry(selected.parent)) this.unfolded.add(ancestor);
    this.nodeWidth = nodeWidthFor(tree.nodes);
    this.transform = d3.zoomIdentity;
    this.svg = d3.create("svg").attr("class", "tree").attr("tabindex", 0).attr("role", "application")
      .attr("aria-label", "Search tree. The arrow keys move between nodes, and Enter folds one.");
    this.world = this.svg.append("g");
    this.edges = this.world.append("g").attr("class", "edges");
    this.boxes = this.world.append("g");
    this.zoom = d3.zoom().scaleExtent([1e-4, 3]).clickDistance(4)
      .extent(() => [[0, 0], this.size])
      .constrain((it) => (it.k < this.leastStretch ? new d3.ZoomTransform(it.k, 12, it.y) : it))
      .on("zoom", ({ transform }) => this.look(transform));
    this.svg.call(this.zoom).on("dblclick.zoom", null)
      .on("click", (event) => this.click(event))
      .on("keydown", (event) => this.press(event));
    this.layOut();
    onWidth(this.element, () => this.home());
  }

  get element() {
    return this.svg.node();
  }

  get size() {
    return [this.element.clientWidth, this.element.clientHeight];
  }

  /** A large tree is far taller than wide, so zooming out stops narrowing it once its width fits. */
  get leastStretch() {
    return Math.min(FAR_ZOOM, (this.size[0] - 12) / this.bounds.width);
  }

  /** A replayed iteration unfolds its own paths while it is shown. */
  isUnfolded = (node) => this.unfolded.has(node) || node.children.some((child) => this.moment.active.has(child));

  childrenOf = (node) => {
    if (!this.isUnfolded(node)) return [];
    return node.children.filter((child) => this.showsUntried || child.status !== "untried"
      || this.moment.active.has(child) || this.tree.chosen.has(child) || child === this.selected);
  };

  layOut() {
    this.places = layOut(this.tree.nodes[0], this.childrenOf, this.nodeWidth);
    this.bounds = boundsOf(this.places, this.nodeWidth);
  }

  /** Lays the tree out and draws it again, keeping `anchor` where it is on the screen. */
  refresh(anchor = this.tree.nodes[0]) {
    const before = this.places.get(anchor);
    this.layOut();
    this.drawnFar = null;
    this.boxes.selectChildren().remove();
    const shift = (before?.y ?? 0) - (this.places.get(anchor)?.y ?? 0);
    this.svg.call(this.zoom.transform, this.transform.translate(0, before ? shift : 0));
  }

  look(transform) {
    this.transform = transform;
    const { x, y, k } = transform;
    const far = k < FAR_ZOOM;
    this.world.attr("transform", `translate(${x},${y}) scale(${Math.max(k, this.leastStretch)},${k})`);
    if (far !== this.drawnFar) drawEdges(this.edges, this, far);
    this.drawnFar = far;
    this.svg.classed("far", far);
    const [[left, top], [right, bottom]] = [transform.invert([0, 0]), transform.invert(this.size)];
    const inView = (place) => place.x > left - this.nodeWidth - COLUMN_GAP && place.x < right
      && place.y > top - ROW_HEIGHT && place.y < bottom + ROW_HEIGHT && this.moment.shows(place.node);
    this.boxes.selectChildren().data(far ? [] : [...this.places.values()].filter(inView), (place) => place.node.id)
      .join((enter) => enter.append("g").each((place, at, groups) => drawNode(d3.select(groups[at]), this, place)));
  }

  get fittingZoom() {
    const [width, height] = this.size;
    return Math.min(1.3, width / this.bounds.width, height / this.bounds.height);
  }

  centre(x, y, k) {
    const [width, height] = this.size;
    const left = k < this.leastStretch ? 12 : width / 2 - k * x;
    this.svg.call(this.zoom.transform, new d3.ZoomTransform(k, left, height / 2 - k * y));
  }

  fit() {
    const { x, y, width, height } = this.bounds;
    this.centre(x + width / 2, y + height / 2, this.fittingZoom);
  }

  /** The whole tree if it can be read, and otherwise the start of the chosen path. */
  home() {
    if (this.fittingZoom >= READABLE_ZOOM) return this.fit();
    const [width, height] = this.size.map((length) => length / READABLE_ZOOM);
    const { x, y, ...whole } = this.bounds;
    const path = [...this.tree.chosen].map((node) => this.places.get(node)).filter((place) => place?.x < width);
    const middle = whole.height <= height ? y + whole.height / 2 : d3.mean(d3.extent(path, (place) => place.y));
    this.centre(x + Math.min(width, whole.width) / 2, middle, READABLE_ZOOM);
    this.reveal(this.selected);
  }

  zoomBy(factor) {
    this.svg.call(this.zoom.scaleBy, factor);
  }

  /** Pans no further than it takes to bring a node into view. */
  reveal(node) {
    const place = this.places.get(node);
    if (!place || this.transform.k < FAR_ZOOM) return;
    const [[left, top], [right, bottom]] = [this.transform.invert([0, 0]), this.transform.invert(this.size)];
    const shift = (start, end, low, high) => Math.max(low - start, Math.min(0, high - end));
    const dx = shift(place.x - 8, place.x + this.nodeWidth + COLUMN_GAP, left, right);
    this.svg.call(this.zoom.translateBy, dx, shift(place.y - 28, place.y + 28, top, bottom));
  }

  select(node) {
    this.selected = node;
    for (const ancestor of ancestry(node.parent)) this.unfolded.add(ancestor);
    this.refresh(node);
    const { x, y } = this.places.get(node);
    if (this.transform.k < FAR_ZOOM) this.centre(x + this.nodeWidth / 2, y, READABLE_ZOOM);
    this.reveal(node);
    this.onSelect(node);
  }

  toggle(node) {
    if (!this.unfolded.delete(node)) this.unfolded.add(node);
    this.refresh(node);
  }

  unfold(nodes) {
    this.unfolded = new Set(nodes);
    this.refresh();
    this.fit();
  }

  showUntried(shown) {
    this.showsUntried = shown;
    this.refresh(this.selected);
  }

  show(moment) {
    this.moment = moment;
    this.refresh();
    // From the root towards the path's end, so that as much of the path shows as fits.
    if (moment.final) this.reveal(this.selected);
    else for (const node of ancestry(moment.ends[0] ?? this.tree.nodes[0]).reverse().slice(-30)) this.reveal(node);
  }

  click(event) {
    const group = event.target.closest(".node");
    if (group) {
      const { node } = d3.select(group).datum();
      if (event.target.closest(".fold")) this.toggle(node);
      else this.select(node);
    } else if (this.transform.k < FAR_ZOOM) {
      const [x, y] = d3.pointer(event, this.world.node());
      const shown = [...this.places.values()].filter((place) => this.moment.shows(place.node));
      const stretch = Math.max(1, this.leastStretch / this.transform.k);
      const across = (place) => stretch * Math.max(0, place.x - x, x - place.x - this.nodeWidth);
      this.select(d3.least(shown, (place) => Math.hypot(across(place), place.y - y)).node);
    }
  }

  /** The node above or below the selected one, in its column. */
  neighbour(step) {
    const column = [...this.places.keys()].filter((it) => it.depth === this.selected.depth && this.moment.shows(it));
    return column[column.indexOf(this.selected) + step];
  }

  press(event) {
    const go = (node) => node && this.select(node);
    const children = this.selected.children.filter(this.moment.shows);
    const action = {
      ArrowLeft: () => go(this.selected.parent),
      ArrowRight: () => go(children.find((child) => emphasis(this, child)) ?? d3.greatest(children, (it) => it.visits)),
      ArrowUp: () => go(this.neighbour(-1)),
      ArrowDown: () => go(this.neighbour(1)),
      Home: () => go(this.tree.nodes[0]),
      End: () => go([...this.tree.chosen].findLast(this.moment.shows)),
      Enter: () => this.toggle(this.selected),
      " ": () => this.toggle(this.selected),
      "+": () => this.zoomBy(1.4),
      "=": () => this.zoomBy(1.4),
      "-": () => this.zoomBy(1 / 1.4),
      0: () => this.fit(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }
}
