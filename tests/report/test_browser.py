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
SCORED = [
    *records(10),
    record(10, texts=["北京", "", "", "龘", "。"], question="首都是哪里？", context="北京是首都。"),
    record(11, texts=[MARKUP, "<|endoftext|>"], question=MARKUP, id=MARKUP, references=[MARKUP], ratings={MARKUP: 1}),
    record(12, length=0),
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    store(folder / "a", "a", SCORED, task=MARKUP)
    store(folder / "b", NAME, records(13, lift=0.1, seed=1), task=MARKUP)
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
    page.on("request", lambda request: request.url.startswith(("data:", address)) or trouble.append(request.url))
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
    return page.locator(".answer").all_text_contents()


def test_every_figure_loads_and_has_a_caption(page):
    figures = page.eval_on_selector_all("figure", "all => all.map(f => [f.firstChild.naturalWidth, f.textContent])")
    assert len(figures) >= 5
    assert all(width > 0 and caption.endswith(".") for width, caption in figures)
    page.locator(".tabs button").last.click()
    assert page.locator(".gallery figure:visible").last.get_attribute("data-label") == NAME


def test_the_least_question_driven_answers_come_first(page):
    ordered = [row.answer for row in sorted(SCORED[:-1], key=lambda row: row.qaci_share)]
    assert answers(page) == ordered[:5]
    page.get_by_text("Show more").click()
    assert answers(page) == [*ordered, ""]
    assert answers(page, order="share -1") == ordered[::-1][:5]
    assert answers(page, row=NAME)[0] in {row.answer for row in records(13, seed=1, lift=0.1)}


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
    qaci, cci = sum(SCORED[10].qaci_trace[1:4]), sum(SCORED[10].cci_trace[1:4])
    assert token.text_content() == "龘"
    assert page.locator("#tip:visible").text_content() == f"QACI {qaci:.2f} bits\nCCI {cci:.2f} bits"
    by_qaci = token.get_attribute("style")
    answers(page, trace="cci")
    assert token.get_attribute("style") != by_qaci


def test_chinese_is_drawn_as_characters_not_boxes(page):
    fonts = shutil.which("fc-list") and subprocess.run(["fc-list", ":lang=zh"], capture_output=True, check=True).stdout
    if not fonts:
        pytest.skip("no Chinese font is installed")
    answers(page, find="首都")
    session = page.context.new_cdp_session(page)
    session.send("DOM.enable")
    session.send("CSS.enable")
    root = session.send("DOM.getDocument")["root"]["nodeId"]
    node = session.send("DOM.querySelector", {"nodeId": root, "selector": ".answer span"})
    (used,) = session.send("CSS.getPlatformFontsForNode", node)["fonts"]
    assert used["familyName"] in fonts.decode()
