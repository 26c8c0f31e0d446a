"""Defines `CausalLM`, the mixin that gives a harness model (transformers, vLLM or server) the methods our tasks use."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lm_eval_causal.backends.base import Backend, ScoreRequest, naming_prompts
from lm_eval_causal.backends.hf.modes import initial_seed
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import TextQuery
from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.harness import patches
from lm_eval_causal.harness.requests import TaskRequest
from lm_eval_causal.prompts.vocabulary import SAMPLE_TEXT, Vocabulary
from lm_eval_causal.scorer import Scorer
from lm_eval_causal.scoring.cache import WITH_BEST, Cache, cached
from lm_eval_causal.scoring.model import LanguageModel
from lm_eval_causal.scoring.model_cache import load_finite, open_model_cache
from lm_eval_causal.scoring.new_records import likelihood
from lm_eval_causal.text.phrases import listed

patches.compile_templates_once()

_REQUESTS_AT_ONCE = 1024  # the most requests to hold in memory as token ids
_CACHED_OPTIONS = 2048  # pairs of a prompt and an option whose token ids are kept
_TAIL_CHARACTERS = 96  # at least this much of a prompt's end is tokenised again with each of its options
_TAIL_TOKENS = 8

# The harness model attributes that can change a request's result, for the cache key. Not every model has them all.
_RESULT_ATTRIBUTES = (
    "add_bos_token",
    "backend",
    "chat_template_args",
    "enable_thinking",
    "eot_token_id",
    "max_gen_toks",
    "max_length",
    "prefix_token_id",
    "seed",
    "softmax_dtype",
    "think_end_token",
    "truncation",
    "truncation_side",
)


class JointLogprobs(NamedTuple):
    """An answer's log2-probability with and without its question. Both are None for an empty answer."""

    logp_with_question_bits: float | None
    logp_without_question_bits: float | None


