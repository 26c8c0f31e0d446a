// The list of answers, and its controls.

const FIRST = 5, MORE = 20;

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
  // An answer without a value counts as the lowest. Empty ones come last.
  return answers.sort((a, b) => !a.tokens.length - !b.tokens.length
    || sign * ((value(b) === null) - (value(a) === null)) || sign * (value(a) - value(b)));
}

function explore(root, number) {
  const part = selector => root.querySelector(selector), form = part("form"), controls = form.elements;
  const list = part(".answers"), more = part(".more"), shared = unpack(root.dataset.shared);
  const rows = new Map(), opened = new Set();
  let shown = FIRST, latest = 0;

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
      if (!own) return element("div", "", element("p", "facts", element("b", "name", name), "has no answer to this document"));
      const line = tokens(own, view);
      return element("div", "", facts(own, view, name), line, ...(own.sources.length ? [sourceList(own, view, line)] : []));
    });
    const details = source(answer, view), [key] = documentKeys(answer);
    details.open = opened.has(key) || Boolean(details.querySelector("mark"));
    details.firstChild.addEventListener("click", () => details.open ? opened.delete(key) : opened.add(key));
    return element("li", "", element("p", "id", ...found(`id ${answer.id}`, view)), details, element("div", "sides", ...sides));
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
    const wanted = controls.find.value.trim().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, "\\s+");
    const view = {
      ...common,
      colouring: common.colourings.find(one => one.trace === controls.trace.value),
      scale: Math.max(...chosen.map(one => one.scales[controls.trace.value])),
      pattern: wanted && new RegExp(wanted, "giu"),
    };
    const said = answer => answer ? [answer.tokens.join(""), ...answer.flags] : [];
    const holds = answer => [`id ${answer.id}`, ...said(answer), ...said(chosen[1]?.partner(answer)),
      ...sourceTexts(answer, view).map(([, text]) => text)].some(text => text.search(view.pattern) >= 0);
    const answers = inOrder(chosen[0].answers.filter(answer => !wanted || holds(answer)), controls.order.value);
    list.replaceChildren(...answers.slice(0, shown).map(answer => item(answer, view, chosen)));
    drawKey(view);
    part(".found").textContent = answers.length ? `${Math.min(shown, answers.length)} of ${answers.length}` : "No answer matches";
    more.hidden = shown >= answers.length;
    root.setAttribute("aria-busy", "false");
  }

  form.addEventListener("submit", event => event.preventDefault());
  form.addEventListener("input", event => {
    if (!["trace", "beside"].includes(event.target.name)) shown = FIRST;
    remember();
    show();
  });
  more.addEventListener("click", async () => {
    const first = shown;
    shown += MORE;
    remember();
    await show();
    list.children[first]?.querySelector("summary").focus();
  });
  addEventListener("hashchange", remember);

  const before = history.state?.[number];
  for (const [name, value] of Object.entries(before?.values ?? {})) {
    const control = controls[name];
    if (!control.options || [...control.options].some(option => option.value === value)) control.value = value;
  }
  shown = before?.shown ?? FIRST;
  show();
}

document.querySelectorAll(".explorer").forEach(explore);
