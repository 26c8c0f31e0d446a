"""What a reader does with the page, in a real browser."""

from dataclasses import replace
from pathlib import Path

import pytest
from report.browser import CHROMIUM, READY, chromium
from report.suites import random_items, store_suite
from report.synthetic import record, records, store

from lm_eval_causal import load_runs
from lm_eval_causal.report.page import report_sections, write_report
from lm_eval_causal.stats.means import Estimate

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

PASSAGES = ["Ferries sail. " * 60, "Bikes too. " * 60]
ARTICLE = "A heron waits. " + "Nothing happens. " * 300 + "The mayor’s otter swims."


def traced(number, flagged):
    return record(
        number,
        texts=["It", " sails", ".", " Bikes", " too", ".", " Dogs", " fly", "."],
        question=f"{ARTICLE} {number}" if number == 20 else f"Why {number}?",
        context="\n\n".join(PASSAGES),
        unsupported=1 + 2 * flagged + number / 100,
        unsupported_trace=[0.2] * 6 + [0.7 if flagged else 0.2] * 3,
        source_spans=[(0, len(PASSAGES[0])), (len(PASSAGES[0]) + 2, len("\n\n".join(PASSAGES)))],
        source_traces=[[9, 20, 0, 0, 0, 0, 0, 3, 0], [0, 0, 0, 4, 1, 0, 0, 0, 0]],
        source_effects=[32, 5],
        source_alone_effects=[30, 5],
        top_source=0,
    )


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    store(folder / "log", "judge", [traced(number, number < 7) for number in range(30)], given=True)
    for seed, (name, lift) in enumerate((("twin-a", 4), ("twin-b", 4), ("weak", 1))):
        store(folder / "models" / name, name, records(30, seed=seed, lift=lift, references=True))
    for step in (0, 10, 20):
        training = {"run": "tuned", "step": step, "epoch": step / 40}
        store(folder / "checkpoints" / str(step), "tuned", records(6, pool=1, seed=step), training=training)
    summary = store(folder / "checkpoints/other", "tuned", records(6, pool=1), training=training) / "summary.json"
    summary.write_text(summary.read_text().replace("prompt:p1", "prompt:9f3a1c77e2b0"))
    for seed, model in enumerate(("small", "large")):
        by_task = random_items(0.4 + seed / 3, tasks=6, documents=30, seed=seed)
        store_suite(folder / "suite" / model, model, by_task, {"exam": [*by_task][:5]})
    (probe,) = load_runs(Path(__file__).parents[1] / "fixtures/v1/probe/command")
    for name, gap in ("first", Estimate(0.5, n=4)), ("second", probe.probe.estimates["gap"]):
        results = replace(probe.probe, estimates=probe.probe.estimates | {"gap": gap}, layers=(), lesion={}, ladder={})
        replace(probe, model=replace(probe.model, name=name), probe=results).save(folder / "probes" / name)
    (folder / "elsewhere.html").write_text("<link rel=icon href='data:,'>Elsewhere")
    with chromium() as browser:
        yield browser, folder


