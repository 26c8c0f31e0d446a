"""Groups runs that share a task and its settings into leaderboard rows, and gives each row a label."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from lm_eval_causal.analysis.entries import Entry
from lm_eval_causal.analysis.identity.items import Items, item_keys
from lm_eval_causal.analysis.identity.models import by_model, compared_arguments, model_facts
from lm_eval_causal.core.description import TrainingPoint
from lm_eval_causal.store.probe_results import DEFAULT_RANK
from lm_eval_causal.store.runs import Run
from lm_eval_causal.text.phrases import count, shortened, spans

T = TypeVar("T")


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Group the items by `key`, in the order in which each key first occurs."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def entries_of(runs: Sequence[Run]) -> tuple[list[Entry], list[Run]]:
    """Group runs into leaderboard rows. Returns the rows, and the older runs that reruns supersede."""
    rows = []
    replaced: list[Run] = []
    for of_one_model in by_model(runs):
        for alike in grouped(of_one_model, lambda run: (run.system, run.metrics.get("documents"))):
            for same_content in _by_content(alike):
                kept = [max(reruns, key=_preference) for reruns in grouped(same_content, lambda run: run.pool_seed)]
                kept = [run for run in kept if run.kind != "plain"] or kept
                replaced += [run for run in same_content if not any(run is one for one in kept)]
                rows.append(Entry("", sorted(kept, key=lambda run: run.pool_seed)))
    label_rows(rows)
    return rows, replaced


def _by_content(runs: list[Run]) -> list[list[Run]]:
    """Split runs with equal seeds but different documents or answers, so each input file gets a leaderboard row."""
    same_seed = grouped(runs, lambda run: run.pool_seed)
    if len(same_seed) == len(runs):
        return [runs]
    logged = [run for run in runs if run.records]
    contents = {}
    for run, keys in zip(logged, item_keys([Items([run]) for run in logged]), strict=True):
        answers = [tuple(one.answer for one in repeats) if run.answers == "given" else () for repeats in run.documents]
        contents[id(run)] = frozenset(zip((key.item for key in keys), answers, strict=True))
    if any(len({contents[id(run)] for run in reruns if run.records}) > 1 for reruns in same_seed):
        return grouped(runs, lambda run: contents.get(id(run)))
    return [runs]


def _preference(run: Run) -> tuple[bool, bool, bool, float]:
    """Return a sort key for choosing among reruns: prefer a hidden-state probe run with more experiments,
    then a run of this package's task over one of the unmodified harness task, then the newest run.
    """
    return bool(run.probe and run.probe.ladder), bool(run.probe and run.probe.layers), run.kind != "plain", run.date


def short_name(name: object) -> str:
    """Return the last component of a path, or of a Hugging Face Hub name."""
    return str(name).replace("\\", "/").rstrip("/").rpartition("/")[2] or str(name)


def checkpoint_name(point: TrainingPoint) -> str:
    """Return a checkpoint's label: "epoch 2", or "step 500" if the epoch is unknown."""
    return f"step {point.step}" if point.epoch is None else f"epoch {point.epoch:.3g}"


def model_label(run: Run) -> str:
    """Return a short label for the run's model or checkpoint."""
    if run.training:
        return f"{short_name(run.training.run)} {checkpoint_name(run.training)}"
    return short_name(run.model.name)


def row_label(run: Run, is_one_model: bool) -> str:
    """Return a leaderboard row's label: its model, or the system or file whose answers the model scored."""
    model = model_label(run)
    if run.answers == "given" and not run.training:
        return (run.system or short_name(run.data.source)) + ("" if is_one_model else f", scored by {model}")
    if run.system is None:
        return model
    return run.system if is_one_model else f"{run.system} by {model}"


def label_rows(rows: Sequence[Entry]) -> None:
    """Give the leaderboard rows the shortest labels that tell them apart."""
    one_model = len({model_label(row.run) for row in rows}) == 1
    for row in rows:
        row.label = row_label(row.run, one_model)
    namesakes = {rows[0].label: [row.run for row in rows] for rows in grouped(rows, lambda row: row.label)}
    details = [_details(row, namesakes[row.label]) for row in rows]
    for row, label in zip(rows, told_apart([row.label for row in rows], details), strict=True):
        row.label = label


def _details(row: Entry, namesakes: Sequence[Run]) -> list[str | None]:
    """List details, such as dtype, that may distinguish leaderboard rows with equal labels, most useful first.
    None stands for an unknown detail.
    """
    run = row.run
    facts = model_facts(run)

    def worded(wording: str, name: str) -> str | None:
        return None if facts.get(name) is None else wording.format(facts[name])

    everyones = [compared_arguments(other, namesakes) for other in namesakes]
    own = compared_arguments(run, namesakes).items()
    arguments = [f"{name}={text}" for name, text in sorted(own) if any(one.get(name) != text for one in everyones)]
    layers = run.probe.lesion["layers"] if run.probe and facts["layers"] else None
    return [
        f"step {run.training.step}" if run.training else "",
        facts["name"],
        (run.model.engine or "").partition(" ")[0].lower(),
        facts["dtype"],
        facts["prompt_variant"],
        "chat" if run.model.prompt_variant == "chat" else "base",
        None if facts["chat_template"] is None else "chat template" if facts["chat_template"] else "no chat template",
        f"revision {(run.model.revision or 'main')[:12]}",
        worded("revision {}", "revision"),
        ", ".join(shortened(argument, 60) for argument in arguments),
        facts["base_model"] and f"on {facts['base_model']}",
        worded("template {}", "template"),
        worded("template {}", "chat_template"),
        worded("context {}", "context_length"),
        worded("context {}", "max_length"),
        worded("tokenizer {}", "tokenizer"),
        worded("think end {}", "think_end_token"),
        worded("generation_config {}", "generation_defaults"),
        worded("{} parameters", "parameters"),
        f"layer {spans(set(layers))}" if layers else "",
        f"rank {facts['rank']}" if facts["rank"] != str(DEFAULT_RANK) else "",
        run.model.commit and f"commit {run.model.commit[:8]}",
        count(row.size, "document"),
        run.path.parent.name if run.path else "",
        run.path.parent.parent.name if run.path else "",
        str(run.path or ""),
    ]


def told_apart(names: Sequence[str], details: Sequence[Sequence[str | None]]) -> list[str]:
    """Make equal names distinct by appending the first details in which they differ. None is an unknown detail."""
    added: list[list[str]] = [[] for _ in names]
    for detail_by_name in zip(*details, strict=True):
        for alike in grouped(range(len(names)), lambda index: (names[index], *added[index])):
            if len({detail_by_name[index] for index in alike} - {None}) > 1:
                for index in alike:
                    added[index].append(detail_by_name[index] or "")
    texts = [", ".join(filter(None, own)) for own in added]
    return [f"{name} ({text})" if text else name for name, text in zip(names, texts, strict=True)]
