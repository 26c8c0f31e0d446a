import shutil
import subprocess

import pytest
from report.browser import CHROMIUM, READY, chromium
from report.synthetic import record, records, store

from lm_eval_causal.report.page import report_sections, write_report

pytest.importorskip("playwright")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

MARKUP = '</script><img src="x.png" onerror="window.ran=1">{{ 1 + 1 }}<!--'
NAME = '"><b id="injected">b'
LONG_ID = "DEV_1146_QUERY_2_of_a_long_validation_split"
SCORED = [
    *records(10),
    record(10, texts=["北京", "", "", "龘", "。"], question="首都是哪里？", context="北京是首都。"),
    record(11, texts=[MARKUP, "<|endoftext|>"], question=MARKUP, id=MARKUP, references=[MARKUP], ratings={MARKUP: 1}),
    record(12, length=0),
    record(13, id=LONG_ID, references=["A heron nests here."], texts=[" so", " what"], qaci=-0.004, cci=0.0),
]
OTHER = records(13, lift=0.1, seed=1)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    store(folder / "a", "a", SCORED, task=MARKUP)
    store(folder / "b", NAME, OTHER, task=MARKUP)
    (folder / "elsewhere.html").write_text("<link rel=icon href='data:,'>Elsewhere")
    write_report(report_sections([folder]), folder / "report.html")
    with chromium() as browser:
        yield browser, (folder / "report.html").as_uri()


@pytest.fixture
def page(site):
    """Whatever a test does on the page, there must be no console message and no request."""
    browser, address = site
    page, trouble = browser.new_page(offline=True), []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on(
        "request",
        lambda request: request.url.startswith(("data:", address.rpartition("/")[0])) or trouble.append(request.url),
    )
    page.goto(address)
    page.wait_for_selector(READY)
    yield page
    page.close()
    assert trouble == []


def answers(page, **controls):
    for name, value in controls.items():
        control = page.locator(f"[name={name}]")
        control.fill(value) if name == "find" else control.select_option(value)
    page.wait_for_selector(READY)
    return page.locator(".sides > :first-child .answer").all_text_contents()


def values_of(row, tokens):
    traces = {"Pool QACI": row.qaci_pool_trace, "QACI": row.qaci_trace, "CCI": row.cci_trace}
    return "\n".join(f"{name} {sum(trace[tokens]):z.2f} bits" for name, trace in traces.items())


def test_every_figure_loads_and_has_a_caption(page):
    figures = page.eval_on_selector_all(
        "figure", "all => all.map(f => [f.querySelector('img').naturalWidth, f.textContent])"
    )
    assert len(figures) >= 5
    assert all(width > 0 and caption.endswith(".") for width, caption in figures)
    page.locator(".tabs button").last.click()
    assert page.locator(".gallery figure:visible").last.get_attribute("data-label") == NAME


def test_the_least_question_driven_answers_come_first(page):
    ordered = [
        row.answer for row in sorted(filter(lambda row: row.answer, SCORED), key=lambda row: row.qaci_pool_share)
    ]
    assert answers(page) == ordered[:5]
    page.get_by_text("Show more").click()
    assert answers(page) == [*ordered, ""]
    assert answers(page, order="qaci_pool_share -1") == ordered[::-1][:5]
    assert answers(page, row=NAME)[0] in {row.answer for row in OTHER}


def test_markup_stays_text(page):
    assert answers(page, find="onerror") == [MARKUP + "<|endoftext|>"]
    assert page.locator(".source p").all_text_contents() == [f"Question {MARKUP}", f"Reference {MARKUP}"]
    assert page.locator("h2").text_content() == MARKUP
    assert page.locator("td.name").last.text_content() == NAME
    assert page.evaluate("[window.ran, document.querySelector('#injected, img[onerror]')]") == [None, None]


def test_chinese_is_whole_and_a_token_shows_its_values(page):
    assert answers(page, find="首都") == ["北京龘。"]
    token = page.locator(".answer span").nth(1)
    token.scroll_into_view_if_needed()
    token.hover()
    expected = values_of(SCORED[10], slice(1, 4))
    assert token.text_content() == "龘"
    assert page.locator("#tip:visible").text_content() == expected
    by_qaci = token.get_attribute("style")
    answers(page, trace="cci_trace")
    assert token.get_attribute("style") != by_qaci


