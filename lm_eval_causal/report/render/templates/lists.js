// A list that can be searched and sorted: of a task's items, or of cards that the report has rendered.

// Mark each match of a pattern in the texts below a node.
function markMatches(node, pattern) {
  const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT), texts = [];
  while (pattern && walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts) text.replaceWith(...marked(text.data, matches(text.data, pattern)));
}

// The report's templates have escaped all the text in a card's `html`.
const CARDS = {
  rank: (order, card) => card.ranks[order] ?? 0,
  texts: card => [card.text],
  draw(card) {
    const entry = element("li", "");
    entry.innerHTML = card.html;
    return entry;
  },
};

// `view` says how to rank, search and draw an entry. It also gets the shared texts, and the entry of every model.
function listEntries(root, stateKey, view) {
  const form = root.querySelector("form"), controls = form.elements;
  const list = root.querySelector("ol"), more = root.querySelector(".more");
  const options = [...controls.row.options];
  const loaded = Promise.all([root.dataset.texts, ...options.map(option => option.dataset.packed)].map(unpack));
  let shown = restoreControls(controls, stateKey), latest = 0;

  async function show() {
    const turn = ++latest;
    root.setAttribute("aria-busy", "true");
    const [texts, ...rows] = await loaded;
    if (turn !== latest) return;

    const byId = rows.map(entries => new Map(entries.map(entry => [entry.id, entry])));
    const everyModel = entry => options
      .map((option, index) => [option.textContent, byId[index].get(entry.id)])
      .filter(([, own]) => own);
    const query = controls.find.value.trim(), search = searchFor(query);
    const textsOf = entry => [`id ${entry.id}`, ...view.texts(entry, texts)];
    const named = query.startsWith("id ") && byId[controls.row.value].get(query.slice(3));
    const matching = (named ? [named] : rows[controls.row.value])
      .filter(entry => named || !controls.group?.value || entry.group === controls.group.value)
      .filter(entry => search.isEmpty || search.matches(textsOf(entry)))
      .map(entry => [view.rank(controls.order.value, entry, everyModel(entry).map(([, own]) => own)), entry])
      .sort(([one], [other]) => one - other)
      .map(([, entry]) => entry);
    list.replaceChildren(...matching.slice(0, shown).map(entry => {
      const node = view.draw(entry, texts, everyModel(entry));
      node.tabIndex = -1;
      markMatches(node, search.marks(textsOf(entry)));
      return node;
    }));
    const count = `${Math.min(shown, matching.length)} of ${matching.length}`;
    root.querySelector(".found").textContent = matching.length ? count : "No item matches";
    more.hidden = shown >= matching.length;
    root.setAttribute("aria-busy", "false");
  }

  function change(count) {
    shown = count;
    const values = Object.fromEntries(new FormData(form));
    history.replaceState({...history.state, [stateKey]: {values, shown}}, "");
    return show();
  }

  form.addEventListener("submit", event => event.preventDefault());
  form.addEventListener("input", () => loading.push(change(FIRST)));
  more.addEventListener("click", async () => {
    const first = shown;
    await change(shown + MORE);
    list.children[first]?.focus();
  });
  loading.push(show());
}
