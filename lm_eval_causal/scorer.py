"""The Python API: `Scorer` scores answers to questions under a model, and returns a `Record` for each question."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np

from lm_eval_causal.backends.base import Backend, NotFinite, ScoreRequest
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.loading import load
from lm_eval_causal.core.description import ModelInfo
from lm_eval_causal.core.errors import CausalError, InputError
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.core.records import Floats, Record
from lm_eval_causal.core.settings import SettingKeywords, Settings
from lm_eval_causal.data.lists import rows_from_lists
from lm_eval_causal.scoring.model import LanguageModel
from lm_eval_causal.scoring.pipeline import score_records
from lm_eval_causal.scoring.rows import job_from_rows


class Scorer:
    """Scores answers under one decoder-only or encoder-decoder model, which every call leaves as it found it.

    Args:
        model: A language model of transformers.
        tokenizer: Its tokenizer.
        token_budget: The most tokens in one batch. By default it is chosen from a GPU's free memory. Lower it to save
            memory.
    """

    def __init__(self, model: Any, tokenizer: Any, *, token_budget: int | None = None) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.language_model = LanguageModel(TransformersBackend(model, tokenizer, token_budget), tokenizer)

    @classmethod
    def from_backend(cls, backend: Backend, tokenizer: Any, **prompt_settings: Any) -> Self:
        """Private: build a `Scorer` on any back end. `prompt_settings` are passed to `LanguageModel`."""
        scorer = cls.__new__(cls)
        scorer.model = getattr(backend, "model", None)
        scorer.tokenizer = tokenizer
        scorer.language_model = LanguageModel(backend, tokenizer, **prompt_settings)
        return scorer

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        revision: str | None = None,
        dtype: Any = None,
        device: str | None = None,
        trust_remote_code: bool = False,
        token_budget: int | None = None,
    ) -> Self:
        """Load a model and its tokenizer.

        Args:
            name: A name on the Hugging Face hub, or a folder. It may be a PEFT adapter.
            revision: A branch, tag or commit on the hub.
            dtype: By default float32 on a CPU. On a GPU it is the checkpoint's own, unless rounding changes its values.
            device: By default a GPU where there is one. "auto" spreads a model that is too large for one GPU.
            trust_remote_code: Whether to run code that comes with the model.
            token_budget: As for `Scorer`.
        """
        loaded = load(name, revision=revision, dtype=dtype, device=device, trust_remote_code=trust_remote_code)
        return cls(loaded.model, loaded.tokenizer, token_budget=token_budget)

    @classmethod
    def from_server(
        cls,
        base_url: str | Sequence[str],
        *,
        model: str | None = None,
        tokenizer: Any = None,
        revision: str | None = None,
        trust_remote_code: bool = False,
        max_length: int | None = None,
        **connection: Any,
    ) -> Self:
        """Use a model behind SGLang or vLLM. Its key, if it needs one, comes from LM_EVAL_CAUSAL_API_KEY.

        Args:
            base_url: The server's address, or those of several replicas, which then share the work.
            model: Which of the server's models to use, where it has several.
            tokenizer: A name, a folder or a loaded tokenizer. By default, the one that the server names.
            revision: The tokenizer's revision.
            trust_remote_code: Whether to run code that comes with the tokenizer.
            max_length: A context length below the server's.
            **connection: Any of `num_concurrent`, `max_retries`, `timeout`, `verify_certificate` and `ca_cert_path`.
        """
        from lm_eval_causal.backends.served.http import Connection
        from lm_eval_causal.backends.served.loading import connect

        served = connect(
            base_url,
            model,
            Connection(**connection),
            tokenizer=tokenizer,
            revision=revision,
            trust_remote_code=trust_remote_code,
            max_length=max_length,
        )
        return cls.from_backend(served.backend, served.tokenizer)

    def score(
        self,
        questions: Iterable[str],
        answers: Iterable[str] | None = None,
        *,
        contexts: Iterable[str | Iterable[str] | None] | None = None,
        references: Iterable[str | Iterable[str] | None] | None = None,
        ids: Iterable[Any] | None = None,
        progress: bool = True,
        **settings: Unpack[SettingKeywords],
    ) -> list[Record]:
        """Measure how much each answer depends on its question, its context and its own earlier words.

        Args:
            questions: The questions.
            answers: An answer to each. Without them, the model generates them.
            contexts: For each question a text, a list of passages, or None.
            references: For each question one or several right answers, for ROUGE-L, chrF and TER.
            ids: A name for each question. By default, its index.
            progress: Whether to show a progress bar.
            **settings: Any of those below.

        Keyword Args:
            pool_size: The number of questions that each answer is scored under, by default 10. 1 gives no pool share.
            pool_seed: Decides which questions share a pool.
            baseline: What QACI compares with. "template", the default, is the prompt with empty fields, and "none" is
                no prompt.
            attribute: "passages" or "sentences", to trace each answer to those.
            final_answer: A regular expression. The first group of its last match is the final answer, whose dependence
                on the sentences before it is measured. An answer with thinking needs none.
            max_prompt_tokens: Longer prompts are cut. By default, the model's limit.
            template: The text around `{question}` and `{context}`. By default they stand alone.
            chat: Whether to use the model's chat template. By default it is used, unless `template` is given.
            chat_template_args: Variables for the chat template, such as `{"enable_thinking": True}`.
            max_new_tokens: The longest generated answer, by default 128.
            stop: One or several texts that end a generated answer.
            gen_kwargs: Settings of transformers' `generate`. By default decoding is greedy.
            seed: The random seed for sampling.

        Returns:
            One record for each question, in order.
        """
        rows = rows_from_lists(questions, answers, contexts, references, ids)
        chosen = Settings.from_keywords(settings)
        if not rows:
            return []
        model = replace(self.language_model)  # a fresh copy, since the weights may have changed since the last call
        job = job_from_rows(rows, "Python lists", chosen, model.codec(chosen.chat_template_args).chat.exists)
        return score_records(job, model, progress)

    def token_logprobs(self, prompt_ids: Sequence[Sequence[int]], answer_ids: Sequence[Sequence[int]]) -> list[Floats]:
        """Score every answer under every prompt, with no template and no truncation.

        Args:
            prompt_ids: The token ids of each prompt.
            answer_ids: The token ids of each answer.

        Returns:
            For each answer, an array (prompts, tokens) of natural-log probabilities.
        """
        backend = self.language_model.backend
        info = backend.info
        prompts = _checked("prompt_ids", prompt_ids, info)
        answers = _checked("answer_ids", answer_ids, info)
        if not all(prompts):
            raise InputError(f"prompt_ids[{prompts.index(())}] is empty. For no prompt, give the BOS token's id.")
        pairs = list(dict.fromkeys((prompt, answer) for prompt in prompts for answer in answers if answer))
        try:
            with backend.running():
                results = backend.score([ScoreRequest(*pair, info.decoder_start) for pair in pairs])
                logprobs = {pairs[index]: values for index, values in results}
        except NotFinite as error:
            index = answers.index(pairs[error.index][1])
            raise NotFinite(index, f"answer {index}") from None
        except (IndexError, RuntimeError) as error:
            if not isinstance(error, CausalError):
                _require_within_length(prompts, answers, info)  # only some models fail past their length
            raise

        matrices = []
        for answer in answers:
            rows = [logprobs.get((prompt, answer), ()) for prompt in prompts]
            matrices.append(np.array(rows).reshape(len(prompts), len(answer)))
        return matrices


def _require_within_length(prompts: Sequence[Ids], answers: Sequence[Ids], info: ModelInfo) -> None:
    longest_prompt = max(map(len, prompts), default=0)
    longest_answer = max(map(len, answers), default=0)
    longest = max(longest_prompt, longest_answer) if info.seq2seq else longest_prompt + longest_answer - 1
    limit = info.description.context_length
    if limit and longest > limit:
        raise InputError(f"An input of {longest:,} tokens is past the model's {limit:,}. Shorten it.")


def _checked(name: str, rows: Sequence[Sequence[int]], info: ModelInfo) -> list[Ids]:
    try:
        ids = [tuple(map(operator.index, row)) for row in rows]
    except TypeError as error:
        raise InputError(f"{name} must be a list of lists of token ids, such as [[1, 2], [3]].") from error
    for index, row in enumerate(ids):
        if row and not 0 <= min(row) <= max(row) < info.embedding_size:
            raise InputError(
                f"{name}[{index}] has an id outside 0 to {info.embedding_size - 1}. Use this model's tokenizer."
            )
    return ids
