"""Builds the probe's yes/no items: from CLadder's causal graphs, from its own questions, or from a user's file."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.data.formats.data_file import quoted
from lm_eval_causal.data.item_files import TEST, TRAIN, ItemRow, yes_or_no
from lm_eval_causal.probe.cladder import wording
from lm_eval_causal.probe.cladder.graphs import Edge, Graph, parse, replaced_edges

log = logging.getLogger(__name__)

NONSENSE = "nonsense"
STATED, REVERSED, REWORDED = "stated", "reversed", "reworded"  # control subsets, whose stories state only one edge
NONSENSE_GRAPHS = 4  # the most nonsense graphs per story: CLadder reuses the same few words in ten graphs
ANSWER_ROWS = 8  # the most rows per story and subset, when CLadder's own answer is the label
LEAST_GROUPS = 3  # one group to test, one to choose the layer, one to fit

_ARMS = {"easy": TRAIN, "hard": TRAIN, "commonsense": TRAIN, "anticommonsense": TEST, "nonsense": NONSENSE}

CladderRow = Mapping[str, Any]


@dataclass(frozen=True)
class ProbeItem:
    """One yes-or-no prompt. The two prompts that ask about a causal edge, in either direction, share a `pair`."""

    id: str
    arm: str
    group: str
    text: str
    label: bool
    pair: str | None = None
    claim: wording.Claim | None = None
    twin: str | None = None  # the id of the commonsense item that a test item was made from


@dataclass(frozen=True)
class Study:
    """The probe's data set. `label` names the target: a causal edge's "direction", CLadder's "answer", or a user's
    "own" labels. Questions about an edge come in pairs: true direction (Yes), then reversed (No).
    """

    label: str
    items: tuple[ProbeItem, ...]

    def __post_init__(self) -> None:
        for arm in (TRAIN, TEST):
            labels = {item.label for item in self.items if item.arm == arm}
            kind = arm if self.label == "own" else {TRAIN: "commonsense", TEST: "anti-commonsense"}[arm]
            if not labels:
                raise InputError(f"There are no {kind} items, and a probe needs them. Add some.")
            if len(labels) == 1:
                only = "Yes" if labels.pop() else "No"
                raise InputError(f"Every {kind} item has the label {only}. A probe needs both Yes and No: add some.")
        if (groups := len({item.group for item in self.items if item.arm == TRAIN})) < LEAST_GROUPS:
            raise InputError(
                f"The training items come from {groups} group(s) or story(ies). Choosing a layer on held-out groups "
                f"needs at least {LEAST_GROUPS}: add more."
            )

    @property
    def paired(self) -> bool:
        return self.label == "direction"

    @property
    def fingerprint(self) -> str:
        return fingerprint(sorted((item.arm, item.group, item.text, item.label) for item in self.items), digits=12)

    def arm(self, name: str) -> list[ProbeItem]:
        return [item for item in self.items if item.arm == name]


def directions(rows: Sequence[CladderRow]) -> Study:
    """Build probe items that ask about each causal graph's edges, in their true direction (Yes) and reversed (No)."""
    graphs = _distinct_graphs(rows)
    items: list[ProbeItem] = []
    for arm, most in ((TRAIN, None), (NONSENSE, NONSENSE_GRAPHS)):
        for story, own in graphs[arm].items():
            items += [item for graph in own[:most] for edge in graph.edges for item in _pair(arm, story, graph, edge)]
    orphans = 0
    for story, own in graphs[TEST].items():
        for graph in own:
            twins = ((twin, replaced_edges(graph, twin)) for twin in graphs[TRAIN].get(story, ()))
            twin, edges = next((found for found in twins if found[1]), (graph, {}))
            orphans += not edges
            for edge, original in edges.items():
                items += _pair(TEST, story, graph, edge, _pair_id(twin, original))
    if orphans:
        log.warning(
            "%d anti-commonsense graph(s) are left out: no commonsense graph with their story_id differs from them "
            "in exactly one variable.",
            orphans,
        )
    return Study("direction", tuple(items))


def _pair_id(graph: Graph, edge: Edge) -> str:
    return fingerprint(graph.text, [name.casefold() for name in edge], digits=12)


