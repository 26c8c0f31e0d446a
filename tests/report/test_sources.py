"""Unsupported stretches and their sources, in the report and in a notebook."""

import pytest
from bs4 import BeautifulSoup
from report.browser import CHROMIUM, READY, chromium
from report.synthetic import record, store

from lm_eval_causal import load_runs
from lm_eval_causal.report.page import report_sections, write_report

PASSAGES = ["<img src=x onerror=alert(1)> 😀 Ferries.", "北京 Bikes.", "Cut off."]


def attributed(number, unsupported, trace):
    starts = [sum(len(text) + 2 for text in PASSAGES[:place]) for place in range(3)]
    return record(
        number,
        texts=["It", " sails", ".", " Bikes", " too", ".", " Dogs", " fly", "."],
        context="\n\n".join(PASSAGES),
        unsupported=unsupported,
        unsupported_trace=trace,
        source_spans=[(start, start + len(text)) for start, text in zip(starts, PASSAGES, strict=True)],
        source_traces=[[3, 9, 0, 0, 0, 0, 0, 1, 0], [0, 0, 0, 8, 1, 0, 0, 0, 0], None],
        source_effects=[13, 9, None],
        source_alone_effects=[1, 11, None],
        top_source=1,
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rows = [attributed(0, 0.2, [0.2] * 9), record(1), attributed(2, 3.0, [0.2] * 6 + [0.7] * 3)]
    return store(tmp_path_factory.mktemp("run"), "a", rows)


@pytest.fixture(scope="module")
def browser(folder):
    if CHROMIUM is None:
        pytest.skip("chromium is not on PATH")
    write_report(report_sections([folder]), folder / "report.html")
    with chromium() as browser:
        yield browser


@pytest.fixture
def first(browser, folder):
    """The first answer of the page."""
    page, errors = browser.new_page(offline=True), []
    page.on("pageerror", errors.append)
    page.goto((folder / "report.html").as_uri())
    page.wait_for_selector(READY)
    yield page.locator(".answers > li").first
    page.close()
    assert errors == []


def lit(item):
    texts = (item.locator(selector).all_text_contents() for selector in (".chosen", ".top span", ".sources i"))
    return "".join(next(texts)), *texts


def test_the_least_supported_answer_comes_first_with_its_stretch_underlined(first):
    assert first.page.locator(".answers .id").all_text_contents() == ["id 2", "id 0", "id 1"]
    assert first.page.locator(".unsupported").all_text_contents() == [" Dogs", " fly", "."]
    assert first.locator(".sources li span").all_text_contents() == PASSAGES
    assert lit(first) == ("", [PASSAGES[1]], ["7.0 bits", "10.0 bits", "cut off"])


def test_a_click_lights_the_sources_of_its_stretch(first):
    tokens = first.locator(".answer > span")
    tokens.nth(1).click()
    assert lit(first) == ("It sails.", [PASSAGES[0]], ["12.0 bits", "0.0 bits", "cut off"])
    tokens.nth(7).click()
    assert lit(first) == (" Dogs fly.", [], ["1.0 bits", "0.0 bits", "cut off"])
    assert first.locator(".status").text_content() == "No passage seems to support these words."


def test_any_stretch_can_be_chosen_with_the_mouse_or_the_keyboard(first):
    first.scroll_into_view_if_needed()
    page, expected = first.page, (" sails. Bikes", [PASSAGES[0]], ["9.0 bits", "8.0 bits", "cut off"])
    start, end = (first.locator(".answer > span").nth(place).bounding_box() for place in (1, 3))
    page.mouse.move(start["x"] + 1, start["y"] + 8)
    page.mouse.down()
    page.mouse.move(end["x"] + end["width"] - 1, end["y"] + 8, steps=3)
    page.mouse.up()
    assert lit(first) == expected
    page.keyboard.press("Escape")
    assert lit(first)[0] == ""
    for key in ("Home", "ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight"):
        page.keyboard.press(key)
    assert lit(first) == expected


def test_a_notebook_lists_the_least_supported_first_and_unfolds_each_stretchs_sources(folder):
    shown = BeautifulSoup(load_runs(folder)[0].records._repr_html_(), "html.parser")
    assert shown.text.index("item 2") < shown.text.index("item 0")
    assert "".join(token.text for token in shown.select("span[style*=underline]")) == " Dogs fly."
    assert [(one.summary.span.text, one.div.text) for one in shown("details")[:3]] == [
        ("It sails.", f"Passage 1 adds 12.0 bits. {PASSAGES[0]}"),
        (" Bikes too.", f"Passage 2 adds 9.0 bits. {PASSAGES[1]}"),
        (" Dogs fly.", "No passage seems to support these words."),
    ]
    assert not shown("img")
