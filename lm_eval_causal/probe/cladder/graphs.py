"""Parses the causal graph in a CLadder prompt, and matches an anti-commonsense graph to its commonsense original."""

import re
from dataclasses import dataclass

Edge = tuple[str, str]  # cause, effect

_LINK = " has a direct effect on "
_HIDDEN = " is unobserved"


@dataclass(frozen=True)
class Graph:
    """A causal graph, with the sentences that state it in `text`. Variable names are cased as in mid-sentence."""

    text: str
    edges: tuple[Edge, ...]

    @property
    def variables(self) -> set[str]:
        return {name for edge in self.edges for name in edge}


def parse(prompt: str) -> Graph | None:
    """Parse a prompt's causal graph. Returns None if no sentence is like "X has a direct effect on Y and Z"."""
    sentences = [" ".join(sentence.split()) for sentence in re.split(r"[.:](?:\s+|$)|\n", prompt)]
    stated = [sentence for sentence in sentences if _LINK in sentence or sentence.endswith(_HIDDEN)]
    links = [sentence.partition(_LINK)[::2] for sentence in stated if _LINK in sentence]
    edges = [(cause, effect) for cause, effects in links for effect in re.split(r",? and |, ", effects)]
    spelling = {cause.casefold(): _inside_sentence(cause, prompt) for cause, _ in edges}
    spelling |= {effect.casefold(): effect for _, effect in edges}
    named = dict.fromkeys((spelling[cause.casefold()], spelling[effect.casefold()]) for cause, effect in edges)
    # Drop self-loops and two-way edges, since an edge's reverse is used as a question whose answer must be No.
    one_way = tuple(edge for edge in named if edge[::-1] not in named)
    return Graph(" ".join(f"{sentence}." for sentence in stated), one_way) if one_way else None


def _inside_sentence(name: str, prompt: str) -> str:
    """Lowercase a variable's first letter, unless it is a proper noun: a capital would reveal that it is the cause."""
    first = name.partition(" ")[0]
    if first[1:2].isupper() or re.search(rf"[a-z,] {re.escape(first)}\b", prompt):
        return name
    return name[:1].lower() + name[1:]


def replaced_edges(graph: Graph, twin: Graph) -> dict[Edge, Edge]:
    """If `graph` is `twin` with one variable replaced, map that variable's edges to those in `twin`. Else return {}."""
    own, others = ({name.casefold() for name in one.variables} for one in (graph, twin))
    if len(own - others) != 1 or len(others - own) != 1:
        return {}
    (new,) = own - others
    (old,) = others - own
    originals = {tuple(new if name.casefold() == old else name.casefold() for name in e): e for e in twin.edges}
    folded = {edge: tuple(name.casefold() for name in edge) for edge in graph.edges}
    if set(folded.values()) != set(originals):
        return {}
    return {edge: originals[names] for edge, names in folded.items() if new in names}
