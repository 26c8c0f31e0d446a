"""The `order` check: measures accuracy with the multiple-choice options rotated under fixed labels."""

from contextlib import suppress
from functools import partial
from statistics import fmean

from lm_eval_causal.core.errors import LeftOut
from lm_eval_causal.core.examples import Example
from lm_eval_causal.core.keys import GAIN, share_key
from lm_eval_causal.metrics.base import Case, Queries, Replies, Values, chosen_option, variant_of

CHECK = "order"
_CHECKED = partial(share_key, is_sampled=True)
REORDERED = _CHECKED(
    "{metric}_reordered", "Reordered", "Accuracy with the options in other orders.", higher_is_better=True
)
ORDER_DROP = _CHECKED(
    "{metric}_order_drop", "Order drop", "The accuracy that is lost when the options are reordered.", bounds=GAIN
)
EVERY_ORDER = _CHECKED(
    "{metric}_every_order", "Every order", "How often an item is right in every order.", higher_is_better=True
)
CONSISTENCY = _CHECKED(
    "order_consistency",
    "Same in every order",
    "How often the same text is chosen in every order.",
    higher_is_better=True,
)
KEYS = (REORDERED, ORDER_DROP, EVERY_ORDER, CONSISTENCY)
_MOST_ORDERS = 4  # including the original order


def other_orders(count: int, is_generated: bool) -> list[list[int]]:
    """List evenly spaced rotations of `count` options to test. Generative tasks get only one rotation."""
    orders = min(count, 2 if is_generated else _MOST_ORDERS)
    shifts = [number * count // orders for number in range(1, orders)]
    return [[(place - shift) % count for place in range(count)] for shift in shifts]


def _orders(example: Example) -> list[list[int]]:
    return other_orders(len(example.labels), example.is_generated) if CHECK in example.checks else []


def sharing_examples(example: Example) -> list[Example]:
    """Return the reordered items. The pipeline scores them with the real one, so that the question is computed once."""
    with suppress(LeftOut):  # `queries` records the reason
        return [example.reordered(order) for order in _orders(example)]
    return []


def queries(case: Case) -> Queries:
    orders = _orders(case.example)
    changed = [one for order in orders for one in case.changed(CHECK, case.example.reordered, order)]
    return {CHECK: changed if len(changed) == len(orders) else []} if orders else {}


def compute(case: Case, replies: Replies) -> Values:
    if not replies:
        return {}
    real, others = case.reply, replies[CHECK]
    if not others:
        return {key.of(name): None for name in real.grades for key in KEYS[:-1]} | {CONSISTENCY.name: None}
    values: Values = {}
    for name, own in real.grades.items():
        grades = [reply.grades[name] for reply in others]
        values[REORDERED.of(name)] = fmean(grades)
        values[ORDER_DROP.of(name)] = own - fmean(grades)
        values[EVERY_ORDER.of(name)] = min(own, *grades)
    texts = case.example.option_texts
    chosen = {None if (option := chosen_option(reply)) is None else texts[option] for reply in (real, *others)}
    values[CONSISTENCY.name] = float(len(chosen) == 1 and None not in chosen)
    variants = {f"{CHECK} {number}": variant_of(reply) for number, reply in enumerate(others, 1)}
    return values | {"variants": case.record.variants | variants}
