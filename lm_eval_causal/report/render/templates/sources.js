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

  // Without a stretch, it is the whole answer, where a source's effect alone counts too.
  function light(stretch) {
    const [first, last] = stretch ?? [0, spans.length - 1];
    const effects = answer.sources.map(({trace, alone}) => {
      const needed = trace ? trace.slice(first, last + 1).reduce((sum, value) => sum + value, 0) / 100 : -Infinity;
      return stretch ? needed : (needed + alone) / 2;
    });
    const most = Math.max(...effects), top = effects.indexOf(most);
    const caused = most >= view.noticeable * Math.sqrt(last + 1 - first);
    spans.forEach((span, index) => span.classList.toggle("chosen", Boolean(stretch) && first <= index && index <= last));
    items.forEach((item, index) => {
      item.style.setProperty("--lit", caused ? Math.max(effects[index] / most, 0) : 0);
      item.classList.toggle("top", caused && index === top);
      item.lastChild.textContent = answer.sources[index].trace ? `${fixed(effects[index], 1)} bits` : "cut off";
    });
    const subject = stretch ? "the chosen words" : "the whole answer";
    status.textContent = (caused ? `Source ${top + 1} adds most to ${subject}.` : `No one source is needed for ${subject}.`)
      + (stretch ? "" : " Click or select words to trace them.");
    if (caused) list.scrollTop = items[top].offsetTop - (list.clientHeight - items[top].offsetHeight) / 2;
  }

  line.classList.add("traceable");
  line.addEventListener("click", ({target}) => {
    const selection = getSelection(), range = selection.isCollapsed ? null : selection.getRangeAt(0);
    const chosen = spans.flatMap((span, index) => range && overlaps(range, span) ? [index] : []), token = target.closest("[data-tip]");
    if (chosen.length) light([chosen[0], chosen.at(-1)]);
    else light(token && !token.classList.contains("chosen") ? stretchAround(spans, spans.indexOf(token)) : null);
  });
  line.addEventListener("tokenmove", ({detail: {from, to, extending}}) => {
    const place = spans.indexOf(to);
    anchor = extending ? anchor ?? spans.indexOf(from ?? to) : null;
    light(!to ? null : extending ? [Math.min(anchor, place), Math.max(anchor, place)] : stretchAround(spans, place));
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