class CausalLM:
    """A mixin that lets a harness model run our tasks. List it before the harness's class in the base classes."""

    causal_cache: Cache | None = None  # set by --use_cache
    # Attributes that the harness's model class provides:
    tokenizer: Any
    chat_template_args: dict[str, Any] | None
    add_bos_token: bool | None
    custom_prefix_token_id: int | None
    max_length: int
    think_end_token: str | int | None
    prefix_token_id: Any
    rank: int
    tok_encode: Callable[..., list[int]]

    @cached_property
    def causal_backend(self) -> Backend:
        """The inference back end (transformers or a server) that scores and generates tokens for this model."""
        raise NotImplementedError

    @property
    def causal_tokenizer(self) -> Any:
        """The tokenizer that encodes our requests."""
        return self.tokenizer

    @cached_property
    def language_model(self) -> LanguageModel:
        """This model wrapped as the `LanguageModel` that the scoring pipeline takes."""
        backend = self.causal_backend
        return LanguageModel(
            backend,
            self.causal_tokenizer,
            weights=None if backend.info.description.commit else backend.fingerprint(),
            encode_text_query=self.encode_text_query,
            request_tokens=self.max_request_tokens,
            **self.prompt_settings(),
        )

    @cached_property
    def verbatim_model(self) -> LanguageModel:
        """A `LanguageModel` that tokenises prompts exactly as the harness does, for tasks that generate like `hf`."""
        return replace(self.language_model, verbatim=True, truncation=bool(getattr(self, "truncation", False)))

    def hf_decoding(self, own: Decoding, gen_kwargs: Mapping[str, Any]) -> HFDecoding:
        """Merge this model's `generation_config` defaults into a task's generation settings (`HFDecoding.combine`)."""
        return HFDecoding.combine(own, gen_kwargs, self._generation_config or {})

    @property
    def _generation_config(self) -> dict[str, Any] | None:
        """The settings of a transformers model's generation_config.json. None for any other kind of model."""
        config = getattr(getattr(self, "model", None), "generation_config", None)
        return None if config is None else config.to_diff_dict()

    @cached_property
    def scorer(self) -> Scorer:
        """A `Scorer` (the Python scoring API) for this model, using the prompt settings from --model_args."""
        return Scorer.from_backend(self.causal_backend, self.causal_tokenizer, **self.prompt_settings())

    @property
    def seed(self) -> int:
        """The seed that --seed gave to torch."""
        return initial_seed()

    @property
    def is_encoder_decoder(self) -> bool:
        """Whether this is an encoder-decoder (seq2seq) model."""
        return bool(self._decoder_start)

    @property
    def max_request_tokens(self) -> int:
        """The most tokens of prompt plus continuation that the harness's equivalent model (`hf`, `vllm`) can score."""
        return self.max_length

    def prompt_settings(self) -> dict[str, Any]:
        """The model's arguments that shape a prompt, as fields of `LanguageModel`."""
        return {
            "chat_template_args": self.chat_template_args,
            "add_bos_token": self.add_bos_token,
            "prefix_token_id": self.custom_prefix_token_id,
            "thinking_requested": self.think_end_token is not None,
        }

    def encode_text_query(self, query: TextQuery) -> ScoreRequest:
        """Tokenise a prompt and its continuation as the harness does, truncating a long prompt from the left."""
        prompt, continuation = self._tokenize_pair(*query)
        room = self.max_length if self.is_encoder_decoder else self.max_request_tokens - len(continuation)
        if not continuation or room < 1:
            raise InputError(
                f"The continuation {query.continuation[:60]!r} has no tokens, or more than the model's "
                f"{self.max_length:,}. Check the task's options and targets."
            )
        return ScoreRequest(prompt[-room:], continuation, self._decoder_start)

    def cut_like(self, real: TextQuery, prompt: str, ids: Ids) -> Ids:
        """Drop from a changed `prompt`'s `ids` the opening tokens that truncation drops from the `real` prompt.

        A shorter prompt would otherwise show few-shot examples that the real one has lost. If the two prompts differ
        within those opening tokens, `ids` is returned unchanged.
        """
        real_ids, whole = self._prompt_ids(real.prompt.rstrip()), self._prompt_ids(prompt.rstrip())
        cut = len(real_ids) - len(self.encode_text_query(real).prompt)
        return ids[cut - len(whole) :] if cut > 0 and whole[: cut + 1] == real_ids[: cut + 1] else ids

    def _tokenize_pair(self, prompt: str, continuation: str) -> tuple[Ids, Ids]:
        """Tokenise as `TemplateLM.loglikelihood` does, but only once for a prompt that several options share."""
        no_prompt = (self.prefix_token_id,)
        if not prompt:
            ids = tuple(self.tok_encode(continuation, add_special_tokens=False))
            return no_prompt, ids[1:] if ids[:1] == no_prompt else ids
        stripped = prompt.rstrip()  # its trailing whitespace counts as the continuation's
        prompt_ids = self._prompt_ids(stripped)
        if self.is_encoder_decoder:
            ids = tuple(self.tok_encode(prompt[len(stripped) :] + continuation, add_special_tokens=False))
        else:
            ids = self._option_ids(stripped, prompt[len(stripped) :] + continuation)
        return prompt_ids or no_prompt, ids

    def _ids_after(self, prompt: str, continuation: str) -> Ids:
        """Tokenise prompt + continuation, and return the ids that come after the prompt's own number of tokens.

        A continuation changes only a prompt's last tokens, so the prompt's tail stands in for it. That is checked:
        the tail must end in the prompt's tokens, and the continuation must leave the first half of those alone.
        """
        prompt_ids = self._prompt_ids(prompt)
        tail = prompt[max(0, *(prompt.rfind(space, 0, -_TAIL_CHARACTERS) for space in " \n")) :]  # starts at a word
        tail_ids = self._prompt_ids(tail)
        if tail != prompt and tail_ids[-_TAIL_TOKENS:] == prompt_ids[-_TAIL_TOKENS:]:
            joined = tuple(self.tok_encode(tail + continuation))
            unchanged = tail_ids[: -_TAIL_TOKENS // 2]
            if len(tail_ids) > _TAIL_TOKENS and joined[: len(unchanged)] == unchanged:
                return joined[len(tail_ids) :]
        return tuple(self.tok_encode(prompt + continuation)[len(prompt_ids) :])

    @cached_property
    def _prompt_ids(self) -> Callable[[str], Ids]:
        return lru_cache(maxsize=64)(lambda prompt: tuple(self.tok_encode(prompt)))

    @cached_property
    def _option_ids(self) -> Callable[[str, str], Ids]:
        """`_ids_after` with a cache, since verifying and scoring a prompt tokenise the same options several times."""
        return lru_cache(maxsize=_CACHED_OPTIONS)(self._ids_after)

    @cached_property
    def _decoder_start(self) -> Ids:
        """A seq2seq model's decoder start token, or (). As in the harness, any forced BOS token after it is omitted."""
        return self.causal_backend.info.decoder_start[:1]

    def likelihoods(
        self, queries: Sequence[TextQuery], progress: bool = True, name: str = ""
    ) -> list[tuple[float, bool]]:
        """Compute the harness's `loglikelihood` with our back end and cache. `name` is for the progress bar."""
        # Sort by prompt, so that requests with the same few-shot examples fall in one chunk.
        order = sorted(range(len(queries)), key=lambda index: queries[index].prompt)
        results = {}
        bar = progress_bar(f"Scoring {name}".strip(), len(queries), "requests", disable=not progress)
        with bar, self.causal_backend.running():
            for start in range(0, len(order), _REQUESTS_AT_ONCE):
                indices = order[start : start + _REQUESTS_AT_ONCE]
                requests = [self.encode_text_query(queries[index]) for index in indices]
                with naming_prompts([queries[index].prompt for index in indices]):
                    for position, result in self.token_likelihoods(requests):
                        results[indices[position]] = result
                        bar.update()
        return [results[index] for index in range(len(queries))]

    def token_likelihoods(self, requests: Sequence[ScoreRequest]) -> Iterator[tuple[int, tuple[float, bool]]]:
        """Yield (index, (log-likelihood, is_greedy)) as each request finishes. Call it within `backend.running()`."""
        with closing(cached(self.causal_cache, self.causal_backend.score_with_best, requests, WITH_BEST)) as results:
            for index, values in results:
                yield index, likelihood(np.asarray(values))

    def joint_logprobs(self, pairs: Iterable[tuple[str, str]]) -> list[JointLogprobs]:
        """For each (prompt, answer) in `pairs`, return the answer's log-probability with the prompt and without it."""
        pairs = list(pairs)
        prompts = [prompt for prompt, _ in pairs]
        answers = [answer for _, answer in pairs]
        records = self.scorer.score(prompts, answers, pool_size=1, baseline="none", chat=False, progress=False)
        return [JointLogprobs(record.logp_with_question_bits, record.logp_without_question_bits) for record in records]

    def causal_requests(self, requests: Sequence[TaskRequest]) -> list[Any]:
        """Run the model on the requests of this package's tasks. All tasks are validated before the first one runs.

        It makes no distributed collective call, since the harness does not pad our requests to one count per rank.
        """
        prepared = []
        for _, group in groupby(requests, key=lambda request: request.task_name):
            task_requests = list(group)
            prepared.append(task_requests[0].task.prepare(self, task_requests))
        with self.causal_backend.running():  # once for all the tasks, since preparing a model takes seconds
            return [response for answer in prepared for response in answer()]

    def loglikelihood(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[tuple[float, bool]]:
        """Answer standard harness tasks' log-likelihood requests, with our faster back end where it is enabled."""
        tasks = list(dict.fromkeys(request.task_name for request in requests if request.task_name))
        self.require_no_thinking(tasks)
        if not self.scores_stock_requests():
            return super().loglikelihood(requests, disable_tqdm=disable_tqdm)  # type: ignore[misc]
        queries = [TextQuery(*request.args[:2]) for request in requests]
        return self.likelihoods(queries, self.rank == 0 and not disable_tqdm, listed(tasks, most=3))

    def scores_stock_requests(self) -> bool:
        """Whether our back end answers the harness's log-likelihood requests, in place of the harness's own code."""
        return False

    def require_no_thinking(self, tasks: Iterable[str]) -> None:
        """Refuse to score options if `enable_thinking` is on, as a model argument or in `chat_template_args`."""
        if (self.prompt_settings()["chat_template_args"] or {}).get("enable_thinking"):
            raise InputError(
                f"With enable_thinking=True, the options of {', '.join(sorted(tasks)) or 'this task'} would be scored "
                "inside the model's thinking. Set enable_thinking=False, or run only generative tasks."
            )

    def set_cache_hook(self, cache_hook: Any) -> None:
        """Set up cache tables specific to this model and its settings. The harness calls this for --use_cache."""
        super().set_cache_hook(cache_hook)  # type: ignore[misc]
        store = cache_hook.dbdict
        if store is None:
            return
        store.conn.execute("PRAGMA journal_mode = DELETE")  # without a journal, a kill during a write can ruin the file
        store.commit()
        path = Path(store.filename)
        autocast = getattr(self, "mixed_precision_dtype", None)
        self.causal_cache, table = open_model_cache(path, self.causal_backend, autocast, self.result_settings())
        patches.use_cache_table(store, table, partial(load_finite, path))

    @property
    def cache_hook(self) -> Any:
        """The hook that the harness passes each result to, even with no cache. It raises on NaN or infinite results."""
        return self._checking_hook

    @cache_hook.setter
    def cache_hook(self, hook: Any) -> None:
        self._checking_hook = patches.with_finite_results(hook)

    def result_settings(self) -> dict[str, Any]:
        """Collect the settings, besides the weights, that can change the result of a standard harness request."""
        settings = {name: getattr(self, name, None) for name in _RESULT_ATTRIBUTES}
        vocabulary = Vocabulary(self.causal_tokenizer)
        settings["tokenizer"] = [vocabulary.fingerprint, vocabulary.encode(SAMPLE_TEXT, wrapped=True)]
        settings["eos_ids"] = sorted(self.causal_backend.info.eos_ids)
        # Include generation_config.json, which changes what the `hf` model generates but is not in the weights' hash.
        if self._generation_config is not None:
            settings["generation_config"] = self._generation_config
        return settings
