import pytest
from hypothesis import given
from hypothesis import strategies as st
from lm_eval.tasks import TaskManager

from lm_eval_causal import CausalError
from lm_eval_causal.core.settings import Settings
from lm_eval_causal.harness.documents import Document, Documents
from lm_eval_causal.items.roles import Roles

DOCS = [{"q": f"question {n % 30}"} for n in range(40)]
DOCUMENTS = Documents(
    [Document(doc, doc, {"q": ("q",)}, number) for number, doc in enumerate(DOCS)],
    Roles("q", None, None, frozenset()),
    Settings(pool_size=4),
)


@given(st.lists(st.integers(0, 39), min_size=4, unique=True), st.integers(1, 4))
def test_every_rank_gets_work_and_a_block_stays_on_one_where_there_are_enough(indices, world_size):
    shares = [DOCUMENTS.shard([DOCUMENTS.hashed[n] for n in indices], rank, world_size) for rank in range(world_size)]
    assert all(shares)
    assert sorted(place for share in shares for place in share) == list(range(len(indices)))
    blocks = [
        {DOCUMENTS.pools.block_of(DOCUMENTS.hashed[indices[place]].question_id) for place in share} for share in shares
    ]
    distinct = len(set().union(*blocks))
    assert distinct < world_size or sum(map(len, blocks)) == distinct


def test_one_document_on_two_processes_is_refused_on_both():
    task = TaskManager(include_defaults=False).load(["openended_length"])["tasks"]["openended_length"]
    for rank in (0, 1):
        with pytest.raises(CausalError, match="Use fewer"):
            task.build_all_requests(limit=1, rank=rank, world_size=2)


def test_copies_of_a_document_have_ids_of_their_own():
    assert len(set(DOCUMENTS.ids)) == 40
