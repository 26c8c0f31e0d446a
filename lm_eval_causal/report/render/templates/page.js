// The rest of the page: its place after a reload, tabs, figures, the contents, and the values of a token.

const tasks = [...document.querySelectorAll("details.task")];
const placeBefore = history.state?.place;

function rememberPlace() {
  const open = tasks.filter(task => task.open).map(task => task.id);
  const focus = [...document.links].indexOf(document.activeElement);
  history.replaceState({...history.state, place: {top: scrollY, open, focus}}, "");
}

function formsOf(part) {
  return [...document.querySelectorAll(`section[data-part="${part}"] form`)];
}

function choose(control, value) {
  control.value = value;
  control.dispatchEvent(new Event("input", {bubbles: true}));
}

// Open a task, and wait until its lists are drawn. Before that, the page is too short to scroll there.
async function open(target) {
  if (target.matches("details.task") && !target.open) {
    await new Promise(resolve => {
      target.addEventListener("toggle", () => setTimeout(resolve), {once: true});
      target.open = true;
    });
  }
  await Promise.all(loading);
}

function showModel(part, model) {
  for (const form of formsOf(part)) {
    const option = [...form.elements.row.options].find(one => one.textContent === model);
    if (option && !option.selected) choose(form.elements.row, option.value);
  }
}

async function goTo(target, model) {
  await open(target);
  showModel(target.id, model);
  await Promise.all(loading);
  target.scrollIntoView();
  rememberPlace();
}

// An id in a verdict leads to the first list of its part.
async function findId(link) {
  const part = link.closest("section").dataset.part, [form] = formsOf(part);
  showModel(part, link.closest(".verdict").dataset.model);
  choose(form.elements.find, `id ${link.textContent}`);
  await Promise.all(loading);
  form.scrollIntoView();
}

async function restorePlace(place) {
  await Promise.all(tasks.filter(task => place.open.includes(task.id)).map(open));
  await Promise.all(loading);
  document.links[place.focus]?.focus({preventScroll: true});
  scrollTo(0, place.top);
}

tasks.forEach(task => { task.open = placeBefore?.open.includes(task.id) ?? false; });
document.querySelectorAll(".explorer").forEach((root, number) => whenOpen(root, () => explore(root, number)));
document.querySelectorAll(".items, .cards").forEach((root, number) =>
  whenOpen(root, () => listEntries(root, `list ${number}`, root.matches(".items") ? ITEMS : CARDS)));
for (const link of document.querySelectorAll("a.find")) {
  if (!formsOf(link.closest("section").dataset.part).length) link.replaceWith(link.textContent);
}

// The page follows its own links, so that the new entry in the history keeps the lists' controls.
document.addEventListener("click", event => {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  rememberPlace();
  history.pushState(history.state, "", link.hash || location.hash);
  if (link.matches(".find")) findId(link);
  else goTo(document.getElementById(link.hash.slice(1)), link.dataset.model);
});

function arrive(place) {
  const target = document.getElementById(location.hash.slice(1));
  return place ? restorePlace(place) : target && goTo(target);
}

// The browser would put the page back before the lists are drawn, and so in the wrong place.
history.scrollRestoration = "manual";
addEventListener("popstate", ({state}) => arrive(state?.place));
Promise.resolve(arrive(placeBefore)).then(() => {
  let timer = null;
  addEventListener("scroll", () => {
    clearTimeout(timer);
    timer = setTimeout(rememberPlace, 100);
  });
  addEventListener("beforeunload", rememberPlace);
});

for (const picture of document.querySelectorAll(".picture")) {
  picture.addEventListener("click", () => picture.classList.toggle("enlarged"));
}

for (const gallery of document.querySelectorAll(".gallery")) {
  const tabs = [...gallery.querySelectorAll(".tabs button")], figures = gallery.querySelectorAll("figure");
  tabs.forEach(tab => tab.addEventListener("click", () => tabs.forEach((other, index) => {
    other.setAttribute("aria-pressed", String(other === tab));
    figures[index].hidden = other !== tab;
  })));
}

const contents = document.querySelector("nav details"), narrow = matchMedia("(max-width: 1000px)");
const foldContents = () => { contents.open = !narrow.matches; };
narrow.addEventListener("change", foldContents);
contents.addEventListener("click", ({target}) => target.closest("a") && foldContents());
foldContents();

const tip = document.getElementById("tip");
let current = null;  // the token that the keyboard is on

function showTip(token) {
  tip.hidden = !token;
  if (!token) return;
  tip.textContent = token.dataset.tip;
  const boxes = token.getClientRects(), box = boxes[boxes.length - 1] ?? token.getBoundingClientRect();
  const above = box.top - tip.offsetHeight - 6;
  tip.style.left = `${Math.min(box.left, document.documentElement.clientWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${above < 0 ? box.bottom + 6 : above}px`;
}

function moveTo(token) {
  current?.classList.remove("current");
  current = token;
  token?.classList.add("current");
  token?.scrollIntoView({block: "nearest"});
  showTip(token);
}

document.addEventListener("pointerover", ({target}) => showTip(target.closest("[data-tip]") ?? current));
document.addEventListener("scroll", () => showTip(current));
document.addEventListener("focusin", ({target}) => target.matches(".answer:focus-visible") && moveTo(target.firstElementChild));
document.addEventListener("focusout", () => moveTo(null));
document.addEventListener("keydown", event => {
  const line = event.target, {firstElementChild: first, lastElementChild: last} = line;
  if (!line.matches(".answer") || event.altKey || event.ctrlKey || event.metaKey) return;
  const places = {ArrowRight: current?.nextElementSibling, ArrowLeft: current?.previousElementSibling, Home: first, End: last, Escape: null};
  if (!(event.key in places)) return;
  event.preventDefault();
  const from = current, to = event.key === "Escape" ? null : places[event.key] ?? current ?? first;
  moveTo(to);
  line.dispatchEvent(new CustomEvent("tokenmove", {detail: {from, to, extending: event.shiftKey}}));
});
