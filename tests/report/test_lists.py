"""The page's lists and links, in a real browser."""

from dataclasses import replace
from pathlib import Path

import pytest

from lm_eval_causal import load_runs
from lm_eval_causal.report.page import report_sections, write_report
from tests.harness.scripted import items, lettered, run_scripted
from tests.harness.test_lost_points import KINDS, writer, written
from tests.report.browser import CHROMIUM, chromium
from tests.report.suites import random_items, store_suite
from tests.report.synthetic import record, store

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")

FIXTURES = Path(__file__).parents[1] / "fixtures"
PASSAGES = "Ferries sail at noon.\n\nBikes are free."


def retrieved(number, unsupported):
    return record(
        number,
        texts=["Ferries", " sail", ".", " Dogs", " fly", "."],
        context=PASSAGES,
        unsupported=unsupported,
        unsupported_trace=[0.1] * 3 + [0.9 if number % 2 else 0.3] * 3,
        source_spans=[(0, 21), (23, 38)],
        source_traces=[[0.1] * 6, [0.0] * 6],
        source_effects=[0.6, 0],
        source_alone_effects=[1, 0],
        top_source=0,
    )


def reasoned(number):
    curve = {"answer_curve": [-0.1 if number == 7 else -5.0, -0.1], "step_spans": [(0, 6)], "final_answer_span": (6, 8)}
    values = {
        "reasoning_gain": 1.0,
        "reasoning_dependence": number / 10 * (number != 7),
        "settled_step": int(number != 7),
    }
    return replace(record(number, texts=["Think", ".", " 4"]), stated_step=1, **curve, **values)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page_of(browser, tmp_path):
    errors = []

    def visit(*folders, width=1280, anchor=""):
        write_report(report_sections(folders), tmp_path / "page.html")
        page = browser.new_page(viewport={"width": width, "height": 700})
        page.set_default_timeout(5000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "page.html").as_uri() + anchor)
        return page

    yield visit
    assert errors == []


@pytest.fixture
def suite(tmp_path):
    for seed, model in enumerate(("small", "large")):
        by_task = random_items(0.2 + 0.6 * seed, tasks=6, documents=30, seed=seed)
        by_task[min(by_task)] = random_items(0.5, tasks=1, documents=30)[min(by_task)]
        store_suite(tmp_path / "suite" / model, model, by_task, {})
    return tmp_path / "suite"


def ids(page, root):
    page.wait_for_selector(f"{root}[aria-busy=false]")
    without_flags = "one => [...one.childNodes].filter(node => node.className !== 'flag').map(node => node.textContent)"
    facts = page.locator(f"{root} li > .facts:first-child").all()
    return ["".join(one.evaluate(without_flags)).split()[1] for one in facts]


def test_a_cell_opens_its_own_models_items_and_back_restores_the_focus(page_of, suite):
    page = page_of(suite)
    assert "not clearly ahead on" in page.locator(".verdict").first.text_content()
    for _ in range(2):  # the second time, the reader has closed the task that the address names
        cell = page.locator("tr", has_text="small").locator("a").last
        cell.click()
        task = page.locator("details.task[open]")
        page.wait_for_function(
            "Math.abs(document.querySelector('details.task[open]')?.getBoundingClientRect().top) < 40"
        )
        assert task.locator(".items select[name=row] option:checked").text_content() == "small"
        task.locator("summary").first.click()
    page.go_back()
    page.go_back()
    page.wait_for_function("document.activeElement.dataset.model === 'small'")


def test_items_are_found_by_their_id_and_keep_their_controls(page_of, tmp_path, tiny_folder, no_environment_survey):
    run_scripted(tmp_path / "run", tiny_folder, lambda prompt: "A", lettered(items(30)))
    page = page_of(tmp_path / "run", width=390)
    page.get_by_text("Show more").click()
    page.wait_for_function("document.activeElement === document.querySelectorAll('.items li')[5]")
    number, bar = (page.locator(f".items .{name}").first.bounding_box() for name in ("share", "track"))
    assert bar["y"] < number["y"] + number["height"]
    page.fill(".items input", "id q1")
    assert ids(page, ".items") == ["q1"]
    page.locator(".variants summary").click()
    assert "In the order D, A, B, C" in page.locator(".variants").text_content()
    assert "With the BOS token" in page.locator(".variants").text_content()
    page.fill(".items input", "r12x")
    page.wait_for_selector(".items mark:text-is('r12x')")
    page.locator("nav summary").click()
    page.locator("nav a").last.click()
    page.reload()
    assert ids(page, ".items") == ["q12"]


