"""An item's prompts and its answer's tokens, within the model's limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

from lm_eval_causal.backends.base import Ids
from lm_eval_causal.core.errors import MAX_POOL_SIZE, InputError
from lm_eval_causal.core.questions import NO_PROMPT, Question
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.truncation import Prompt, TooLong, fit
from lm_eval_causal.scoring.job import Item, Job

_REMEMBERED = 4 * MAX_POOL_SIZE  # prompts: several pools' worth


@dataclass(frozen=True)
class Prepared:
    item: Item
    pool: Sequence[Prompt]
    baseline: Prompt
    pool_ids: list[str]
    given: Ids | None  # the tokens of a given answer

    @property
    def own_index(self) -> int:
        return self.pool_ids.index(self.item.question.id)

    @property
    def own(self) -> Prompt:
        return self.pool[self.own_index]


class Prompter:
    def __init__(self, codec: Codec, job: Job) -> None:
        self._codec, self._job = codec, job
        self._fit = lru_cache(_REMEMBERED)(partial(fit, codec))

    def prepare(self, item: Item) -> Prepared:
        """The prompts leave room for this item's answer, so they never depend on another's."""
        job, given = self._job, None
        try:
            if item.answer is not None:
                given = tuple(self._codec.encode_answer(item.answer, self.prompt(item.question, 0).text))
            length = job.decoding.max_new_tokens if given is None else len(given)
            self._check_room("The length limit for answers is" if given is None else "The answer has", length)
            ids = job.pools.members(job.pools.block_of(item.question.id))
            pool = [self.prompt(job.questions[question], length) for question in ids]
        except TooLong as error:
            raise InputError(f"Document {item.id!r}, or a question of its pool: {error}") from None
        return Prepared(item, pool, self.baseline(item.question), ids, given)

    def prompt(self, question: Question, answer_tokens: int) -> Prompt:
        """Cut, where it has to be, to leave room for an answer of that length."""
        context = self._codec.info.description.context_length
        limit = min(filter(None, (context, self._job.options.max_prompt_tokens)), default=None)
        prompt = self._fit(question, limit)
        if context and not self._codec.info.seq2seq and len(prompt.ids) + answer_tokens > context:
            return self._fit(question, context - answer_tokens)
        return prompt

    def baseline(self, question: Question) -> Prompt:
        if self._job.options.baseline == "none":
            return self._fit(NO_PROMPT, None)
        try:
            return fit(self._codec, question.blanked(), None)
        except Exception as error:  # a task's own template or function may fail in any way
            raise InputError(f"The prompt cannot be built with empty fields ({error!r}). Use baseline=none.") from error

    def _check_room(self, what: str, length: int) -> None:
        info = self._codec.info
        room = info.decoder_length if info.seq2seq else info.description.context_length
        if room and length + 1 >= room:
            raise TooLong(
                f"{what} {length:,} tokens, which leaves no room in the model's {room:,}. "
                "Shorten it, or use a model with a longer context."
            )
