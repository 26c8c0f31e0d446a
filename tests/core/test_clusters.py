"""A shared passage makes a cluster, and wording that many items share does not."""

import pytest

from lm_eval_causal.core.clusters import ClusterItem, Clusters
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.records import Record
from lm_eval_causal.store.legacy.records import split_wording_clusters


def count_clusters(items):
    return len(set(map(Clusters(items).of, items)))


@pytest.mark.parametrize(
    ("texts", "length", "total", "clusters"),
    [
        (1, 50, 200, 200),
        (2, 50, 200, 200),
        (2, 2000, 200, 200),
        (3, 50, 21, 3),
        (5, 50, 200, 200),
        (20, 50, 2000, 2000),
        (5, 2000, 200, 5),
        (10, 50, 200, 10),
        (50, 50, 200, 50),
        (20, 2000, 2000, 20),
    ],
)
def test_how_many_items_may_share_a_text(texts, length, total, clusters):
    items = [ClusterItem((str(n % texts).ljust(length, "x"), f"question {n}")) for n in range(total)]
    assert count_clusters(items) == clusters


def test_a_stem_is_wording_and_a_repeated_item_is_one_cluster():
    with_stem = [ClusterItem((None, "Which is true?"), (f"option {n}", "none")) for n in range(60)]
    repeated = [ClusterItem((None, "Is it?"), ("yes", "no"))] * 30
    others = [ClusterItem((None, f"question {n}")) for n in range(900)]
    assert count_clusters(with_stem + repeated + others) == 60 + 1 + 900


def test_a_passage_behind_an_instruction_is_a_cluster():
    assert (
        count_clusters([ClusterItem((f"wording {n % 2}", f"passage {n // 4}", f"question {n}")) for n in range(80)])
        == 20
    )


def test_a_stored_run_keeps_the_clusters_that_its_task_named():
    named, guessed = (
        [Record(id=str(n), question=f"q{n}", context="Answer.", cluster=cluster(n)) for n in range(40)]
        for cluster in (lambda n: fingerprint(f"topic {n % 2}"), lambda n: fingerprint("Answer."))
    )
    split_wording_clusters(named)
    split_wording_clusters(guessed)
    assert [len({record.cluster for record in run}) for run in (named, guessed)] == [2, 40]
