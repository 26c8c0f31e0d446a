"""The probe's multiple-choice items, and the requests that get each option's log-probability and hidden states."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from lm_eval_causal.backends.base import ScoreRequest, SpanRequest
from lm_eval_causal.core.errors import LeftOut
from lm_eval_causal.core.examples import Choices, Example, TextQuery
from lm_eval_causal.data.item_files import ItemRow
from lm_eval_causal.prompts.codec import Codec

EncodeOption = Callable[[TextQuery], ScoreRequest]


@dataclass(frozen=True, kw_only=True)
class OptionItem:
    """One multiple-choice item, as the probe needs it.

    Attributes:
        id: Its name within its task.
        task: The task's name.
        cluster: Shared by items that no fold may split.
        question: Its question, to show.
        context: Its passage, if any.
        choices: Its options, and the task's own requests for them.
        blind: The same requests with the question removed from the prompt. Empty if that cannot be done.
        split: "train" or "test", where the user has decided. Otherwise every item is tested by a fold of its own.
    """

    id: str
    task: str
    cluster: str
    question: str
    context: str | None
    choices: Choices
    blind: Sequence[TextQuery]
    split: str | None = None

    @classmethod
    def of(cls, example: Example, task: str, cluster: str) -> Self:
        """Build a probe item from a task's multiple-choice example. Items with the same `cluster` share a fold."""
        assert example.choices
        question, context = example.question.shown()
        blind: Sequence[TextQuery] = ()
        with suppress(LeftOut):
            blind = (example.without().choices or example.choices).queries[: len(example.choices.labels)]
        about = {"id": example.id, "task": task, "cluster": cluster, "question": question}
        return cls(**about, context=context, choices=example.choices, blind=blind)

    def __len__(self) -> int:
        return len(self.choices.labels)

    @property
    def document(self) -> str:
        """The item's passage and question, as one text."""
        return f"{self.context}\n{self.question}" if self.context else self.question


def span_requests(choices: Choices, queries: Sequence[TextQuery], encode: EncodeOption) -> list[SpanRequest]:
    """Build each option's scoring request, with the span of tokens whose mean hidden state represents that option.

    The span is the option's text. With A/B/C/D labels that text is in the prompt, and the token after it counts
    too, since only there has the model read the option to its end.
    """
    requests = [encode(query) for query in queries[: len(choices.labels)]]
    prompt = queries[0].prompt
    places = _places_in(prompt, choices.texts) if list(choices.texts) != list(choices.labels) else None
    if places is None:
        return [SpanRequest(ids, answer, len(ids), len(ids) + len(answer)) for ids, answer, _ in requests]

    def position(offset: int) -> int:
        """Convert a character offset to a token position. Count from the end, since long prompts lose their start."""
        rest = prompt[offset:].rstrip()
        tokens_after = len(encode(TextQuery(prompt[:offset], rest)).answer) if rest else 0
        return max(len(requests[0].prompt) - tokens_after, 0)

    spans = []
    for (start, end), (ids, answer, _) in zip(places, requests, strict=True):
        last = min(position(end), len(ids) - 1)
        spans.append(SpanRequest(ids, answer, min(position(start), last), last + 1))
    return spans


def _places_in(prompt: str, texts: Sequence[str]) -> list[tuple[int, int]] | None:
    """Find each option text's last character span after a label such as "A." in `prompt`. None if any is missing."""
    places = []
    end = len(prompt)
    for text in reversed(texts):
        matches = list(re.finditer(rf"[.):：．、]\s*({re.escape(text.strip())})", prompt[:end]))
        if not matches:
            return None
        places.append(matches[-1].span(1))
        end = matches[-1].start()
    return places[::-1]


def as_items(rows: Sequence[ItemRow], task: str, frame: Callable[[str], str], codec: Codec) -> list[OptionItem]:
    """Convert the rows of a user's file to probe items. Each option is scored as a continuation of `frame(prompt)`."""
    protect = codec.vocabulary.protect

    def queries(prompt: str, options: Sequence[str]) -> list[TextQuery]:
        framed = frame(protect(prompt))
        return [TextQuery(framed, ("" if framed[-1:].isspace() else " ") + protect(option)) for option in options]

    items = []
    for number, row in enumerate(rows, 1):
        own = queries(row.prompt.strip(), row.options)
        choices = Choices(labels=row.options, texts=row.options, right=[row.right], queries=own)
        about = {"id": str(number), "task": task, "cluster": row.group, "question": row.prompt.strip()}
        items.append(
            OptionItem(**about, context=None, choices=choices, blind=queries("", row.options), split=row.split)
        )
    return items
