"""The prompts of a task's blind audit, built without a model pass, and a check of them that knows only the data.

Every word of a question's data starts with "zq", and every option has a word that starts with "zo".
"""

import re
from functools import cache
from typing import NamedTuple

from fake import FakeBackend
from tiny import tiny_model, tiny_tokenizer

from lm_eval_causal.core.examples import Example, Reply
from lm_eval_causal.core.records import Record
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.harness.model import CausalHFLM
from lm_eval_causal.metrics import blind_audit
from lm_eval_causal.metrics.base import Case

QUESTION_WORD = re.compile(r"zq[a-z]+", re.IGNORECASE)
OPTION_WORD = re.compile(r"zo[a-z]+", re.IGNORECASE)


def letters(number):
    return "".join("abcdefghij"[int(digit)] for digit in str(number))


def question(n, field="q"):
    """The first word is the same in all documents, as "Which" may be, and must go all the same."""
    return f"Zqwhich zq{re.sub('[^a-z]', '', field.lower())}x{letters(n)} zqis{' zqvery' * (n % 3)} zqodd?"


def options(n, count):
    return [f"zo{letters(n)}x{letters(place)}{' more' * ((n + place) % 3)}" for place in range(count)]


class Built(NamedTuple):
    doc: dict
    real: str
    choices: object
    prompts: dict
    left_out: dict
    shown: tuple  # the record's question and context
    example: Example

    @property
    def blind(self):
        return self.prompts.get("blind")


@cache
def _model():
    model = CausalHFLM(tiny_model(), tokenizer=tiny_tokenizer(), max_length=20_000)
    model.causal_backend = FakeBackend(context_length=20_000)
    return model


def build(task, shots=0, chat=False, system=None):
    """Each document's prompts, as the model would get them."""
    model = _model()
    task.set_config("num_fewshot", shots)
    task.set_fewshot_seed(7)
    flags = {"apply_chat_template": True, "fewshot_as_multiturn": True, "chat_template": model.apply_chat_template}
    task.build_all_requests(system_instruction=system, **flags if chat else {})
    examples = task._builder.job(model, task.instances).examples
    found = []
    for doc, example in zip(task.eval_docs, examples, strict=True):
        case = Case(Reply(example), Record(id="", question=""), Settings(), example.question)
        prompts = {
            name: one.choices.queries[0].prompt for name, own in blind_audit.queries(case).items() for one in own
        }
        real = example.choices.queries[0].prompt
        found.append(
            Built(doc, real, example.choices, prompts, case.record.left_out, example.question.shown(), example)
        )
    return found


def labelled_options(prompt):
    """Each option's word, with the three characters before it where those hold a label."""
    return re.findall(
        r"(?:\(?\w[.):] ?)?zo[a-z]+(?: more)*", re.sub(r"zq[a-z]+[?.]?", " ", prompt, flags=re.IGNORECASE)
    )


def assert_blind(built):
    """For a prompt without examples."""
    assert built.blind is not None, built.left_out
    assert QUESTION_WORD.search(built.real)
    assert not QUESTION_WORD.search(built.blind), built.blind
    assert labelled_options(built.blind) == labelled_options(built.real), built.blind
