"""Turns findings (conclusions about runs) into summaries for the terminal, `lm_eval`, exports and the HTML report."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lm_eval_causal.analysis.grouping import grouped
from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.render.text import printable
from lm_eval_causal.report.wording.base import MOST_NAMES, metric_name
from lm_eval_causal.report.wording.boards import BOARD_WORDINGS
from lm_eval_causal.report.wording.checks import CHECK_WORDINGS
from lm_eval_causal.report.wording.choice import CHOICE_WORDINGS
from lm_eval_causal.report.wording.gate import GATE_WORDINGS
from lm_eval_causal.report.wording.lost_points import LOST_POINT_WORDINGS
from lm_eval_causal.report.wording.probe import PROBE_WORDINGS
from lm_eval_causal.report.wording.written import WRITTEN_WORDINGS
from lm_eval_causal.text.phrases import listed

WORDINGS = (
    BOARD_WORDINGS
    | CHOICE_WORDINGS
    | CHECK_WORDINGS
    | LOST_POINT_WORDINGS
    | WRITTEN_WORDINGS
    | PROBE_WORDINGS
    | GATE_WORDINGS
)

MOST_CARDS = 6  # in a terminal. With more models and tasks, they share one card, with each question once
_MANY = 12  # if a question has more answers than this, only the first is shown with its evidence
_MOST_IN_FULL = 3  # the most answers to a question, or warnings of a kind, with evidence. Others are only named


@dataclass(frozen=True)
class Card:
    """A score card: a headline, and questions such as "Does it beat guessing?" with an answer per model or metric."""

    headline: str
    answers: Mapping[str, Sequence[str]]
    model: str = ""  # the model that the card is about


@dataclass(frozen=True)
class Verdict:
    """Conclusions about runs, as summary cards and warnings. Control characters in users' text are already escaped."""

    cards: Sequence[Card]
    warnings: Sequence[str]

    @property
    def statements(self) -> list[str]:
        """The summary's headlines, and its questions with their answers, as lines of text. Warnings are left out."""
        cards = (
            [card.headline, *(" ".join([text, *answers]) for text, answers in card.answers.items())]
            for card in self.cards
        )
        return [line for lines in cards for line in lines if line]

    @property
    def sentences(self) -> list[str]:
        """All the summary's lines of text: the headlines and answered questions, and then the warnings."""
        return [*self.statements, *self.warnings]


def verdict_of(findings: Sequence[Finding], most_cards: float = MOST_CARDS) -> Verdict:
    """Put findings into words: an overall summary card, a card for each model and task, and a list of warnings."""
    shown: dict[str, list[Finding]] = defaultdict(list)
    for found in _worth_saying(findings):
        shown[WORDINGS[found.kind].style].append(found)
    shown["question"].sort(key=lambda found: found.answer not in WORDINGS[found.kind].alarms)
    shown["warning"].sort(key=lambda found: found.kind != "flawed_answers")
    overall = [found for found in shown["headline"] if not found.model]
    own = {(found.task, found.model): found for found in shown["headline"] if found.model}
    own = own if len(own) <= most_cards else {}
    # Mention the model, or the task, only if the findings cover more than one.
    named = [field for field in ("model", "task") if len({getattr(found, field) for found in findings} - {None}) > 1]
    shared = [found for found in shown["question"] if (found.task, found.model) not in own and len(own) != 1]
    remedies: set[str] = set()
    leading = {found.task: found.metric for found in reversed(findings) if found.metric}
    cards = (
        [Card(" ".join(map(_headline, overall)), _answers(shared, named, remedies, leading))]
        if overall or shared
        else []
    )
    for subject, found in own.items():
        questions = [one for one in shown["question"] if (one.task, one.model) == subject or len(own) == 1]
        cards.append(
            Card(
                f"{printable(', '.join(filter(None, subject)))}: {_headline(found)}",
                _answers(questions, (), remedies, leading),
                printable(subject[1] or ""),
            )
        )
    return Verdict(cards, list(_warnings(shown["warning"], named)))


