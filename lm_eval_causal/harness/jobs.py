"""Builds harness requests for the selected documents, and converts those requests to a `Job` for our pipeline."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby
from typing import Any

from lm_eval.utils import warning_once

from lm_eval_causal.core.answer_forms import AnswerForm
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.description import DataDescription, ModelInfo, Signature
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import Example, TextQuery
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.hf_decoding import HFDecoding, turned_off
from lm_eval_causal.core.questions import Question
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.data.cells import texts
from lm_eval_causal.data.sources import Loaded
from lm_eval_causal.grading.kinds import PromptedDoc, TaskAnswers, find_kind
from lm_eval_causal.harness.base_task import Selection
from lm_eval_causal.harness.check_sample import CheckSample
from lm_eval_causal.harness.config import CHOICE_TYPES, Setup, TaskOptions
from lm_eval_causal.harness.documents import Document, Documents, item_of
from lm_eval_causal.harness.examples import TaskExample
from lm_eval_causal.harness.fewshot import FewShot
from lm_eval_causal.harness.judging import choice_rule, majority_option, targets_of
from lm_eval_causal.harness.prompting import PromptBuilder
from lm_eval_causal.harness.requests import TaskRequest
from lm_eval_causal.harness.scored_match import first_filter_steps, pattern_of, scored_matches
from lm_eval_causal.harness.source import Source
from lm_eval_causal.items.blind import Blinder
from lm_eval_causal.items.options import OptionFinder
from lm_eval_causal.metrics.base import Metric
from lm_eval_causal.metrics.reference.scores import CmrcMetric, CoherenceMetric, OverlapMetric
from lm_eval_causal.metrics.registry import METRICS
from lm_eval_causal.metrics.sources import find_sources
from lm_eval_causal.scoring.job import Job, make_signature
from lm_eval_causal.scoring.model import LanguageModel

log = logging.getLogger(__name__)

_HF_MAX_GEN_TOKS = 256  # what `hf` generates where a task names no length
_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=>)")  # the memory address in the repr of a partial function
_WORDING_KEYS = ("doc_to_text", "description", "gen_prefix", "target_delimiter", "fewshot_delimiter")


@dataclass(frozen=True, kw_only=True)
class JobBuilder:
    """Builds the harness requests and the scoring `Job` for one evaluation of a task, without changing the task.

    Attributes:
        task: The task.
        setup: Its `causal:` section.
        options: The user's options.
        loaded: Its data set, if that is one of ours.
        documents: All its documents.
        selected: Those that are evaluated, by all processes together. A request's `doc_id` indexes these.
        selection: How the harness selected them, and its flags for prompts.
        fewshot_seed: The harness's seed for few-shot examples.
        user_named_stops: Whether the user set `until`. A prompt variant may replace only the task's own stop strings.
        check_sample: Chooses the documents that get the sampled checks.
    """

    task: Any
    setup: Setup
    options: TaskOptions
    loaded: Loaded | None
    documents: Documents
    selected: Sequence[Document]
    selection: Selection
    fewshot_seed: int | None
    user_named_stops: bool
    check_sample: CheckSample

    def requests(self, doc_id: int) -> list[TaskRequest]:
        """Build a document's harness requests. In multiple choice, they equal the requests of the unmodified task."""
        document = self.selected[doc_id]
        task = self.task
        if not self._has_options:
            # This prompt is provisional: once the model is known, the task's chat or seq2seq wording may replace it.
            prompt = self._harness_prompts.prompt(document)
            pool = fingerprint(self.documents.pools.pool_of(document.question_id))
            return [TaskRequest.of(task, doc_id, document.doc, (prompt, task.config.generation_kwargs, pool))]
        instances = self._harness_prompts.requests(document)
        return [TaskRequest.of(task, doc_id, document.doc, one.args, one.idx) for one in instances]

    def generation_kwargs(self, lm: Any) -> dict[str, Any]:
        """Return the task's generation settings, with the stop strings of its chat or seq2seq variant, if any."""
        settings = dict(self.task.config.generation_kwargs)
        if not self.user_named_stops:
            settings["until"] = self._variant(lm).get("until", settings["until"])
        return settings

    def language_model(self, lm: Any) -> LanguageModel:
        """Return the model wrapper for this task. Generative NAME_causal tasks get one that tokenises like `hf`."""
        return lm.verbatim_model if self._decodes_as_hf else lm.language_model

    def job(self, lm: Any, requests: Sequence[TaskRequest]) -> Job:
        """Build the scoring `Job` for this process's `requests`. A repeated generation request gets its own answer."""
        setup = self.setup
        thinking_off_by_default = not (setup.extends or setup.as_stock)  # such tasks keep the harness's prompts
        codec = self.language_model(lm).codec(None, thinking_off_by_default)
        prompts = self._harness_prompts.for_model(codec, self._variant(lm).get("doc_to_text"))
        questions = {name: prompts.question(first) for name, first in self.documents.first_of_question.items()}

        examples = []
        for doc_id, group in groupby(requests, key=lambda request: request.doc_id):
            own_requests = list(group)
            source = self._source(self.selected[doc_id], lm, prompts)
            example = self._example(doc_id, source, prompts, questions)
            if self._has_options:
                by_index = {request.idx: TextQuery(request.args[0], str(request.args[1])) for request in own_requests}
                examples.append(replace(example, choices=source.choices([*by_index.values()], self._majority)))
            else:
                examples += [replace(example, repeat=repeat) for repeat in range(len(own_requests))]

        own_decoding = self._decoding(lm)
        decoding = self._with_model_defaults(lm, own_decoding) if self._decodes_as_hf else own_decoding
        return Job(
            task=self.task.config.task,
            examples=examples,
            questions=questions,
            pools=self.documents.pools,
            settings=self.settings,
            decoding=decoding,
            signature=self._signature(own_decoding, decoding),
            data=self._data_description(),
            metrics=() if self.task.predicts_only else self._metrics(questions),
            prompt_variant=self._variant_name(lm),
            task_prompt_limit=self._prompt_limit(lm, codec.info, decoding),
            thinking_off_by_default=thinking_off_by_default,
            final_answers=partial(scored_matches, self.task) if self._follows_the_filter() else None,
            as_stock=setup.as_stock,
        )

    @cached_property
    def settings(self) -> Settings:
        """The user's scoring settings. `final_answer` defaults to the pattern of the task's first regex filter."""
        settings = self.options.settings
        if self._has_options:
            return replace(settings, final_answer=None)
        if self._decodes_as_hf:  # only the task's first filter counts, since that one gives its score
            steps = first_filter_steps(self.task)
        else:
            steps = [step for pipeline in self.task.config.filter_list or () for step in pipeline["filter"]]
        return replace(settings, final_answer=settings.final_answer or next(filter(None, map(pattern_of, steps)), None))

    @cached_property
    def has_references(self) -> bool:
        """Whether any document has a reference answer."""
        return any(self.column(self.setup.references))

    @cached_property
    def answers(self) -> TaskAnswers | None:
        """The task's answer type (option, number...). None for multiple choice, no metrics, or `repeats` > 1."""
        task = self.task
        if self._has_options or not task.has_own_metrics or task.predicts_only or task.config.repeats > 1:
            return None
        prompts = [str(self._harness_prompts.prompt(document)) for document in self._read_documents]
        docs = [document.doc for document in self._read_documents]
        return find_kind(
            [PromptedDoc(doc, prompt, targets_of(task, doc)) for doc, prompt in zip(docs, prompts, strict=True)]
        )

    @cached_property
    def forms(self) -> dict[int, AnswerForm]:
        """Each document's expected form of answer, by its index. Empty if the task's answers are not parsed."""
        numbers = [document.number for document in self._read_documents] if self.answers else []
        return dict(zip(numbers, self.answers.forms if self.answers else [], strict=True))

    def column(self, name: str | None) -> list[Any]:
        """Return every document's value of the data set column `name`, or [] if `name` is None."""
        if name is None:
            return []
        docs = [document.doc for document in self.documents.as_listed]
        if name not in docs[0]:
            raise InputError(f"The documents have no field {name!r}. They have {', '.join(docs[0])}.")
        return [doc[name] for doc in docs]

    @property
    def _has_options(self) -> bool:
        return self.task.OUTPUT_TYPE in CHOICE_TYPES

    @property
    def _decodes_as_hf(self) -> bool:
        """Whether this is a generative task derived as NAME_causal, which must decode exactly as `hf` does."""
        return self.setup.by_name and not self._has_options

    def _prompt_limit(self, lm: Any, info: ModelInfo, decoding: Decoding) -> int | None:
        """Return the prompt's token limit. A task that must match the harness's scores uses the `hf` model's limit."""
        if self._task_prompt_limit or self.settings.max_prompt_tokens or not self.setup.as_stock:
            return self._task_prompt_limit
        if not self._decodes_as_hf:
            return lm.max_length if info.seq2seq else None
        if info.seq2seq:
            return None if info.description.context_length else lm.max_length
        if lm.max_length <= decoding.max_new_tokens:
            raise InputError(
                f"{self.task.config.task} writes up to {decoding.max_new_tokens:,} tokens, which leaves no room in the "
                f"model's {lm.max_length:,}. Lower that with --gen_kwargs max_gen_toks=N."
            )
        return lm.max_length - decoding.max_new_tokens  # `hf` has a length even for a model that states none

    def _follows_the_filter(self) -> bool:
        """Whether reasoning metrics find the final answer with the task's first regex filter, not `final_answer`."""
        has_pattern = any(map(pattern_of, first_filter_steps(self.task)))
        return has_pattern and not (self._has_options or self.options.settings.final_answer or self.task.predicts_only)

    @property
    def _task_prompt_limit(self) -> int | None:
        return None if self.settings.max_prompt_tokens else self.setup.max_prompt_tokens

    @cached_property
    def _majority(self) -> int | None:
        return None if self.task.predicts_only else majority_option(self.task, self.selected)

    @cached_property
    def _has_clusters(self) -> bool:
        """Whether the column that groups related documents has several values, as confidence intervals require."""
        return len({fingerprint(value) for value in self.column(self.setup.cluster)}) > 1

    @cached_property
    def _harness_prompts(self) -> PromptBuilder:
        if self.options.shared_examples:
            in_turn = None
        elif self.setup.as_stock:
            in_turn = sorted(self.selected, key=lambda document: document.number)
        else:
            in_turn = list(self.documents.as_listed)
        fewshot = FewShot.draw(self.task, self.fewshot_seed, in_turn)
        return PromptBuilder(self.task, self.documents.roles, self.selection.flags, fewshot, self.setup.as_stock)

    @cached_property
    def _read_documents(self) -> list[Document]:
        """The documents for inferring the answer type: those evaluated, plus a sample in case --limit is small."""
        return list({document.number: document for document in (*self.selected, *self.documents.sample)}.values())

    @cached_property
    def _checked_numbers(self) -> set[int]:
        return self.check_sample.numbers(self.task.config.task, self.options.check_docs)

    def _checks(self, document: Document) -> list[str]:
        """Name a document's checks. The cheap one ("blind" or "forced") runs on every document, others on a sample."""
        checks = self.options.chosen_checks(self._has_options)
        cheap = "blind" if self._has_options else "forced"
        return [name for name in checks if name == cheap or document.number in self._checked_numbers]

    def _source(self, document: Document, lm: Any, prompts: PromptBuilder) -> Source:
        if self._has_options:
            return Source(self._harness_prompts, document, lm, self.documents.blinder)
        labels = self._labels(document)
        is_changed = labels and {"blind", "order"} & {*self._checks(document)} and not prompts.doc_to_text
        return Source(prompts, document, lm, self._label_blinder if is_changed else None, labels)

    def _labels(self, document: Document) -> list[str]:
        return list(self.forms[document.number].options) if self.forms else []

    @cached_property
    def _label_blinder(self) -> Blinder:
        """The `Blinder` that removes questions from a generative task's prompts, finding options by their labels."""
        sample = [item_of(self.task, one, self._labels(one)) for one in self.documents.sample if self._labels(one)]
        return Blinder(OptionFinder(sample), self.documents.roles)

    def _example(
        self, doc_id: int, source: Source, prompts: PromptBuilder, questions: Mapping[str, Question]
    ) -> Example:
        setup = self.setup
        document = self.selected[doc_id]
        doc = document.doc
        name = self.documents.ids[document.number]
        question = questions[document.question_id]  # the same object as in the pools, so that it is tokenised once
        if self.documents.first_of_question[document.question_id] is not document:
            question = prompts.question(document)
        example = TaskExample(
            id=name, question=question, doc_id=self.selection.indices[doc_id], draw=name, source=source
        )
        if setup.references and self.has_references:
            example = replace(example, references=texts(doc[setup.references], f"document {name!r}"))
        example = replace(example, form=self.forms.get(document.number), checks=self._checks(document))
        if self._decodes_as_hf:
            example = replace(example, references=targets_of(self.task, doc))
        if setup.level:
            example = replace(example, level=self._levels[document.number])
        if setup.cluster and self._has_clusters and doc[setup.cluster] is not None:
            example = replace(example, cluster=fingerprint(doc[setup.cluster]))
        attribute = self.settings.attribute
        if attribute:
            sources = find_sources(question, attribute, name, document.passages(question.main_field))
            example = replace(example, sources=sources)
        if prompts.fewshot.own is not None and self.documents.pools.size > 1:
            members = [self.documents.first_of_question[one] for one in self.documents.pools.pool_of(question.id)]
            example = replace(example, pool=[prompts.question(member, in_pool_of=document) for member in members])
        return example

    @cached_property
    def _levels(self) -> list[int]:
        return self.column(self.setup.level)

    def _metrics(self, questions: Mapping[str, Question]) -> list[Metric]:
        metrics: list[Metric] = [*METRICS]
        if not self.setup.by_name:  # NAME_causal compares an answer with its references by NAME's own metrics
            metrics.append(OverlapMetric(chinese=True if self.setup.cmrc else None))
        if self.setup.cmrc:
            metrics.append(CmrcMetric())
        if self.options.coherence:
            sources = [context or question for question, context in map(Question.shown, questions.values())]
            metrics.append(CoherenceMetric(sources, self.options.embedding_model))
        return metrics

    def _variant_name(self, lm: Any) -> str:
        if self.selection.flags.get("apply_chat_template"):
            return "chat"
        return "seq2seq" if lm.is_encoder_decoder else "base"

    def _variant(self, lm: Any) -> Mapping[str, Any]:
        return self.setup.variants.get(self._variant_name(lm), {})

    def _decoding(self, lm: Any) -> Decoding:
        if self._has_options:
            return Decoding()
        decoding = Decoding.read(self.generation_kwargs(lm), _HF_MAX_GEN_TOKS, think_end=lm.think_end_token)
        return replace(decoding, seed=lm.seed) if decoding.samples else decoding

    def _with_model_defaults(self, lm: Any, own: Decoding) -> HFDecoding:
        """Merge in the model's generation_config as `hf` does. Warn if it overrides the length or cannot be applied."""
        decoding = lm.hf_decoding(own, self.generation_kwargs(lm))
        if "max_new_tokens" in decoding.from_model:
            warning_once(
                log,
                f"The model's generation_config sets max_new_tokens={decoding.from_model['max_new_tokens']}. As under "
                "`hf`, that replaces each task's own limit, and any in --gen_kwargs.",
            )
        if decoding.ignored:
            warning_once(
                log,
                f"The model's {', '.join(decoding.ignored)} cannot be read here or applied by the engine, so the "
                "answers may differ from those of `hf`, and are ranked apart from them. hf-causal applies it all.",
            )
        return decoding

    def _signature(self, decoding: Decoding, applied: Decoding) -> Signature:
        """Build the string of settings that comparable runs must share, omitting model-specific stop strings.

        From `applied`, which includes the model's generation defaults, it records only the rule used to apply them.
        """
        task = self.task
        if not self._has_options:
            decoding = replace(decoding, stop=Decoding.read({"until": task.config.generation_kwargs["until"]}).stop)
        data = (self.loaded or self.documents).fingerprint
        pools = self.documents.pools
        parts = dict(make_signature(data, self._wording(), pools, self.settings, decoding, given=False).parts)
        if self._has_options:
            parts["decoding"] = "target" if task.OUTPUT_TYPE == "loglikelihood" else f"choice by {choice_rule(task)}"
            parts["max_new_tokens"] = "chosen"
        elif self.setup.as_stock:
            parts["truncation"] = "start"
        if isinstance(applied, HFDecoding):
            parts["decoding_rule"] = applied.rule
            if overridden := turned_off(decoding, task.config.generation_kwargs):
                parts["turned_off"] = ",".join(overridden)
        if self._task_prompt_limit:
            parts["max_prompt_tokens"] = str(self._task_prompt_limit)
        return Signature.of(parts)

    def _wording(self) -> str:
        """Hash everything that turns a document into a prompt: templates, system prompt and few-shot settings."""
        config = self.task.config.to_dict()
        keys = (*_WORDING_KEYS, "doc_to_choice", "doc_to_target") if self._has_options else _WORDING_KEYS
        templates = [config.get(key) and _ADDRESS.sub("", str(config[key])) for key in keys]
        wording: list[Any] = [templates, self.setup.variants]
        if self.setup.context not in (None, self.setup.body):  # it changes the field order, and so the question pools
            wording.append(self.setup.context)
        fewshot = self._harness_prompts.fewshot
        examples: list[Any] = [fewshot.count, self.fewshot_seed if fewshot.count else None]
        if fewshot.own:
            examples.append("own")
        return fingerprint(wording, self.selection.flags.get("system_instruction"), *examples, digits=12)

    def _data_description(self) -> DataDescription:
        if self.loaded:
            data = self.loaded.describe()
        else:
            data = DataDescription(
                self.task.config.dataset_path or self.task.config.task, len(self.documents.as_listed)
            )
        return replace(data, num_docs=self.options.num_docs, limit=self.selection.limit)
