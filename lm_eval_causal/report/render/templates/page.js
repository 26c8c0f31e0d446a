"use strict";
// Users' text reaches the page only through textContent and text nodes, never as markup.

const FIRST = 5, MORE = 20;
const BLUE = "66, 139, 212", ORANGE = "233, 132, 50", PURPLE = "140, 112, 214", STRONGEST = 0.62;
const tip = document.getElementById("tip");

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

async function unpack(packed) {
  const binary = atob(packed), bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function colour(trace, fraction) {
  const hue = trace === "cci" ? PURPLE : fraction < 0 ? ORANGE : BLUE;
  return `rgba(${hue}, ${(STRONGEST * Math.min(Math.abs(fraction), 1)).toFixed(3)})`;
}

function tokens(answer, trace, scale) {
  const line = element("p", "answer");
  line.dir = "auto";
  answer.tokens.forEach((text, index) => {
    const token = element("span", /^[\r\n]+$/.test(text) ? "break" : "", text);
    const bits = name => answer.traces[name][index] / 100;
    token.style.backgroundColor = colour(trace, bits(trace) / scale);
    token.dataset.tip = `QACI ${bits("qaci").toFixed(2)} bits\nCCI ${bits("cci").toFixed(2)} bits`;
    line.append(token);
  });
  return line;
}

function facts(answer) {
  const values = [
    ["QACI share", answer.share?.toFixed(3)], ["QACI", answer.qaci?.toFixed(1)], ["CCI", answer.cci?.toFixed(1)],
    ["Tokens", answer.length], ...answer.others.map(([name, value]) => [name, Number(value.toPrecision(3))]),
  ].filter(([, value]) => value !== undefined);
  const id = element("span", "id", `id ${answer.id}`);
  id.title = answer.id;
  return element("p", "facts",
    ...values.map(([name, value]) => element("span", "", `${name} `, element("b", "", String(value)))),
    ...answer.flags.map(flag => element("span", "flag", flag)), id);
}

function source(answer, texts) {
  const parts = [["Question", answer.question], ["Passage", answer.context], ...answer.references.map(r => ["Reference", r])];
  return element("details", "source", element("summary", "", texts[answer.question].slice(0, 300)),
    ...parts.filter(([, place]) => place !== null)
      .map(([name, place]) => element("p", "", element("b", "", `${name} `), texts[place])));
}

function explore(root) {
  const control = name => root.querySelector(`[name=${name}]`), part = selector => root.querySelector(selector);
  const list = part(".answers"), more = part("button"), rows = new Map(), sharedTexts = unpack(root.dataset.texts);
  let shown = FIRST, latest = 0;

  function chosen(answers, texts) {
    const wanted = control("find").value.trim().toLowerCase(), [key, sign] = control("order").value.split(" ");
    const holds = answer => [answer.id, answer.tokens.join(""), ...answer.flags, texts[answer.question], texts[answer.context] ?? ""]
      .some(text => String(text).toLowerCase().includes(wanted));
    const found = answers.filter(answer => !wanted || holds(answer));
    if (key === "place") return found;
    // An answer with no share was certain without its question, so it counts as the lowest. Empty ones come last.
    return found.sort((a, b) => !a.length - !b.length || sign * ((b[key] === null) - (a[key] === null)) || sign * (a[key] - b[key]));
  }

  async function show() {
    const turn = ++latest, option = control("row").selectedOptions[0], trace = control("trace").value;
    root.setAttribute("aria-busy", "true");
    if (!rows.has(option)) rows.set(option, unpack(option.dataset.packed));
    const [{answers, scales}, texts] = await Promise.all([rows.get(option), sharedTexts]);
    if (turn !== latest) return;
    const found = chosen(answers, texts), scale = scales[trace], signed = trace === "qaci";
    list.replaceChildren(...found.slice(0, shown).map(answer =>
      element("li", "", facts(answer), tokens(answer, trace, scale), source(answer, texts))));
    part(".low").textContent = signed ? `−${scale}` : "0";
    part(".high").textContent = `${signed ? "+" : ""}${scale} bits`;
    const stops = signed ? [-1, -0.001, 0, 1] : [0, 1];
    part(".ramp").style.background = `linear-gradient(to right, ${stops.map(stop =>
      `${colour(trace, stop)} ${signed ? 50 + 50 * stop : 100 * stop}%`).join(", ")})`;
    part(".found").textContent = found.length ? `${Math.min(shown, found.length)} of ${found.length}` : "No answer matches";
    more.hidden = shown >= found.length;
    for (const caption of root.querySelectorAll("[data-trace]")) caption.hidden = caption.dataset.trace !== trace;
    root.setAttribute("aria-busy", "false");
  }

  part(".controls").addEventListener("input", event => {
    if (event.target.name !== "trace") shown = FIRST;
    show();
  });
  more.addEventListener("click", () => { shown += MORE; show(); });
  show();
}

document.querySelectorAll(".explorer").forEach(explore);

for (const gallery of document.querySelectorAll(".gallery")) {
  const tabs = [...gallery.querySelectorAll(".tabs button")], figures = gallery.querySelectorAll("figure");
  tabs.forEach(tab => tab.addEventListener("click", () => tabs.forEach((other, index) => {
    other.setAttribute("aria-pressed", String(other === tab));
    figures[index].hidden = other !== tab;
  })));
}

document.addEventListener("pointerover", ({target}) => {
  tip.hidden = !target.dataset?.tip;
  if (tip.hidden) return;
  tip.textContent = target.dataset.tip;
  const boxes = target.getClientRects(), box = boxes[boxes.length - 1] ?? target.getBoundingClientRect();
  const above = box.top - tip.offsetHeight - 6;
  tip.style.left = `${Math.min(box.left, document.documentElement.clientWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${above < 0 ? box.bottom + 6 : above}px`;
});
document.addEventListener("scroll", () => { tip.hidden = true; });
