// One answer: its values, its coloured tokens and its source.
// Users' text reaches the page only through textContent and text nodes, never as markup.

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Never "-0.00".
function fixed(value, decimals) {
  return Number(value.toFixed(decimals)).toFixed(decimals);
}

function colour(view, fraction) {
  const hue = fraction < 0 ? view.colouring.below : view.colouring.above;
  return `rgba(${hue}, ${(view.strongest * Math.min(Math.abs(fraction), 1)).toFixed(3)})`;
}

// What the search box asks for. An answer matches if it holds every word, in any order and with any kind of apostrophe.
function searchFor(text) {
  const escaped = word => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/['‘’ʼ]/g, "['‘’ʼ]").replace(/["“”]/g, '["“”]');
  const words = text.split(/\s+/).filter(Boolean).map(escaped);
  const pattern = source => new RegExp(source, "giu");
  const holds = (texts, source) => texts.some(one => one.search(pattern(source)) >= 0);
  return {
    isEmpty: words.length === 0,
    matches: texts => words.every(word => holds(texts, word)),
    hasPhrase: texts => holds(texts, words.join("\\s+")),
    // What to mark in those texts: the whole phrase where they have it, and otherwise each word.
    marks: texts => words.length ? pattern(holds(texts, words.join("\\s+")) ? words.join("\\s+") : words.join("|")) : null,
  };
}

function matches(text, pattern) {
  return pattern ? [...text.matchAll(pattern)].map(match => [match.index, match.index + match[0].length]) : [];
}

// The nodes of `text`, which begins at `offset` of the text that the ranges refer to.
function marked(text, ranges, offset = 0) {
  const nodes = [];
  let done = 0;
  for (const [start, end] of ranges) {
    const from = Math.max(start - offset, 0), to = Math.min(end - offset, text.length);
    if (from >= to) continue;
    nodes.push(text.slice(done, from), element("mark", "", text.slice(from, to)));
    done = to;
  }
  return [...nodes, text.slice(done)];
}

function found(text, view) {
  return marked(text, matches(text, view.pattern));
}

function tokens(answer, view) {
  const line = element("p", "answer"), ranges = matches(answer.tokens.join(""), view.pattern);
  const known = view.colourings.filter(one => answer.traces[one.trace]);
  let offset = 0;
  line.dir = "auto";
  line.tabIndex = 0;
  answer.tokens.forEach((text, index) => {
    const token = element("span", /^[\r\n]+$/.test(text) ? "break" : "", ...marked(text, ranges, offset));
    const value = one => (answer.traces[one.trace]?.[index] ?? 0) / 100, shown = view.colouring, [low, high] = shown.span ?? [];
    token.style.backgroundColor = colour(view, shown.span ? Math.max(value(shown) - low, 0) / (high - low) : value(shown) / view.scale);
    token.classList.toggle("unsupported", answer.underlined.includes(index));
    token.dataset.tip = known.map(one => `${one.label} ${fixed(value(one), 2)}${one.span ? "" : " bits"}`).join("\n");
    line.append(token);
    offset += text.length;
  });
  return line;
}

function facts(answer, view, name) {
  const written = (key, value) => key === "answer_tokens" ? value : fixed(value, key.endsWith("_share") ? 2 : 1);
  const values = [
    ...view.facts.filter(([key]) => answer.values[key] !== null).map(([key, label]) => [label, written(key, answer.values[key])]),
    ...answer.marking,
    ...answer.others.map(([label, value]) => [label, Math.abs(value) < 1000 ? Number(value.toPrecision(3)) : Math.round(value)]),
  ];
  return element("p", "facts", ...(name ? [element("b", "name", name)] : []),
    ...values.map(([label, value]) => element("span", "", `${label} `, element("b", "", String(value)))),
    ...answer.flags.map(flag => element("span", "flag", ...found(flag, view))));
}

function sourceTexts(answer, view) {
  const parts = [["Question", answer.question], ["Passage", answer.context], ...answer.references.map(r => ["Reference", r])];
  return parts.filter(([, place]) => place !== null).map(([name, place]) => [name, view.texts[place]]);
}

function source(answer, view) {
  const summary = element("summary", "", view.texts[answer.question].slice(0, 300));
  return element("details", "source", summary,
    ...sourceTexts(answer, view).map(([name, text]) => element("p", "", element("b", "", `${name} `), ...found(text, view))));
}

const AROUND_A_MATCH = 60, MOST_SNIPPETS = 3;

// The surroundings of the first matches in an answer's question, passage and references, which stay folded.
function snippets(answer, view) {
  const lines = [];
  for (const [name, text] of sourceTexts(answer, view)) {
    let shownTo = 0;
    for (const [start, end] of matches(text, view.pattern)) {
      if (end <= shownTo || lines.length === MOST_SNIPPETS) continue;
      const from = Math.max(start - AROUND_A_MATCH, 0);
      shownTo = end + AROUND_A_MATCH;
      const piece = `${from ? "…" : ""}${text.slice(from, shownTo)}${shownTo < text.length ? "…" : ""}`;
      lines.push(element("p", "snippet", element("b", "", `${name} `), ...found(piece, view)));
    }
  }
  return lines;
}
