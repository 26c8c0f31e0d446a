// An answer's sources. Choosing a stretch of the answer lights up those that caused it.

const ENDS_SENTENCE = /[。！？\n]|[.!?]["'”’)]*$/;

// The first and last token of the stretch around one: an underlined run, or else the rest of its sentence.
function stretchAround(spans, place) {
  const underlined = index => spans[index].classList.contains("unsupported");
  const ends = index => ENDS_SENTENCE.test(spans[index].textContent) && !/^\d/.test(spans[index + 1].textContent);
  const joins = index => index >= 0 && index + 1 < spans.length && underlined(index) === underlined(index + 1) && !ends(index);
  let first = place, last = place;
  while (joins(first - 1)) first--;
  while (joins(last)) last++;
  return [first, last];
}

function sourceList(answer, view, line) {
  const spans = [...line.children], status = element("p", "status");
  const items = answer.sources.map((source, index) => element("li", source.trace ? "" : "cut",
    element("b", "", String(index + 1)), element("span", "", ...found(view.texts[source.text], view)), element("i", "")));
  const list = element("ol", "", ...items);
  let anchor = null;  // where a stretch that the keyboard makes begins
  status.setAttribute("role", "status");
  list.tabIndex = 0;

  // Without a stretch, it is the whole answer, where a source's effect alone counts too. Returns the top source's item.
  function light(stretch) {
    const [first, last] = stretch ?? [0, spans.length - 1];
    const sum = trace => trace.slice(first, last + 1).reduce((total, value) => total + value, 0) / 100;
    const effects = answer.sources.map(({trace, alone}) => {
      const needed = trace ? sum(trace) : -Infinity;
      return stretch ? needed : (needed + alone) / 2;
    });
    const length = last + 1 - first, noise = view.noticeable * Math.sqrt(length);
    const most = Math.max(...effects), top = effects.indexOf(most);
    const underlined = answer.underlined.filter(index => first <= index && index <= last).length;
    const isUnderlined = 2 * underlined > length;
    const caused = most >= noise && !isUnderlined;
    spans.forEach((span, index) => span.classList.toggle("chosen", Boolean(stretch) && first <= index && index <= last));
    items.forEach((item, index) => {
      const brightness = Math.min(Math.max(effects[index] / (view.brightest * Math.sqrt(length)), 0), 1);
      item.style.setProperty("--lit", caused ? brightness : 0);
      item.classList.toggle("top", caused && index === top);
      item.lastChild.textContent = answer.sources[index].trace ? `${fixed(effects[index], 1)} bits` : "cut off";
    });
    const subject = stretch ? "these words" : "the whole answer";
    const isHelped = !isUnderlined && sum(answer.traces.qaci_context_trace ?? []) >= noise;
    const words = answer.tokens.slice(first, last + 1).join("").toLowerCase().replace(/^\P{L}*?(?=[\p{L}\p{N}])|[^\p{L}\p{N}]+$/gu, "");
    const holder = answer.sources.findIndex(({text}) => words && view.texts[text].toLowerCase().includes(words));
    const butUnderlined = ", but none seems to support the underlined words";
    let finding = `No one passage adds much to ${subject}.`;
    if (caused) finding = `Passage ${top + 1} adds most to ${subject}${underlined ? butUnderlined : ""}.`;
    else if (holder >= 0) finding = `Passage ${holder + 1} holds ${subject}.`;
    else if (isHelped) finding = `Several passages support ${subject}${underlined ? butUnderlined : ", so no one of them is needed"}.`;
    else if (underlined === length) finding = `No passage seems to support ${subject}.`;
    else if (underlined) finding = "No passage seems to support the underlined words.";
    status.textContent = stretch ? finding : `${finding} To trace words, click or select them, or use Shift and the arrow keys.`;
    if (caused) list.scrollTop = items[top].offsetTop - Math.max(list.clientHeight - items[top].offsetHeight, 0) / 2;
    return caused ? items[top] : null;
  }

  function selectedStretch() {
    const selection = getSelection();
    if (selection.isCollapsed || !selection.getRangeAt(0).intersectsNode(line)) return null;
    const chosen = spans.flatMap((span, index) => overlaps(selection.getRangeAt(0), span) ? [index] : []);
    return chosen.length ? [chosen[0], chosen.at(-1)] : null;
  }

  line.classList.add("traceable");
  line.addEventListener("selected", () => {
    const stretch = selectedStretch();
    if (stretch) light(stretch);
  });
  line.addEventListener("click", ({target}) => {
    const token = target.closest("[data-tip]");
    const clicked = token && !token.classList.contains("chosen") ? stretchAround(spans, spans.indexOf(token)) : null;
    const stretch = selectedStretch() ?? clicked, source = light(stretch);
    if (stretch) source?.scrollIntoView({block: "nearest"});
  });
  line.addEventListener("tokenmove", ({detail: {from, to, extending}}) => {
    const place = spans.indexOf(to);
    anchor = extending ? anchor ?? spans.indexOf(from ?? to) : null;
    const source = light(!to ? null : extending ? [Math.min(anchor, place), Math.max(anchor, place)] : stretchAround(spans, place));
    if (to) source?.scrollIntoView({block: "nearest"});
  });
  light(null);
  requestAnimationFrame(() => light(null));  // once it is laid out, to scroll to the top source
  return element("div", "sources", status, list);
}

// A selection that only touches a token's edge does not hold it.
function overlaps(range, span) {
  if (!range.intersectsNode(span)) return false;
  const part = range.cloneRange();
  if (!span.contains(range.startContainer)) part.setStartBefore(span);
  if (!span.contains(range.endContainer)) part.setEndAfter(span);
  return part.toString() !== "";
}

// A selection may end outside its answer, or be made with touch handles, and then there is no click.
document.addEventListener("selectionchange", () => {
  for (const line of document.querySelectorAll(".traceable")) line.dispatchEvent(new Event("selected"));
});
