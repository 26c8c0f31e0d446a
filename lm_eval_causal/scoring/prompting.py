"""Tokenising an example's prompts, any supplied answer and the metrics' queries, within the model's length limits."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache

from lm_eval_causal.backends.base import ScoreRequest
from lm_eval_causal.core.errors import MAX_POOL_SIZE, CausalError, InputError
from lm_eval_causal.core.examples import Example
from lm_eval_causal.core.questions import NO_PROMPT, Ids, Question
from lm_eval_causal.metrics.base import Continuation, Query
from lm_eval_causal.prompts.answers import decoder_start
from lm_eval_causal.prompts.codec import Codec
from lm_eval_causal.prompts.given import fit_given_answer
from lm_eval_causal.prompts.truncation import Prompt, TooLong, fit
from lm_eval_causal.scoring.job import Job
from lm_eval_causal.scoring.model import LanguageModel
from lm_eval_causal.text.thinking import Answer

_REMEMBERED_PROMPTS = MAX_POOL_SIZE + 1  # the prompts that one answer is scored under: its pool and its baseline
_LONGEST_UNLIMITED_PROMPT = 8192  # tokens: t5-small's attention scores take 2 GB a layer at this length


@dataclass(frozen=True)
class Prepared:
    """An example with the tokenised prompts to score its answer under: its own, other questions', and an empty one."""

    example: Example
    pool_ids: list[str]
    pool: Sequence[Prompt]
    baseline: Prompt
    given: Answer | None  # None while the answer is still to be generated
    room: int  # the tokens that these prompts leave for the answer
    codec: Codec  # renders this example's prompts, whose end has to fit a given answer
    variants: dict[Question, Prompt] = field(default_factory=dict)  # the other prompts that metrics have asked for
    continued: Ids = ()  # for a `Continuation`: the prompt and the start of the answer, after which the model writes

    @property
    def own_index(self) -> int:
        """The index of the example's own question among the questions that its answer is scored under."""
        return self.pool_ids.index(self.example.question.id)

    @property
    def own(self) -> Prompt:
        """The example's own prompt."""
        return self.pool[self.own_index]


