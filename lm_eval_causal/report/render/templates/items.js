// The items of a multiple-choice task, and how each is drawn.

function isRight(item, choice) {
  return item.right.includes(choice.chosen);
}

function chanceOfRight(item, choice) {
  return item.right.reduce((sum, option) => sum + choice.probabilities[option], 0);
}

// For each order, a number that is lower for the items that come first. `all` is the same item under every model.
const ITEM_ORDERS = {
  blind: (item, all) => -(
    4 * all.filter(own => own.blind && isRight(own, own.blind)).length
    + 2 * isRight(item, item.blind) + isRight(item, item.real) + chanceOfRight(item, item.blind) / 2
  ),
  gain: item => chanceOfRight(item, item.blind) - chanceOfRight(item, item.real),
  wrong: item => 2 * isRight(item, item.real) + chanceOfRight(item, item.real),
  changed: item => -item.variants.filter(one => one.chosen !== item.real.chosen).length,
  listed: item => item.docId ?? 0,
};

function probabilityCell(choice, option, kind) {
  const probability = choice.probabilities[option];
  const bar = element("span", `bar ${kind}`);
  bar.style.width = `${100 * probability}%`;
  const number = element(option === choice.chosen ? "b" : "span", "share", `${Math.round(100 * probability)}%`);
  return element("td", "probability", number, element("span", "track", bar));
}

function optionRow(item, option, texts) {
  const right = item.right.includes(option);
  const tick = element("td", "tick", right ? "✓" : "");
  if (right) tick.setAttribute("aria-label", "the right option");
  const label = item.labels ? `${item.labels[option].trim()}. ` : "";
  const cells = [tick, element("td", "option", label + texts[item.options[option]])];
  cells.push(probabilityCell(item.real, option, "real"));
  if (item.blind) cells.push(probabilityCell(item.blind, option, "blind"));
  return element("tr", right ? "right" : "", ...cells);
}

function itemOutcome(item) {
  const real = isRight(item, item.real);
  if (!item.blind) return real ? "right" : "wrong";
  if (isRight(item, item.blind)) return real ? "right, also without the question" : "right only without the question";
  return real ? "right only with the question" : "wrong either way";
}

// What the model chose in each other order and format. An order is written as the options that stand in its places.
function variantTable(item, texts) {
  const name = option => item.labels?.[option].trim() ?? String(option + 1);
  const rows = item.variants.map(one => {
    const title = one.order ? `In the order ${one.order.map(name).join(", ")}` : one.title;
    const right = item.right.includes(one.chosen);
    const share = one.probability === null ? "" : ` (${Math.round(100 * one.probability)}%)`;
    const choice = one.chosen === null ? "no answer" : texts[item.options[one.chosen]] + share;
    return element("tr", right ? "right" : "", element("td", "", title), element("td", "option", (right ? "✓ " : "") + choice));
  });
  const changed = item.variants.filter(one => one.chosen !== item.real.chosen).length;
  const summary = element("summary", "", `Its choice changes in ${changed} of ${rows.length} other orders and formats`);
  return element("details", "variants", summary, element("table", "", element("tbody", "", ...rows)));
}

function drawItem(item, texts, everyModel) {
  const titles = ["", "", item.blind ? "With the question" : "Probability", ...(item.blind ? ["Without it"] : [])];
  const head = element("tr", "", ...titles.map(title => element("th", "", title)));
  const rows = item.options.map((_, option) => optionRow(item, option, texts));
  const facts = element("p", "facts", `id ${item.id}`, element("span", "flag", itemOutcome(item)));
  const parts = [facts];
  if (item.context !== null) parts.push(element("p", "passage", texts[item.context]));
  parts.push(element("p", "asked", texts[item.question]));
  parts.push(element("table", "options", element("thead", "", head), element("tbody", "", ...rows)));
  if (item.variants.length) parts.push(variantTable(item, texts));
  if (everyModel.length > 1) {
    const outcomes = everyModel.map(([name, own]) => element("span", "", element("b", "", name), ` ${itemOutcome(own)}`));
    parts.push(element("p", "facts others", ...outcomes));
  }
  return element("li", "", ...parts);
}

const ITEMS = {
  rank: (order, item, all) => item.blind || !["blind", "gain"].includes(order) ? ITEM_ORDERS[order](item, all) : 100,
  texts: (item, texts) => [item.question, item.context, ...item.options].map(index => texts[index] ?? ""),
  draw: drawItem,
};