def test_chinese_is_drawn_as_characters_not_boxes(site):
    fonts = shutil.which("fc-list") and subprocess.run(["fc-list", ":lang=zh"], capture_output=True, check=True).stdout
    if not fonts:
        pytest.skip("no Chinese font is installed")
    browser, address = site
    page = browser.new_page(offline=True)  # not the fixture: the inspector itself writes to the console
    page.goto(address)
    page.wait_for_selector(READY)
    answers(page, find="首都")
    session = page.context.new_cdp_session(page)
    session.send("DOM.enable")
    session.send("CSS.enable")
    root = session.send("DOM.getDocument")["root"]["nodeId"]
    node = session.send("DOM.querySelector", {"nodeId": root, "selector": ".answer span"})
    (used,) = session.send("CSS.getPlatformFontsForNode", node)["fonts"]
    assert used["familyName"] in fonts.decode()


def test_the_verdict_leads_the_page(page):
    assert page.locator(".verdict p").first.text_content().startswith("a ranks first")


def test_two_models_answers_to_one_document_stand_side_by_side(page):
    answers(page, find="item 7?")
    sides = page.locator(".answer")
    assert sides.all_text_contents() == [SCORED[7].answer, OTHER[7].answer]
    left, right = (side.bounding_box() for side in sides.all())
    assert left["x"] + left["width"] < right["x"]
    assert abs(left["y"] - right["y"]) < 40
    answers(page, find="首都")
    assert "has no answer to this question" in page.locator(".sides").text_content()
    answers(page, find="item 7?", beside="Nothing")
    assert sides.count() == 1


def test_the_controls_and_the_list_agree_after_back(page):
    before = answers(page, row=NAME, trace="cci_trace", order="place 1", find="item")
    assert before == [row.answer for row in OTHER[:5]]
    page.get_by_role("link", name="Pool size").click()
    page.goto(page.url.partition("#")[0].replace("report.html", "elsewhere.html"))
    page.go_back()
    assert answers(page) == before
    assert [page.input_value(f"[name={name}]") for name in ("row", "trace", "find")] == ["1", "cci_trace", "item"]
    assert "darker" in page.locator(".meaning").text_content()


def test_the_keyboard_reaches_a_tokens_values(page):
    answers(page, find="item 3?")
    page.focus("[name=find]")
    for key in ("Tab", "Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert page.locator("#tip:visible").text_content() == values_of(SCORED[3], slice(2, 3))
    page.keyboard.press("End")
    assert page.locator("#tip:visible").text_content() == values_of(SCORED[3], slice(-1, None))


def test_the_last_show_more_hands_the_focus_to_the_first_new_answer(page):
    page.get_by_text("Show more").press("Enter")
    page.wait_for_selector(".answers > li:nth-child(6) summary:focus")
    assert page.get_by_text("Show more").is_hidden()


def test_an_open_source_stays_open(page):
    page.locator(".source summary").nth(1).click()
    answers(page, trace="cci_trace")
    page.get_by_text("Show more").click()
    assert len(answers(page)) == len(SCORED)
    assert [place for place, one in enumerate(page.locator(".source").all()) if one.get_attribute("open") == ""] == [1]


@pytest.mark.parametrize(
    ("wanted", "marks"), [("HERON", "heron"), ("id DEV_1146", "id DEV_1146"), ("so what", "so what")]
)
def test_a_reference_an_id_or_words_across_tokens_are_found_and_marked(page, wanted, marks):
    assert answers(page, find=wanted)[0] == " so what"
    assert "".join(page.locator(".answers > li").first.locator("mark:visible").all_text_contents()) == marks


def test_a_phone_has_contents_legible_figures_and_row_names(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_selector("nav details:not([open])")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_text("Contents").click()
    page.get_by_role("link", name="Pool size").click()
    assert 0 <= page.get_by_role("heading", name="Pool size").bounding_box()["y"] < 800
    assert page.get_by_text("Contents").bounding_box()["y"] < 20
    page.locator("figure img").first.click()
    label_pixels = page.locator("figure img").first.bounding_box()["width"] / 72  # 9 points, in a figure of 9 inches
    assert label_pixels > 10
    table = page.locator("section > .scroll").first
    assert table.evaluate("box => box.scrollLeft = box.scrollWidth") > 358
    assert 0 <= table.locator("td.name").first.bounding_box()["x"] < 40


def test_long_ids_and_tiny_values_are_readable(page):
    answers(page, find=LONG_ID)
    name = page.locator(".answers .id")
    assert name.text_content() == f"id {LONG_ID}"
    assert name.evaluate("node => node.scrollWidth <= node.clientWidth")
    assert "QACI 0.0CCI 0.0" in page.locator(".facts").first.text_content()
