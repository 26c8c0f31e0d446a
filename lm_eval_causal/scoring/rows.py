"""Converts rows of the user's data to a scoring `Job`. This needs no model, so bad rows fail before one is loaded."""

from collections import Counter
from collections.abc import Sequence

from lm_eval_causal.core.description import DataDescription
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.examples import Example, GivenText
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.pools import Pools
from lm_eval_causal.core.questions import Question
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.data.rows import Row
from lm_eval_causal.metrics.sources import find_sources
from lm_eval_causal.prompts.codec import TURN_MARKER
from lm_eval_causal.scoring.job import Job, make_signature
from lm_eval_causal.scoring.row_prompts import DEFAULT_TEMPLATE, logged_question, slots, templated_question


def job_from_rows(rows: Sequence[Row], source: str, settings: Settings, has_chat_template: bool) -> Job:
    """Build the job that scores each row.

    Args:
        rows: The user's questions, with answers or without.
        source: Where they came from, such as a file's name.
        settings: The user's choices.
        has_chat_template: Whether the model has a chat template.
    """
    template = settings.template
    chat = uses_chat(settings, rows, has_chat_template)
    _check_template(template, chat, rows)
    chat = chat or any(row.logged and row.turns is not None for row in rows)
    has_references = any(row.references for row in rows)

    examples = []
    questions: dict[str, Question] = {}
    logged_templates = set()
    times_asked: Counter[str] = Counter()
    for row in rows:
        given = None if row.answer is None else GivenText(row.answer, row.answer)
        if row.logged and row.turns is None and template is None and not chat:
            question = logged_question(row, row.logged)
            questions.setdefault(question.id, question)
            if given and row.logged.response:
                given = GivenText(given.shown, row.logged.response, "decoded")
                logged_templates.add(str(question.render(question.blanked().fields)))
        else:
            question = templated_question(row, template, chat)
            question = questions.setdefault(question.id, question)  # one object, so that it is tokenised once
        example = Example(
            id=row.id,
            question=question,
            given=given,
            references=row.references if has_references else None,
            # For standard errors, group by question if the context is a system prompt, which unrelated rows may share.
            cluster=fingerprint(row.question) if row.context_is_system else None,
            system=row.system,
            ratings=row.ratings,
            sources=find_sources(question, settings.attribute, row.id, row.passages) if settings.attribute else None,
            draw=0 if given else times_asked[question.id],
        )
        examples.append(example)
        times_asked[question.id] += 1

    pools = Pools(questions, settings.pool_size, settings.pool_seed)
    # Hash the questions and references but not the answers, so that two systems' answer files count as one data set.
    data = fingerprint(sorted({(one.question.id, tuple(one.references or ())) for one in examples}), digits=12)
    wording = template or (DEFAULT_TEMPLATE if any(row.context for row in rows) else "{question}")
    prompt = fingerprint(wording, *sorted(logged_templates - {""}), digits=12)
    all_given = all(example.given for example in examples)
    return Job(
        task="score",
        examples=examples,
        questions=questions,
        pools=pools,
        settings=settings,
        decoding=settings.decoding,
        signature=make_signature(data, prompt, pools, settings, settings.decoding, all_given),
        data=DataDescription(source, len(rows), num_docs="all"),
        prompt_variant="chat" if chat else "base",
        template=wording,
    )


def uses_chat(settings: Settings, rows: Sequence[Row], has_chat_template: bool) -> bool:
    """Decide whether to apply the chat template: by default yes, unless the user gave the prompts' wording."""
    if settings.chat is not None:
        return settings.chat
    return has_chat_template and settings.template is None and not any(row.logged for row in rows)


def _check_template(template: str | None, chat: bool, rows: Sequence[Row]) -> None:
    if (template or chat) and any(row.logged and row.logged.stock and TURN_MARKER.search(row.question) for row in rows):
        raise InputError("The logged prompts hold a chat template already. Leave out --template and --chat.")
    if template is None:
        return
    if "question" not in slots(template):
        raise InputError(f"The template {template!r} has no {{question}}. Write it where the question belongs.")
    if "context" not in slots(template) and any(row.context and not row.context_is_system for row in rows):
        raise InputError("The rows have a context, but the template has no {context}. Write it where it belongs.")
    if "context" in slots(template) and all(row.context is None for row in rows):
        raise InputError("The template has {context}, but no row has one. Give contexts, or take it out.")
