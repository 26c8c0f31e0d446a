"""A task's kind of answer is told from prompts and targets that are shaped like those of the stock tasks."""

import pytest

from lm_eval_causal.grading.kinds import PromptedDoc, find_kind, read_target

OPTIONS = ["Cities", "Suburbs", "Farms", "Ports"]
SHOT = "Which is a metal?\nA. Oak\nB. Tin\nC. Wool\nD. Silk\nE. Clay\nAnswer: B"


def task(template, targets, **fields):
    doc = {"question": "Where do most people live?", **fields}
    return [PromptedDoc(doc, template.format(**doc), [target]) for target in targets]


@pytest.mark.parametrize(
    ("template", "targets", "labels"),
    [
        ("{question}\nA. {o[0]}\nB. {o[1]}\nC. {o[2]}\nD. {o[3]}\nAnswer:", "ABD", "ABCD"),
        (SHOT + "\n\n{question}\nA. {o[0]}\nB. {o[1]}\nC. {o[2]}\nD. {o[3]}\nAnswer:", "AB", "ABCD"),
        (SHOT + "<|im_end|>{question}\nA. {o[0]}\nB. {o[1]}\nC. {o[2]}\nD. {o[3]}<|im_end|>\n", "AB", "ABCD"),
        ("Q: {question}\n(A) {o[0]} (B) {o[1]} (C) {o[2]} (D) {o[3]}\nA: Let's think.", ["(A)", "(D)"], "ABCD"),
        ("{question}\nA: Ann.\nB: Bo.\n(A) {o[0]} (B) {o[1]} (C) {o[2]} (D) {o[3]}\nA:", "AB", "ABCD"),
        ("{question}\nA) {o[0]}\nB) {o[1]}\nC) {o[2]}\nD) {o[3]}\nSay A, B, C or D.", OPTIONS, "ABCD"),
        ("{question}\n1. {o[0]}\n2. {o[1]}\n3. {o[2]}\n4. {o[3]}\n", "142", "1234"),
        ("{question}\na) {o[0]}\nb) {o[1]}\nc) {o[2]}\nd) {o[3]}\n", "ad", "abcd"),
        ("{question}\n甲、{o[0]}\n乙、{o[1]}\n丙、{o[2]}\n丁、{o[3]}\n答案：", "甲丁", "甲乙丙丁"),
        ("{question}\nأ. {o[0]}\nب. {o[1]}\nج. {o[2]}\nد. {o[3]}\n", "أد", "أبجد"),
        ("{question}\nԱ. {o[0]}\nԲ. {o[1]}\nԳ. {o[2]}\nԴ. {o[3]}\n", "ԱԲԳԴ", "ԱԲԳԴ"),
    ],
)
def test_each_document_gets_the_options_of_its_own_question(template, targets, labels):
    found = find_kind(task(template, targets, o=OPTIONS))
    assert found.kind == "option"
    assert [form.options for form in found.forms] == [dict(zip(labels, OPTIONS, strict=True))] * len(targets)


def test_options_may_be_part_of_one_field_and_hold_lists_of_their_own():
    text = "Find (a) x and (b) y.\nOptions:\n(A) (a) 1 (b) 2\n(B) (a) 3 (b) 4\n(C) (a) 5 (b) 6"
    found = find_kind(task("Q: {input}\nA: Let's think step by step.\n", ["(A)", "(C)"], input=text))
    assert found.forms[0].options == {"A": "(a) 1 (b) 2", "B": "(a) 3 (b) 4", "C": "(a) 5 (b) 6"}


@pytest.mark.parametrize(
    ("targets", "kind", "keys"),
    [
        (["She has 2 * 600 = <<2*600=1200>>1200.\n#### 1,200", "It is 3.\n#### 3"], "number", ["1200", "3"]),
        (["073", "204"], "number", ["73", "204"]),
        (["\\frac{1}{2}", "2\\sqrt{3}", "(1,2)", "90^\\circ"], "number", ["1/2", "2\\sqrt{3}", "(1,2)", "90"]),
        (["So it is $\\boxed{4}$.", "5 + 6 = 11。答案是 11。"], "number", ["4", "11"]),
        (["Yes", "no", "True", "invalid"], "yes_no", ["yes", "no", "yes", "no"]),
    ],
)
def test_targets_are_read_as_their_kind(targets, kind, keys):
    found = find_kind(task("Question: {question}\nAnswer:", targets))
    assert found.kind == kind
    assert list(map(read_target, targets, found.forms)) == keys


@pytest.mark.parametrize(
    "targets",
    [
        ["Paris", "1984", "No Country for Old Men"],
        ["0", "0", "0"],
        ["def check(f):\n    assert f(1) == 2", "def check(f):\n    assert f(2) == 3"],
        ["] ) }", "> )"],
        ["2020-01-02", "1999-12-31"],
        ["1 2 3", "2 5 9"],
        ["A", "B", "C"],
        ["yes", "no", "maybe"],
        [],
    ],
)
def test_other_targets_are_not_readable_and_a_reason_is_given(targets):
    found = find_kind(task("Question: {question}\nAnswer:", targets))
    assert found.kind == "text"
    assert found.reason
    assert [form.kind for form in found.forms] == ["text"] * len(targets)


def test_a_rare_target_of_another_kind_makes_only_its_own_document_unreadable():
    found = find_kind(task("Problem: {question}\nAnswer:", [*map(str, range(19)), "\\text{Evelyn}"]))
    assert [form.kind for form in found.forms] == ["number"] * 19 + ["text"]