def test_answers_are_listed_by_outcome_with_the_stated_answer_marked(
    page_of, tmp_path, tiny_folder, no_environment_survey
):
    rows = [row | {"ask": row["ask"] + " <i id=injected>"} for row in items(16)]
    run_scripted(tmp_path / "run", tiny_folder, writer(KINDS), written(rows))
    page = page_of(tmp_path / "run")
    page.select_option(".cards select[name=group]", "right but misread")
    assert ids(page, ".cards") == ["q3", "q4", "q11", "q12"]
    first = page.locator(".cards li").first
    assert first.locator(".stated").text_content() == "D"
    for card in (first, page.locator(".explorer li").first):
        assert "Target" in card.text_content()
        assert "The filter took" in card.text_content()
    assert page.locator("#injected").count() == 0
    page.locator(".verdict a", has_text="q7").click()
    page.wait_for_function("document.querySelector('.cards input').value === 'id q7'")
    assert ids(page, ".cards") == ["q7"]


def test_the_glossary_explains_what_the_answers_show(page_of):
    page = page_of(FIXTURES / "v2/harness")
    terms = " ".join(page.locator(".glossary dt").all_text_contents())
    assert [term for term in ("Pool QACI", "PMI", "chrF", "TER") if term not in terms] == []


def test_curves_can_be_sorted_and_a_verdicts_id_leads_to_its_curve(page_of, tmp_path):
    store(
        tmp_path / "run",
        "model",
        [reasoned(number) for number in range(1, 10)],
        given=True,
        reported={"reasoning_gain": 1.0},
    )
    page = page_of(tmp_path / "run")
    assert ids(page, ".cards")[0] == "7"
    page.select_option(".cards select[name=order]", "most")
    assert ids(page, ".cards")[0] == "9"
    page.locator(".verdict a", has_text="7").click()
    page.wait_for_function("document.querySelector('.cards input').value === 'id 7'")
    assert ids(page, ".cards") == ["7"]


def test_retrieval_flags_follow_the_score_and_words_of_a_passage_are_not_called_unsupported(page_of, tmp_path):
    answers = [retrieved(number, value) for number, value in enumerate([5.0, 3.0, 0.9, 0.8, None])]
    store(tmp_path / "run", "judge", answers, given=True)
    page = page_of(tmp_path / "run")
    page.wait_for_selector(".explorer[aria-busy=false]")
    assert page.locator(".answers .id").all_text_contents() == [f"id {number}" for number in range(5)]
    assert [line.locator(".unsupported").count() > 0 for line in page.locator(".answer").all()] == [
        True,
        True,
        False,
        False,
        False,
    ]
    status = page.locator(".status").first
    assert status.text_content().startswith("No passage seems to support the underlined words.")
    page.locator(".answer span").nth(1).evaluate("token => getSelection().selectAllChildren(token)")
    page.wait_for_selector(".status:text('Passage 1 holds these words.')")
    assert "5 answers" in page.locator(".lead").first.text_content()


def test_the_probes_page_answers_its_question_and_lists_every_item(page_of, suite):
    (run,) = [one for one in load_runs(FIXTURES / "v3/harness") if one.probe]
    many = [replace(item, id=f"{item.id}-{copy}") for copy in range(25) for item in run.probe.predictions]
    replace(
        run,
        probe=replace(
            run.probe,
            predictions=many,
            estimates={name: replace(one, n=len(many)) for name, one in run.probe.estimates.items()},
        ),
    ).save(suite / "probe")
    page = page_of(suite / "probe")
    question, answer = (page.locator(f".verdict {tag}").first.text_content() for tag in ("dt", "dd"))
    assert question == "Does it know more than it says?"
    assert answer.startswith(("No.", "Unclear."))
    controls = page.locator("details.folded", has_text="What beating each rules out").text_content()
    assert "Blind probe" in controls
    assert "Text only" not in page.locator("main").text_content()
    ids(page, ".cards")
    assert page.locator(".cards .found").text_content() == f"5 of {len(many)}"
    assert "The output's" in page.locator(".cards li").first.text_content()
    opening = page_of(suite).locator("section").first.text_content()
    assert run.task in opening
    assert "small" in opening
