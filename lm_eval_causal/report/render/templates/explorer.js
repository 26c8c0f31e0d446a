// The list of answers, and its controls.

const FIRST = 5, MORE = 20;
const MOST_TO_CHECK = 200;  // underlined answers that are shown at once
const loading = [];  // a promise for each list that is drawn as the page opens

async function unpack(packed) {
  const binary = atob(packed), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// From the surest to the loosest: an id may be only a row's number, and two files may number their rows differently.
function documentKeys(answer) {
  const question = [answer.question, answer.context];
  return [[...question, answer.id, ...answer.draw], [...question, answer.id], question].map(key => JSON.stringify(key));
}

async function loadRow(option) {
  const row = await unpack(option.dataset.packed), byKey = new Map();
  for (const answer of row.answers) for (const key of documentKeys(answer)) if (!byKey.has(key)) byKey.set(key, answer);
  return {...row, name: option.textContent, partner: answer => documentKeys(answer).map(key => byKey.get(key)).find(Boolean)};
}

function inOrder(answers, order) {
  const [key, sign] = order.split(" "), value = answer => answer.values[key];
  if (key === "place") return answers;
  // Answers without a value come last, and after them the empty ones.
  return answers.sort((a, b) => !a.tokens.length - !b.tokens.length
    || (value(a) === null) - (value(b) === null) || sign * (value(a) - value(b)));
}

// Start a list once it can be seen: a suite's page has one for each task, in a closed part.
function whenOpen(root, start) {
  const task = root.closest("details.task");
  if (!task || task.open) return start();
  task.addEventListener("toggle", start, {once: true});
}

// Put a list's controls back as they were before a reload or Back. Returns how many entries it showed.
function restoreControls(controls, stateKey) {
  const before = history.state?.[stateKey];
  for (const [name, value] of Object.entries(before?.values ?? {})) {
    const control = controls[name];
    if (!control.options || [...control.options].some(option => option.value === value)) control.value = value;
  }
  return before?.shown ?? FIRST;
}

function explore(root, number) {
  const part = selector => root.querySelector(selector), form = part("form"), controls = form.elements;
  const list = part(".answers"), more = part(".more"), shared = unpack(root.dataset.shared);
  const rows = new Map(), opened = new Set();
  let shown = restoreControls(controls, number), latest = 0, left = controls.row.value, right = controls.beside.value;

  function swapWithRight() {
    if (right) controls.row.value = right;
    else controls.beside.value = "";
  }

  function row(place) {
    if (!rows.has(place)) rows.set(place, loadRow(controls.row.options[place]));
    return rows.get(place);
  }

  function remember() {
    const values = Object.fromEntries(new FormData(form));
    history.replaceState({...history.state, [number]: {values, shown}}, "");
  }

  function item(answer, view, chosen) {
    const sides = chosen.map((one, side) => {
      const own = side ? one.partner(answer) : answer, name = chosen.length > 1 && one.name;
      if (!own) return element("div", "", element("p", "facts", element("b", "name", name), "has no answer to this question"));
      const line = tokens(own, view);
      return element("div", "", facts(own, view, name), line, ...(own.sources.length ? [sourceList(own, view, line)] : []));
    });
    const details = source(answer, view), [key] = documentKeys(answer);
    details.open = opened.has(key);
    details.firstChild.addEventListener("click", () => details.open ? opened.delete(key) : opened.add(key));
    return element("li", "", element("p", "id", ...found(`id ${answer.id}`, view)), details, ...snippets(answer, view),
      element("div", "sides", ...sides));
  }

  function drawKey(view) {
    const signed = view.colouring.below !== null, stops = signed ? [-1, -0.001, 0, 1] : [0, 1];
    part(".meaning").textContent = view.colouring.caption;
    part(".low").textContent = view.colouring.span?.[0] ?? (signed ? `−${view.scale}` : "0");
    part(".high").textContent = view.colouring.span?.[1] ?? `${signed ? "+" : ""}${view.scale} bits`;
    part(".ramp").style.background = `linear-gradient(to right, ${stops.map(stop =>
      `${colour(view, stop)} ${signed ? 50 + 50 * stop : 100 * stop}%`).join(", ")})`;
  }

  async function show() {
    const turn = ++latest, places = new Set([controls.row.value, controls.beside.value].filter(Boolean));
    root.setAttribute("aria-busy", "true");
    const [common, ...chosen] = await Promise.all([shared, ...[...places].map(row)]);
    if (turn !== latest) return;
    const search = searchFor(controls.find.value);
    const view = {
      ...common,
      colouring: common.colourings.find(one => one.trace === controls.trace.value),
      scale: Math.max(...chosen.map(one => one.scales[controls.trace.value])),
    };
    const said = answer => answer ? [answer.tokens.join(""), ...answer.flags] : [];
    const textsOf = answer => [`id ${answer.id}`, ...said(answer), ...said(chosen[1]?.partner(answer)),
      ...sourceTexts(answer, view).map(([, text]) => text)];
    const answers = inOrder(chosen[0].answers.filter(answer => search.isEmpty || search.matches(textsOf(answer))), controls.order.value);
    if (!search.isEmpty) {
      const withPhrase = new Set(answers.filter(answer => search.hasPhrase(textsOf(answer))));
      answers.sort((a, b) => withPhrase.has(b) - withPhrase.has(a));
    }
    if (controls.order.value.startsWith("unsupported")) {
      shown = Math.max(shown, Math.min(answers.filter(answer => answer.underlined.length).length, MOST_TO_CHECK));
    }
    list.replaceChildren(...answers.slice(0, shown).map(answer => item(answer, {...view, pattern: search.marks(textsOf(answer))}, chosen)));
    const isOrdered = chosen.length > 1 && !controls.order.value.startsWith("place");
    part(".whose").textContent = isOrdered ? `Ordered by the answers of ${chosen[0].name}` : "";
    drawKey(view);
    part(".found").textContent = answers.length ? `${Math.min(shown, answers.length)} of ${answers.length}` : "No answer matches";
    more.hidden = shown >= answers.length;
    root.setAttribute("aria-busy", "false");
  }

  form.addEventListener("submit", event => event.preventDefault());
  form.addEventListener("input", event => {
    if (event.target.name === "row" && controls.row.value === controls.beside.value) controls.beside.value = left;
    if (event.target.name === "beside" && controls.beside.value === left) swapWithRight();
    left = controls.row.value;
    right = controls.beside.value;
    if (!["trace", "beside"].includes(event.target.name)) shown = FIRST;
    remember();
    loading.push(show());
  });
  more.addEventListener("click", async () => {
    const first = shown;
    shown += MORE;
    remember();
    await show();
    list.children[first]?.querySelector("summary").focus();
  });
  loading.push(show());
}
