"""Turn a list of findings into a verdict. The terminal, the harness's output, the exports and the page all use this."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lm_eval_causal.core.findings import Finding
from lm_eval_causal.report.render.text import listed, printable
from lm_eval_causal.report.wording.base import Wording

WORDINGS: dict[str, Wording] = {}

_MOST_IN_FULL = 4  # answers to one question. Further models and tasks are only named
_MOST_NAMES = 4


@dataclass(frozen=True)
class Line:
    """One question of a verdict. It has several answers where the models or tasks differ."""

    question: str
    answers: Sequence[str]
    is_warning: bool = False

    def __str__(self) -> str:
        return " ".join([self.question, *self.answers])


@dataclass(frozen=True)
class Verdict:
    """Findings in words. Control characters in users' text are already spelled out."""

    headlines: Sequence[str]
    lines: Sequence[Line]

    @property
    def statements(self) -> list[str]:
        """The headlines and the answered questions, without the warnings."""
        return [*self.headlines, *(str(line) for line in self.lines if not line.is_warning)]

    @property
    def warnings(self) -> list[str]:
        """Each warning, with its question."""
        return [str(line) for line in self.lines if line.is_warning]


def verdict_of(findings: Sequence[Finding]) -> Verdict:
    """Word findings, with one line for each kind. The kinds keep the order in which they first occur."""
    by_kind = defaultdict(list)
    for found in findings:
        by_kind[found.kind].append(found)
    leading = [found for found in findings if WORDINGS[found.kind].question is None]
    # A model or task needs no naming if the headline has named it and there is no other.
    implied = [
        names.pop() if len(names := {getattr(found, field) for found in findings} - {None}) == 1 and leading else None
        for field in ("model", "task")
    ]
    lines = []
    clear = []
    for kind, same in by_kind.items():
        wording = WORDINGS[kind]
        if wording.question and (answers := list(_answers(wording, same, implied))):
            lines.append(Line(wording.question, list(map(printable, answers)), wording.warns_on is not None))
        elif wording.all_clear and all(found.answer == "no" for found in same):
            clear.append(wording.all_clear)
    if clear:
        lines.append(Line("Is anything else amiss?", [f"There are no {listed(clear, last='or')}."]))
    return Verdict([printable(text) for found in leading if (text := _headline(found))], lines)


def _headline(found: Finding) -> str | None:
    text = WORDINGS[found.kind].evidence(found)
    subject = ", ".join(filter(None, (found.task, found.model)))
    return f"{subject}: {text}" if subject and text else text


def _answers(wording: Wording, findings: Sequence[Finding], implied: Sequence[str | None]) -> Iterator[str]:
    """Word the findings of one kind. Subjects with the same evidence share a line, and a remedy is given once."""
    has_several_metrics = len({found.metric for found in findings}) > 1
    subjects: dict[tuple[str, str], list[str]] = defaultdict(list)
    remedies = []
    for found in findings:
        if wording.warns_on in (None, found.answer) and (evidence := wording.evidence(found)) is not None:
            name = " on ".join(name for name in (found.model, found.task) if name and name not in implied)
            metric = found.metric_label if has_several_metrics else None
            subjects[f"{found.answer.title()}.", evidence].append(", ".join(filter(None, (name, metric))))
            remedies.append(found.remedy)
    texts = [_attributed(names, f"{answer} {evidence}") for (answer, evidence), names in subjects.items()]
    if len(texts) > _MOST_IN_FULL + 1:
        rest = defaultdict(list)
        for (answer, _), names in list(subjects.items())[_MOST_IN_FULL:]:
            rest[answer] += names
        texts[_MOST_IN_FULL:] = [_attributed(names, answer) for answer, names in rest.items()]
    closing = " ".join(dict.fromkeys(filter(None, [wording.note, *remedies])))
    if len(texts) == 1:
        yield f"{texts[0]} {closing}".rstrip()
    elif texts:
        yield from filter(None, [*texts, closing])


def _attributed(subjects: Sequence[str], text: str) -> str:
    names = listed(dict.fromkeys(filter(None, subjects)), _MOST_NAMES)
    return f"{names}: {text}".rstrip() if names else text.rstrip()
