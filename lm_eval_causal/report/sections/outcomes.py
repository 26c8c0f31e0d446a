"""Lists a generative task's answers by outcome, such as right or cut off, with the final answer underlined."""

from lm_eval_causal.analysis.boards import Board
from lm_eval_causal.core.records import Record
from lm_eval_causal.report.render.elements import Section
from lm_eval_causal.report.render.templating import macros
from lm_eval_causal.report.sections.common import ListCard, card_list, marking
from lm_eval_causal.report.wording.lost_points import OUTCOMES
from lm_eval_causal.text.phrases import shortened

_CAPTION = (
    "The stated answer, which a careful reader would take to be the final one, is underlined. "
    "The outcome compares it with the target, and with the task's own mark."
)
_ORDER = ("misread", "miscredited", "cut_off", "no_answer", "wrong", "right")
_MOST_CHARACTERS = 4000  # shown before and after the stated answer


def sections(board: Board, in_full: bool) -> list[Section]:
    """Build the report section that lists generated answers by outcome, such as right, wrong or cut off.
    Outcomes are those under the harness filter that the leaderboard's ranking metric uses.
    """
    filter_name = board.sort.partition(",")[2]
    cards = {
        row.label: [_card(record.under(filter_name)) for record in row.records if record.outcome]
        for row in board.logged
        if row.records[0].outcome
    }
    if not cards:
        return []
    orders = {"outcome": "Lost to the set-up first", "listed": "As in the benchmark"}
    return [
        Section(
            "Answers by outcome", [card_list(board.noun, cards, _CAPTION, orders, map(OUTCOMES.__getitem__, _ORDER))]
        )
    ]


def _card(record: Record) -> ListCard:
    assert record.outcome
    text = record.answer
    start, end = record.stated_span or (len(text), len(text))
    before = ("…" if start > _MOST_CHARACTERS else "") + text[max(start - _MOST_CHARACTERS, 0) : start]
    after = text[end : end + _MOST_CHARACTERS] + ("…" if len(text) > end + _MOST_CHARACTERS else "")
    options = zip(record.option_labels or (), record.options or (), strict=False)
    question = "\n".join([shortened(record.question, 1500), *(f"{label}. {option}" for label, option in options)])
    flags = [OUTCOMES[record.outcome], (record.cause or "").replace("_", " ")]
    markup = macros("cards.html").outcome(record.id, flags, question, marking(record), before, text[start:end], after)
    return ListCard(record.id, markup, {"outcome": _ORDER.index(record.outcome)}, OUTCOMES[record.outcome])