@pytest.fixture
def visit(pages):
    browser, folder = pages
    page, errors = browser.new_page(offline=True, viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", errors.append)

    def open_page(name, width=1280, ready=READY):
        if not (folder / f"{name}.html").exists():
            write_report(report_sections([folder / name]), folder / f"{name}.html")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((folder / f"{name}.html").as_uri())
        page.wait_for_selector(ready)
        return page

    yield open_page
    page.close()
    assert errors == []


def tokens(page):
    return page.locator(".answer").first.locator("span")


def status(page):
    return page.locator(".status").first.text_content()


def brightness(page):
    items = page.locator(".sources ol").first.locator("li").all()
    return [float(item.evaluate("item => item.style.getPropertyValue('--lit')")) for item in items]


def search(page, text):
    page.fill("[name=find]", text)
    page.wait_for_selector(READY)
    return page.locator(".answers .id").all_text_contents()


def test_a_selection_that_ends_outside_the_answer_is_traced(visit):
    page = visit("log")
    tokens(page).nth(1).click()
    start, end = (tokens(page).nth(place).bounding_box() for place in (6, 8))
    page.mouse.move(start["x"] + 2, start["y"] + 8)
    page.mouse.down()
    page.mouse.move(end["x"] + 60, end["y"] + 26, steps=4)
    page.mouse.up()
    page.wait_for_selector(".status:text('No passage seems to support these words.')")
    assert brightness(page) == [0, 0]


def test_a_selection_without_a_click_is_traced(visit):
    page = visit("log")
    tokens(page).nth(3).evaluate("token => getSelection().selectAllChildren(token)")
    page.wait_for_selector(".status:text('Passage 2 adds most to these words.')")


def test_brightness_has_a_fixed_scale_and_invented_words_light_nothing(visit):
    page = visit("log")
    tokens(page).nth(1).click()
    assert brightness(page) == [1, 0]
    tokens(page).nth(3).click()
    assert 0 < brightness(page)[1] < 0.5
    tokens(page).nth(7).evaluate("token => getSelection().selectAllChildren(token)")  # to which a source adds 3 bits
    page.wait_for_selector(".status:text('No passage seems to support these words.')")
    assert brightness(page) == [0, 0]
    assert "An underline can miss" in page.locator(".meaning").text_content()
    assert "".join(page.locator(".answer").first.locator(".unsupported").all_text_contents()) == " Dogs fly."


@pytest.mark.parametrize("width", [1280, 390])
def test_tracing_by_keyboard_brings_the_passage_into_view(visit, width):
    page = visit("log", width)
    assert "Shift and the arrow keys" in status(page)
    page.locator(".answer").first.evaluate("line => { line.scrollIntoView({block: 'end'}); line.focus(); }")
    for key in ("Home", "ArrowRight", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert status(page) == "Passage 2 adds most to these words."
    assert 0 <= page.locator(".sources .top").first.bounding_box()["y"] < 780


def test_all_the_answers_that_need_checking_are_shown_at_once(visit):
    page = visit("log")
    assert page.locator(".answers .id").all_text_contents() == [f"id {number}" for number in range(6, -1, -1)]
    assert page.locator(".verdict dd").first.text_content().startswith("Yes. In 7 of 30")


@pytest.mark.parametrize("how", ["reload", "back"])
def test_the_place_is_kept_after_show_more(visit, how):
    page = visit("log")
    for _ in range(2):
        page.get_by_text("Show more").click()
    last = page.locator(".answers > li").nth(29)
    last.scroll_into_view_if_needed()
    before = last.bounding_box()["y"]
    if how == "reload":
        page.reload()
    else:
        page.goto(page.url.replace("log.html", "elsewhere.html"))
        page.go_back()
    page.wait_for_selector(READY)
    assert last.bounding_box()["y"] == pytest.approx(before, abs=2)


def test_words_apart_and_straight_apostrophes_are_found_without_unfolding(visit):
    page = visit("log")
    assert search(page, "otter heron") == search(page, "mayor's otter") == ["id 20"]
    assert page.locator("mark:visible").all_text_contents() == ["mayor’s otter"]
    assert page.locator(".source[open]").count() == 0
    assert len(page.locator(".snippet").text_content()) < 200


def test_choosing_the_right_hand_model_on_the_left_swaps_them_and_the_order_says_whose(visit):
    page = visit("models")
    left, right = page.locator(".answers > li").first.locator(".name").all_text_contents()
    assert page.locator(".whose").text_content() == f"Ordered by the answers of {left}"
    page.select_option("[name=row]", right)
    page.wait_for_selector(READY)
    assert page.locator(".answers > li").first.locator(".name").all_text_contents() == [right, left]
    assert page.locator(".whose").text_content().endswith(right)


def test_three_models_with_a_tie_have_no_winner(visit):
    verdict = visit("models").locator(".verdict p").first.text_content()
    assert verdict.startswith("No clear winner: twin-")
    assert "weak" not in verdict


@pytest.mark.parametrize(("name", "ready"), [("models", READY), ("suite", "td a"), ("probes", "table")])
def test_tables_fit_a_laptop_and_figures_a_phone(visit, name, ready):
    hidden = "all => all.filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.textContent.slice(0, 200))"
    page = visit(name, ready=ready)
    page.eval_on_selector_all("details.folded", "all => all.forEach(details => { details.open = true; })")
    assert page.eval_on_selector_all(".scroll", hidden) == []
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.eval_on_selector_all(".picture", hidden) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_checkpoints_have_curves_a_single_one_has_none_and_titles_have_no_hash(visit):
    page = visit("checkpoints")
    assert page.locator("nav .part").all_text_contents() == ["news (prompt 1)", "news (prompt 2)"]
    sections = page.locator("section:has(h3:text('Through training'))").all()
    assert sorted(section.locator("img").count() for section in sections) == [0, 3]


def test_each_model_has_its_own_verdict_on_the_probe(visit):
    cards = visit("probes", ready="table").locator(".verdict").all_text_contents()
    assert [("first:" in card, "second:" in card, "too few" in card) for card in cards] == [
        (True, False, True),
        (False, True, False),
    ]


def test_a_suite_opens_on_its_matrix_and_a_cell_leads_to_the_items_of_its_task(visit):
    page = visit("suite", ready="td a")
    assert page.locator("h3").first.text_content() == "Models by tasks"
    page.locator("td a").first.click()
    assert 0 <= page.get_by_role("heading", name="exam").bounding_box()["y"] < 800
    page.locator("td a:text('subject_03')").click()
    task = page.locator("details.task[open]")
    task.locator(".items[aria-busy=false]").wait_for()
    assert task.locator("h2").text_content() == "subject_03"
    first = task.locator(".answers > li").first
    assert first.locator(".others span").all_text_contents() == [
        f"{model} right, also without the question" for model in ("large", "small")
    ]
    assert first.locator(".right .share").all_text_contents() == ["57%", "32%"]
