"""Prompt format variants (BOS, chat template, delimiter...). Each rebuilds a document's requests with one change.

The harness's own code builds them, from a copy of the task or from other flags, so the few-shot examples change too.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from string import ascii_uppercase
from typing import Any

from lm_eval_causal.core.errors import InputError, LeftOut
from lm_eval_causal.core.examples import Choices, TextQuery
from lm_eval_causal.grading.pointing import options_point_at_each_other
from lm_eval_causal.harness.prompting import PromptBuilder
from lm_eval_causal.harness.source import Source
from lm_eval_causal.items import reasons
from lm_eval_causal.items.fields import Doc
from lm_eval_causal.items.interventions import Interventions
from lm_eval_causal.items.item import Item
from lm_eval_causal.items.labels import CUE
from lm_eval_causal.items.options import option_texts
from lm_eval_causal.items.tokens import check_requests

Changed = tuple[Choices, str]  # the new requests, and `Example.change`
Rewrite = Callable[[Doc, str, Sequence[str]], tuple[str, Sequence[str]]]  # reformats a question's text and its options


def _bos(source: Source, choices: Choices) -> Changed:
    lm, first = source.lm, choices.queries[0]
    tokenizer = lm.causal_tokenizer
    bos = tokenizer.bos_token_id
    if bos is None or lm.is_encoder_decoder:
        raise LeftOut(reasons.NO_BOS)
    if first.prompt.startswith(tokenizer.bos_token):
        raise LeftOut(reasons.BOS_IN_TEXT)
    requests = [source.encode(query) for query in choices.queries[: len(choices.labels)]]
    if any(not query.prompt.strip() for query in choices.queries[: len(requests)]) or any(
        len(prompt) + len(continuation) >= lm.max_request_tokens for prompt, continuation, _ in requests
    ):
        raise LeftOut(reasons.NO_EFFECT)  # the harness adds BOS to an empty prompt, and left-truncates a long one
    if requests[0][0][0] == bos:
        return replace(choices, edit_prompt=lambda _, ids: ids[1:]), "removed"
    return replace(choices, edit_prompt=lambda _, ids: (bos, *ids)), "added"


def _chat(source: Source, choices: Choices) -> Changed:
    flags = source.prompts.flags
    is_added = not flags.get("apply_chat_template")
    if is_added and not source.lm.causal_tokenizer.chat_template:
        raise LeftOut(reasons.NO_CHAT_TEMPLATE)
    template = source.lm.apply_chat_template if is_added else None
    flags = {**flags, "apply_chat_template": is_added, "fewshot_as_multiturn": is_added, "chat_template": template}
    queries = _queries(replace(source.prompts, flags=flags), source)
    return _checked(source, choices, replace(choices, queries=queries)), "added" if is_added else "removed"


def _delimiter(source: Source, choices: Choices) -> Changed:
    _require_options(choices)
    task = source.prompts.task
    prompt, continuation = choices.queries[0]
    is_added = not (prompt.endswith(" ") or continuation.startswith(" "))

    def build_qa_turn(*, q: str, c: Any = None, a: Any = None, tgt_delim: str = " ", **more: Any) -> Any:
        if a is None or a == "":  # the evaluated document's turn, not a few-shot example
            return task.build_qa_turn(q=q, tgt_delim=tgt_delim, **more)
        answer = c[a] if c and isinstance(a, int) else a[0] if isinstance(a, list) else a
        if is_added:
            return task.build_qa_turn(q=q, a=" " + answer, tgt_delim=tgt_delim, **more)
        if prefix := more.pop("gen_prefix", None):
            return task.build_qa_turn(q=q, a=prefix.rstrip(" ") + answer.lstrip(" "), tgt_delim=tgt_delim, **more)
        return task.build_qa_turn(q=q.rstrip(" "), a=answer.lstrip(" "), tgt_delim=tgt_delim.rstrip(" "), **more)

    view = copy(task)
    view.build_qa_turn = build_qa_turn
    queries = [
        TextQuery(prompt, " " + continuation) if is_added else TextQuery(prompt.rstrip(" "), continuation.lstrip(" "))
        for prompt, continuation in _queries(replace(source.prompts, task=view), source)
    ]
    return _checked(source, choices, replace(choices, queries=queries)), "added" if is_added else "removed"


def _letters(source: Source, choices: Choices) -> Changed:
    interventions = _interventions(source, choices)
    if interventions.real.listing or interventions.blinder.finder.may_hide_options(interventions.real.item):
        raise LeftOut(reasons.ALREADY_LISTED)
    has_prefix = bool(source.prompts.task.config.gen_prefix)

    def rewrite(_: Doc, turn: str, options: Sequence[str]) -> tuple[str, Sequence[str]]:
        if len(options) > len(ascii_uppercase):
            raise LeftOut(reasons.TOO_MANY_OPTIONS)
        letters = ascii_uppercase[: len(options)]
        lines = turn.rstrip().split("\n")
        cue = [lines.pop()] if len(lines) > 1 and CUE.fullmatch(lines[-1]) else [] if has_prefix else ["Answer:"]
        listed = [f"{letter}. {option.strip()}" for letter, option in zip(letters, options, strict=True)]
        return "\n".join([*lines, *listed, *cue]), list(letters)

    return _rewritten(source, choices, rewrite)


def _texts(source: Source, choices: Choices) -> Changed:
    interventions = _interventions(source, choices)
    own = interventions.real.listing
    if own is None:
        raise LeftOut(reasons.NOT_LISTED)
    if options_point_at_each_other(own.options):
        raise LeftOut(reasons.OPTIONS_POINT)

    def rewrite(doc: Doc, turn: str, options: Sequence[str]) -> tuple[str, Sequence[str]]:
        item = Item(doc, {}, options, lambda _: turn)
        listing = own if own.whole in turn else interventions.blinder.finder.search(item, turn)
        if (
            listing is None
            or not listing.is_delimited
            or len(listing.spans) != len(options)
            or not all(listing.options)
        ):
            raise LeftOut(reasons.NOT_REWRITABLE)
        before, _, after = turn.rpartition(listing.whole)
        lines = before.rstrip().split("\n")
        if len(lines) > 1 and CUE.fullmatch(lines[-1]):  # such as "Options:"
            lines.pop()
        return ("\n".join(lines) + after).rstrip(" "), option_texts(item, listing)

    return _rewritten(source, choices, rewrite)


FORMATS: Mapping[str, Callable[[Source, Choices], Changed]] = {
    "bos": _bos,
    "chat": _chat,
    "delimiter": _delimiter,
    "letters": _letters,
    "texts": _texts,
}


def _rewritten(source: Source, choices: Choices, rewrite: Rewrite) -> Changed:
    """Rebuild a document's requests with `rewrite` applied to its question, options and few-shot examples."""
    task = source.prompts.task

    def rewritten(doc: Doc, text_template: Any = None, choice_template: Any = None) -> tuple[str, Sequence[str]]:
        return rewrite(doc, task.doc_to_text(doc, text_template), task.doc_to_choice(doc, choice_template))

    def doc_to_target(doc: Doc, template: Any = None) -> str:
        target = task.doc_to_target(doc, template)
        target = target[0] if isinstance(target, list) else target
        options = [option.strip() for option in task.doc_to_choice(doc)]
        return rewritten(doc)[1][target if isinstance(target, int) else options.index(target.strip())]

    view = copy(task)
    view.use_own_delimiter(task.config.target_delimiter or " ")
    view.doc_to_text = lambda doc, template=None: rewritten(doc, template)[0]
    view.doc_to_choice = lambda doc, template=None: rewritten(doc, None, template)[1]
    view.doc_to_target = doc_to_target
    queries = _queries(replace(source.prompts, task=view), source)
    labels = view.doc_to_choice(source.document.doc)
    return _checked(source, choices, replace(choices, labels=labels, queries=queries)), "rewritten"


def _queries(prompts: PromptBuilder, source: Source) -> list[TextQuery]:
    try:
        return [TextQuery(request.args[0], str(request.args[1])) for request in prompts.requests(source.document)]
    except InputError as error:
        raise LeftOut(reasons.NOT_REWRITABLE) from error


def _checked(source: Source, real: Choices, changed: Choices) -> Choices:
    count = len(real.labels)
    check_requests(changed.queries[:count], real.queries[:count], source.encode)
    return changed


def _require_options(choices: Choices) -> None:
    if len(choices.labels) < 2:
        raise LeftOut(reasons.NO_OPTIONS if choices.rule == "target" else reasons.ONE_OPTION)


def _interventions(source: Source, choices: Choices) -> Interventions:
    _require_options(choices)
    if source.interventions is None:
        raise LeftOut(reasons.QUESTION_IN_OPTIONS)
    return source.interventions