def _worth_saying(findings: Sequence[Finding]) -> Iterator[Finding]:
    """Drop findings not worth printing: those with no text, those that another finding implies,
    and those that repeat a conclusion for a second accuracy metric, such as `acc_norm` after `acc`.
    """
    first_answers: dict[tuple[str | None, ...], Finding] = {}
    for found in findings:
        first_answers.setdefault((found.kind, found.task, found.model), found)
    for found in findings:
        wording = WORDINGS[found.kind]
        first, other = (first_answers.get((kind, found.task, found.model)) for kind in (found.kind, wording.unless))
        is_repeat = first is not found and first and first.answer == found.answer and found.details.get("is_share")
        if (
            wording.evidence(found) is not None
            and not (other and other.answer == "yes")
            and not (is_repeat and found.model)
        ):
            yield found


def _headline(found: Finding) -> str:
    return printable(WORDINGS[found.kind].evidence(found) or "")


def _subject(found: Finding, named: Sequence[str]) -> str:
    return " on ".join(filter(None, (getattr(found, field) for field in named)))


def _answers(
    findings: Sequence[Finding], named: Sequence[str], remedies: set[str], leading: Mapping[str | None, str | None]
) -> dict[str, list[str]]:
    """Write the answer lines for each summary question, such as "Does it beat guessing?".
    Models with identical evidence share a line, and advice that is already in `remedies` is not repeated.

    An answer names its metric unless that is the `leading` one of its task.
    """
    answers = {}
    for same in grouped(findings, lambda found: WORDINGS[found.kind].topic(found)):
        wording = WORDINGS[same[0].kind]
        most_in_full = len(same) if len(same) <= _MOST_IN_FULL + 1 else _MOST_IN_FULL if len(same) <= _MANY else 1
        subjects: dict[tuple[str, str], list[str]] = defaultdict(list)
        for found in same:
            metric = (
                f"by {metric_name(found)}"
                if found.metric != leading.get(found.task) and found.details.get("is_share") and found.metric
                else ""
            )
            evidence = wording.evidence(found) or ""
            if (found.answer, evidence) not in subjects and len(subjects) >= most_in_full:
                evidence = ""
            subjects[found.answer, evidence].append(" ".join(filter(None, (_subject(found, named), metric))))
        lines = []
        for (answer, evidence), names in subjects.items():
            whose = listed(dict.fromkeys(filter(None, names)), MOST_NAMES)
            if wording.is_open:
                opening = f"{whose}:" if whose and evidence else whose and f"For {whose}, see --format json."
            else:
                opening = (
                    f"{answer.title()}{'' if not whose else ', ' if whose.startswith('by ') else ', for '}{whose}."
                )
            lines.append(f"{opening} {evidence}".strip())
        new = [remedy for remedy in dict.fromkeys(found.remedy for found in same) if remedy and remedy not in remedies]
        remedies.update(new)
        lines[-1] = " ".join([lines[-1], *new])
        answers[printable(wording.topic(same[0]) or "")] = list(map(printable, lines))
    return answers


def _warnings(findings: Sequence[Finding], named: Sequence[str]) -> Iterator[str]:
    """Yield the text of each distinct warning once, listing the models and tasks it applies to, with their evidence."""
    for of_kind in grouped(findings, lambda found: found.kind):
        wording = WORDINGS[of_kind[0].kind]
        alike = grouped(of_kind, wording.topic)
        for same in alike[: _MOST_IN_FULL + 1]:
            text = (wording.topic(same[0]) or "").removesuffix(".")
            cases = []
            for found in same:
                whose, evidence = _subject(found, named), wording.evidence(found)
                whose = "" if whose in text else whose
                cases.append(f"{whose} ({evidence})" if whose and evidence else whose or evidence)
            where = listed(dict.fromkeys(filter(None, cases)), MOST_NAMES)
            yield printable(f"{text}{where and ': '}{where}. {same[0].remedy or ''}".rstrip())
        if len(alike) > _MOST_IN_FULL + 1:
            yield f"There are {len(alike) - _MOST_IN_FULL - 1:,} more like these, which --format json lists."
