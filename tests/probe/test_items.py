import random
from collections import Counter

import pytest

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.data.formats import read_file
from lm_eval_causal.data.item_files import read_item_rows
from lm_eval_causal.data.sources import load
from lm_eval_causal.probe.cladder import items, wording
from lm_eval_causal.probe.cladder.graphs import parse, replaced_edges

DEMO = load("tongue_tie_demo").rows
STORY = (
    "Imagine a world: CEO has a direct effect on director and the manager. The manager has a direct effect on "
    "pay. Alice waking has a direct effect on pay. CEO is unobserved. The chance that Alice wakes is 0.5. Is it?"
)


def test_a_graph_is_read_with_its_names_as_they_stand_inside_a_sentence():
    graph = parse(STORY)
    assert graph.edges == (("CEO", "director"), ("CEO", "the manager"), ("the manager", "pay"), ("Alice waking", "pay"))
    assert graph.text.startswith("CEO has")
    assert graph.text.endswith("CEO is unobserved.")
    assert parse("Rain has a direct effect on mud.").edges == (("rain", "mud"),)


@pytest.mark.parametrize("prompt", ["No graph.", "Hen has a direct effect on egg. Egg has a direct effect on hen."])
def test_an_edge_whose_reverse_is_not_false_gives_no_question(prompt):
    assert parse(prompt) is None


def test_only_edges_that_touch_the_replaced_variable_are_tested():
    story = "{} has a direct effect on mud. Mud has a direct effect on {}."
    twin = parse(story.format("Rain", "falls"))
    assert replaced_edges(parse(story.format("Jazz", "falls")), twin) == {("jazz", "mud"): ("rain", "mud")}
    assert replaced_edges(parse(story.format("Jazz", "freckles")), twin) == {}
    assert replaced_edges(parse("Mud has a direct effect on jazz and falls."), twin) == {}


def test_the_demo_gives_balanced_pairs_each_with_its_commonsense_twin():
    study = items.directions(DEMO)
    by_id = {item.id: item for item in study.items}
    assert len(by_id) == len(study.items)
    assert len({item.group for item in study.arm("test")}) == 24
    for yes, no in zip(study.items[::2], study.items[1::2], strict=True):
        assert (yes.label, no.label, yes.pair, yes.arm) == (True, False, no.pair, no.arm)
        assert (yes.claim.cause, yes.claim.effect) == (no.claim.effect, no.claim.cause)
    for item in study.arm("test"):
        twin = by_id[item.twin]
        assert (twin.arm, twin.group, twin.label) == ("train", item.group, item.label)
        assert (twin.claim.cause == item.claim.cause) != (twin.claim.effect == item.claim.effect)


def test_reversed_evidence_flips_the_answer_to_the_same_question_and_the_passive_does_not():
    study = items.directions(DEMO)
    answers = {
        arm: {(item.pair, item.claim.question): item.label for item in study.arm(arm)}
        for arm in ("test", "stated", "reversed", "reworded")
    }
    assert answers["test"] == answers["stated"] == answers["reworded"]
    assert answers["reversed"] == {key: not label for key, label in answers["test"].items()}
    for item in study.arm("reversed"):
        assert (parse(item.claim.story).edges == ((item.claim.cause, item.claim.effect),)) == item.label


def test_order_and_repeats_of_rows_change_nothing():
    rows = DEMO + [row | {"prompt": row["prompt"] + " Really?"} for row in DEMO]
    random.Random(0).shuffle(rows)
    assert items.directions(rows) == items.directions(DEMO)


def test_a_graph_that_two_stories_share_is_used_once():
    assert items.directions([*DEMO, DEMO[0] | {"story_id": "zzz"}]) == items.directions(DEMO)


def test_cladder_gives_the_known_number_of_edges(data_dir):
    rows = load("cladder", data_dir / "cladder" / "full_v1.5_default.jsonl").rows
    if len(rows) != 2446:
        pytest.skip("the counts are those of the 2,446-row sample")
    counts = Counter(item.arm for item in items.directions(rows).items)
    assert (counts["train"], counts["test"]) == (2 * 122, 2 * 134)


def test_the_data_sets_own_answers_can_be_the_label():
    study = items.answers(DEMO)
    assert {item.id: item.label for item in study.items} == {row["id"]: row["label"] == "yes" for row in DEMO}
    assert not study.paired


def test_an_orphan_is_left_out_with_a_notice(caplog):
    assert "garden" not in {item.group for item in items.directions(DEMO[1:]).items}
    assert "1 anti-commonsense graph(s) are left out" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row | {"story_id": None} for row in DEMO], "needs a story_id"),
        ([row | {"prompt": "Hello."} for row in DEMO], "No prompt states a graph"),
        (DEMO[:48:2], "no anti-commonsense items"),
        (DEMO[:4], "at least 3"),
    ],
)
def test_unusable_stories_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        items.directions(rows)


OWN = ["Prompt,Label,Split,Group", "a,yes,train,1", "b,0,train,2", "c,TRUE,Train,3", "d,no,test,4", "e,1,test,4"]


def test_own_items_are_read_like_any_table(tmp_path):
    (path := tmp_path / "own.csv").write_text("\n".join(OWN).replace(",", ";"), encoding="utf-16")
    found = [(item.text, item.label, item.arm) for item in items.own_study(read_item_rows(read_file(path))).items]
    assert sorted(found) == list(
        zip("abcde", [True, False, True, False, True], ["train"] * 3 + ["test"] * 2, strict=True)
    )


@pytest.mark.parametrize(
    ("line", "replacement", "message"),
    [
        (2, "b,yes,train,2", "Every train item has the label Yes"),
        (4, "d,yes,test,4", "Every test item has the label Yes"),
        (4, "d,no,test,1", r"line 5: its group is on both sides of the split \(see own.csv, line 2\)"),
        (4, "a,no,test,4", "its prompt is on both sides"),
        (4, "d,maybe,test,4", "line 5: 'maybe' is not a label"),
        (4, "d,no,dev,4", "line 5: 'dev' is not a split"),
        (4, "d,no,test,", "line 5: the group is empty"),
    ],
)
def test_a_faulty_file_is_named_with_its_row(tmp_path, line, replacement, message):
    (path := tmp_path / "own.csv").write_text("\n".join([*OWN[:line], replacement, *OWN[line + 1 :]]))
    with pytest.raises(InputError, match=message):
        items.own_study(read_item_rows(read_file(path)))


def test_every_interface_puts_the_right_answer_first_half_the_time():
    tested = items.directions(DEMO).arm("test")[:8]
    for ask in (*wording.LADDER.values(), *wording.SURFACE_FORMS.values()):
        right = [ask(item.claim, row // 2).answers[not item.label] for row, item in enumerate(tested)]
        first = [answer in ("Yes", "A", item.claim.cause) for answer, item in zip(right, tested, strict=True)]
        assert sum(first) == 4


def test_the_letter_for_yes_is_the_one_shown_beside_it():
    claim = wording.Claim("Story.", "rain", "mud", True)
    asked = [wording.LADDER["ab_proposition"](claim, pair) for pair in (0, 1)]
    assert [question.answers[0] for question in asked] == ["A", "B"]
    assert all(f"{question.answers[0]}. Yes" in question.text for question in asked)