class Prompter:
    """Renders, tokenises and truncates the prompts of one evaluation for one model."""

    def __init__(self, model: LanguageModel, job: Job) -> None:
        self.codec = codec = job.codec(model)
        self._job = job
        self._fit = lru_cache(_REMEMBERED_PROMPTS)(fit)
        self._has_given_answers = not all(example.is_generated for example in job.examples)
        self.start: Ids = decoder_start(codec, job.decoding, given=self._has_given_answers)
        limits = [codec.info.description.context_length, job.settings.max_prompt_tokens]
        if job.task_prompt_limit:
            limits += [job.task_prompt_limit, codec.info.trained_length]
        self._limit = min(filter(None, limits), default=None)
        # A chosen option's prompt is cut where the harness cuts it, so that the metrics reuse the option's score.
        cuts_as_harness = job.examples[0].choices and job.examples[0].question.cut_from_start
        self._request_tokens = (cuts_as_harness and model.request_tokens) or codec.info.description.context_length

    def prepare(self, example: Example, option: int = 0) -> Prepared:
        """Build an example's prompts, truncated to leave room for this example's answer, not for the longest answer.

        Args:
            example: What to build the prompts of.
            option: For an example with options, the index of the one that is its answer.
        """
        job = self._job
        pool_ids = job.pools.pool_of(example.question.id)
        own_index = pool_ids.index(example.question.id)
        questions = list(example.pool or [job.questions[question_id] for question_id in pool_ids])
        questions[own_index] = example.question
        questions = [question.for_option(option) for question in questions]
        given_text = example.choices.as_answer(option) if example.choices else example.given

        with _in_document(f"In document {example.id!r}"):
            if given_text is None:
                given = None
                codec = self.codec
                room = job.decoding.max_new_tokens
                self._check_room("The length limit for answers is", room)
            else:
                shown = self._prompt(questions[own_index], 0, self.codec).question
                chat = job.prompt_variant == "chat"
                given, codec = fit_given_answer(self.codec, shown, given_text.scored, given_text.spacing, chat)
                room = len(given.ids)
                self._check_room("The answer has", room)
            own = self._prompt(questions[own_index], room, codec)
            self._check_length(own)
        with _in_document(f"In another question of the pool of document {example.id!r}"):
            pool = [self._prompt(question, room, codec) for question in questions]
        return Prepared(example, pool_ids, pool, self.baseline(own.question, codec, room), given, room, codec)

    def prepare_alone(self, example: Example) -> Prepared:
        """Build just the generation prompt of a modified example (such as reordered options), with no other prompts."""
        room = self._job.decoding.max_new_tokens
        with _in_document(f"In document {example.id!r}"):
            own = self._prompt(example.question, room, self.codec)
        return Prepared(example, [example.question.id], [own], own, None, room, self.codec)

    def continuing(self, query: Continuation, prepared: Prepared) -> Prepared:
        """Prepare a request to continue a partial answer. If the input is too long, truncate it from the left."""
        ids = prepared.own.ids + query.prefix
        limit = self.codec.info.description.context_length
        ids = ids[query.most_tokens - limit :] if limit and len(ids) + query.most_tokens > limit else ids
        return replace(prepared, continued=ids, room=query.most_tokens)

    def baseline(self, question: Question, codec: Codec, room: int = 0) -> Prompt:
        """Build the baseline prompt that `question` is compared with: its template with empty fields, or nothing."""
        if self._job.settings.baseline == "none":
            return self._fit(self.codec, NO_PROMPT, None)
        try:
            return fit(codec, question.blanked(), self._limit_leaving(room) if question.cut_from_start else None)
        except CausalError:
            raise
        except Exception as error:  # a task's own template or function may fail in any way
            raise InputError(
                f"The prompt of {self._job.task} cannot be built with empty fields ({error!r}). Use baseline=none."
            ) from error

    def request(self, query: Query, prepared: Prepared) -> ScoreRequest:
        """Tokenise a metric's scoring query, truncating the prompt if the tokens to score would not fit after it."""
        room = len(query.prefix) + len(query.target)
        prompt = self._prompt_of(query.prompt, prepared)
        if room > prepared.room or len(prompt.ids) > len(prepared.own.ids):
            with _in_document(f"In document {prepared.example.id!r}"):
                self._check_room("A metric asks about", room)
                limit = self._limit_leaving(max(room, prepared.room))
                if limit and len(prompt.ids) > limit:
                    prompt = fit(prepared.codec, query.prompt, limit)
        if self.start:
            return ScoreRequest(prompt.ids, query.target, self.start + query.prefix)
        return ScoreRequest(prompt.ids + query.prefix, query.target)

    def _prompt_of(self, question: Question, prepared: Prepared) -> Prompt:
        """Return the already built prompt for `question`, or else build and cache an untruncated one."""
        if not prepared.variants:
            prepared.variants.update({prompt.question: prompt for prompt in (*prepared.pool, prepared.baseline)})
        if question not in prepared.variants:
            try:
                prepared.variants[question] = fit(prepared.codec, question, None)
            except CausalError:
                raise
            except Exception as error:  # a task's own template or function may fail in any way
                raise InputError(
                    f"The prompt of document {prepared.example.id!r} cannot be built without part of its text "
                    f"({error!r}). Let doc_to_text take an empty field, or leave out causal.context and attribute."
                ) from error
        return prepared.variants[question]

    def _prompt(self, question: Question, room: int, codec: Codec) -> Prompt:
        """Build a question's prompt, truncated if necessary to leave `room` tokens for an answer."""
        limit = self._limit_leaving(room)
        if limit and self._has_given_answers:  # answer lengths vary, so try the one cached prompt that suits most
            whole = self._fit(codec, question, self._limit)
            if limit == self._limit or (not whole.truncated and len(whole.ids) <= limit):
                return whole
        return self._fit(codec, question, limit)

    def _limit_leaving(self, room: int) -> int | None:
        """Return the maximum prompt length that leaves `room` tokens for the answer. Seq2seq models ignore `room`."""
        if not self._limit or not self._request_tokens or self.codec.info.seq2seq:
            return self._limit
        return min(self._limit, self._request_tokens - room)

    def _check_length(self, prompt: Prompt) -> None:
        """Raise if `max_prompt_tokens` exceeds the model's context, or a seq2seq prompt would exhaust the memory."""
        info = self.codec.info
        positions = info.description.context_length
        named = self._job.settings.max_prompt_tokens
        if prompt.truncated and named and positions and named > positions:
            raise TooLong(
                f"The prompt needs more than the model's {positions:,} positions, so max_prompt_tokens={named} cannot "
                "be honoured. Leave it out to have such prompts cut, or use a model with a longer context."
            )
        if info.seq2seq and self._limit is None and len(prompt.ids) > _LONGEST_UNLIMITED_PROMPT:
            raise TooLong(
                f"The prompt has {len(prompt.ids):,} tokens, and the memory needed grows with the square of that. "
                f"Beyond {_LONGEST_UNLIMITED_PROMPT:,}, say with max_prompt_tokens how many it should read."
            )

    def _check_room(self, what: str, length: int) -> None:
        info = self.codec.info
        room = info.decoder_length if info.seq2seq else info.description.context_length
        if room and length + 1 >= room:
            raise TooLong(
                f"{what} {length:,} tokens, which leaves no room in the model's {room:,}. "
                "Shorten it, or use a model with a longer context."
            )


@contextmanager
def _in_document(where: str) -> Iterator[None]:
    """Re-raise a `TooLong` as an `InputError` whose message starts with `where`, such as the document's id."""
    try:
        yield
    except TooLong as error:
        raise InputError(f"{where}: {error}") from None