def _pair(arm: str, story: str, graph: Graph, edge: Edge, twin: str | None = None) -> Iterator[ProbeItem]:
    pair = _pair_id(graph, edge)
    tellings = [(arm, graph.text, edge)]
    if arm == TEST:
        tellings += [
            (STATED, wording.sentence(wording.ACTIVE, *edge), edge),
            (REVERSED, wording.sentence(wording.ACTIVE, *edge[::-1]), edge[::-1]),
            (REWORDED, wording.sentence(wording.PASSIVE, *edge), edge),
        ]
    for name, told, (cause, effect) in tellings:
        for claim in (wording.Claim(told, cause, effect, True), wording.Claim(told, effect, cause, False)):
            answer = "yes" if claim.true else "no"
            donor = f"{TRAIN}-{twin}-{answer}" if name == TEST else None
            yield ProbeItem(
                f"{name}-{pair}-{answer}", name, story, wording.yes_no(claim).text, claim.true, pair, claim, donor
            )


def _by_arm_and_story(rows: Iterable[CladderRow]) -> dict[str, dict[str, list[CladderRow]]]:
    """Group CLadder's rows by subset (train, test or nonsense) and story, in an order independent of the file's."""
    found: dict[str, dict[str, list[CladderRow]]] = {arm: defaultdict(list) for arm in (TRAIN, TEST, NONSENSE)}
    for row in sorted(rows, key=lambda row: (row["story_id"] or "", fingerprint(row["prompt"], row["label"]))):
        arm = _ARMS.get((row["question_property"] or "").casefold().replace("-", ""))
        if arm is None or row["story_id"] is None:
            raise InputError(
                f"The row with id {quoted([row['id']])} needs a story_id, and a question_property among "
                f"{quoted(_ARMS)}. For items of another kind, use `lm-eval-causal probe --items`."
            )
        found[arm][row["story_id"]].append(row)
    return found


def _distinct_graphs(rows: Sequence[CladderRow]) -> dict[str, dict[str, list[Graph]]]:
    graphs: dict[str, dict[str, list[Graph]]] = {}
    seen: set[frozenset[Edge]] = set()
    unread = 0
    for arm, stories in _by_arm_and_story(rows).items():
        graphs[arm] = {}
        for story, own in stories.items():
            parsed = [graph for row in own if (graph := parse(row["prompt"]))]
            unread += len(own) - len(parsed)
            for graph in sorted(parsed, key=lambda graph: (fingerprint(graph.text), graph.edges)):
                edges = frozenset((cause.casefold(), effect.casefold()) for cause, effect in graph.edges)
                if edges not in seen:
                    seen.add(edges)
                    graphs[arm].setdefault(story, []).append(graph)
    if unread == len(rows):
        raise InputError(
            "No prompt states a graph in sentences of the form 'X has a direct effect on Y'. "
            "For items of another kind, use `lm-eval-causal probe --items`."
        )
    if unread:
        log.warning("%d row(s) are left out: they have no sentence like 'X has a direct effect on Y'.", unread)
    return graphs


def answers(rows: Sequence[CladderRow]) -> Study:
    """Build probe items from CLadder's unchanged prompts, with its own answers as the labels."""
    items = []
    for arm, stories in _by_arm_and_story(rows).items():
        for story, own in stories.items():
            for row in list({row["prompt"]: row for row in own}.values())[:ANSWER_ROWS]:
                label = yes_or_no(row["label"], f"The row with id {quoted([row['id']])}")
                items.append(ProbeItem(row["id"], arm, story, row["prompt"] + wording.SAY_YES_OR_NO, label))
    return Study("answer", _independent(items, is_split=False))  # the folds hold out a story's training items too


def own_study(rows: Sequence[ItemRow]) -> Study:
    """Build probe items from a user's yes-or-no rows, which have a train/test split. The prompts are not changed."""
    items = [ProbeItem(str(n), str(row.split), row.group, row.prompt, bool(row.right)) for n, row in enumerate(rows, 1)]
    items.sort(key=lambda item: (item.arm, item.group, item.text, item.label))
    return Study("own", _independent(items, is_split=True))


def _independent(items: Sequence[ProbeItem], is_split: bool) -> tuple[ProbeItem, ...]:
    """Merge cross-validation groups that share near-duplicates. If `is_split`, drop training copies of test items."""
    from lm_eval_causal.text.duplicates import ItemText, independent_groups  # slow to import

    texts = [ItemText(item.text) for item in items]
    groups = independent_groups(
        texts, [item.group for item in items], [item.arm for item in items] if is_split else None
    )
    return tuple(replace(item, group=group) for item, group in zip(items, groups, strict=True) if group is not None)
