"""Verifying a modified prompt at the token level, as the model will receive it."""

import re
from collections.abc import Callable, Sequence

from lm_eval_causal.core.errors import InputError, LeftOut
from lm_eval_causal.core.examples import TextQuery
from lm_eval_causal.core.questions import Ids
from lm_eval_causal.items import reasons
from lm_eval_causal.items.texts import common_prefix

Encode = Callable[
    [TextQuery], tuple[Ids, Ids, Ids]
]  # gives the ids of the prompt, the continuation and a decoder's start

_REACH = 24  # characters: no token is assumed to cover more than this much of a prompt's end


def check_tokens(prompt: str, real: Sequence[TextQuery], encode: Encode) -> None:
    """Raise `LeftOut` if an edited prompt's last token would merge with an option, or truncation cuts off the edit.

    Args:
        prompt: The changed prompt.
        real: The request for each option under the real prompt.
        encode: The harness's way to tokenise and cut a request.
    """
    first = real[0]
    reversed_end = common_prefix(prompt[::-1], first.prompt[::-1])
    shared_end = len(reversed_end)
    has_same_last_word = re.search(r"\S\s", reversed_end)  # then the options meet the same token as in the real prompt
    if not has_same_last_word and shared_end < _REACH:
        for query in real:
            changed = TextQuery(prompt[-2 * _REACH :], query.continuation)
            own = TextQuery(query.prompt[-2 * _REACH :], query.continuation)
            if _merges(changed, encode) and not (_has_tokens(changed, encode) and _merges(own, encode)):
                raise LeftOut(reasons.OPTION_MERGES)

    def is_same_from(start: int) -> bool:
        return encode(TextQuery(prompt[start:], first.continuation)) == encode(
            first._replace(prompt=first.prompt[start:])
        )

    if shared_end >= _REACH and is_same_from(-shared_end - _REACH) and is_same_from(0):  # the short test saves time
        raise LeftOut(reasons.QUESTION_TRUNCATED)


def check_requests(changed: Sequence[TextQuery], real: Sequence[TextQuery], encode: Encode) -> None:
    """Raise `LeftOut` if a format change merges the prompt's end and an option into one token, or changes no token."""
    for query, own in zip(changed, real, strict=True):
        end, own_end = (one._replace(prompt=one.prompt[-2 * _REACH :]) for one in (query, own))
        if _merges(end, encode) and not (_has_tokens(end, encode) and _merges(own_end, encode)):
            raise LeftOut(reasons.OPTION_MERGES)
    if encode(changed[0]) == encode(real[0]):
        raise LeftOut(reasons.NO_EFFECT)


def _has_tokens(query: TextQuery, encode: Encode) -> bool:
    try:
        encode(query)
    except InputError:
        return False
    return True


def _merges(query: TextQuery, encode: Encode) -> bool:
    """Whether one token spans the prompt's end and the option's start, so that part of the option would go unscored."""
    try:
        prompt, answer, _ = encode(query)
    except InputError:
        return True
    if not query.prompt.strip() or not query.continuation.strip():
        return False
    whole, _, _ = encode(TextQuery(query.prompt + query.continuation.rstrip(), " x"))
    ending = (prompt[-1], *answer)
    return query.continuation == query.continuation.rstrip() and whole[-len(ending) :] != ending
