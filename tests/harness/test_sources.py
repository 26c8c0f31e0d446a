"""Attribution in tasks of every shape."""

import pytest
from fake import FakeBackend
from harness.tasks import ROWS, task
from harness_results import samples
from tiny import tiny_tokenizer

from lm_eval_causal import CausalTask, Record

TITLED = [{"ask": "Why?", "gold": "a", "found": [{"title": "A", "text": "One."}, {"title": "B", "text": "Two."}]}]
STORY = [row | {"story": f"Cats {n}. Dogs."} for n, row in enumerate(ROWS[:3])]
CASES = {
    "no context": ({"rows": STORY}, "sentences", ["Cats 0.", "Dogs."], "WHY 0? Dogs.:"),
    "nothing but a context": (
        {"rows": STORY, "doc_to_text": "<{{story}}>", "causal": {"context": "story"}},
        *("sentences", ["Cats 0.", "Dogs."], "<>"),
    ),
    "passages with titles": (
        {
            "rows": TITLED,
            "doc_to_text": "{% for one in found %}[{{one.title}}] {{one.text}} {% endfor %}{{ask}}",
            "causal": {"context": "found"},
        },
        *("passages", ["One.\n\nA", "Two.\n\nB"], "[B] Two. Why?"),
    ),
    "an example": (
        {
            "rows": STORY,
            "num_fewshot": 1,
            "fewshot_config": {"samples": [{"story": "Mice.", "ask": "How?", "gold": "b"}]},
            "causal": {"context": "story"},
        },
        *("sentences", ["Cats 0.", "Dogs."], "HOW? Mice.: b\n\nWHY 0? Cats 0.:"),
    ),
}


@pytest.mark.parametrize(("config", "kind", "sources", "variant"), CASES.values(), ids=CASES)
def test_a_tasks_sources_and_one_of_their_prompts(evaluate, config, kind, sources, variant):
    backend = FakeBackend(answers=["ok"])
    results = evaluate(CausalTask(config=task(**config, metadata={"attribute": kind})), backend=backend)
    found = [Record.from_dict(row) for row in samples(results, "mine").values()]
    split = [[sorted(one.source_text[start:end].split("\n\n")) for start, end in one.source_spans] for one in found]
    assert [sorted(text.split("\n\n")) for text in sources] in split
    assert variant in {tiny_tokenizer().decode(request.prompt) for request in backend.scored}
