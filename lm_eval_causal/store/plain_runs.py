"""Reading a run of the unmodified harness, from any model type, for the task's own metrics."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from lm_eval_causal.core.description import DataDescription, ModelDescription, RunDescription, Signature
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.records import Record
from lm_eval_causal.store.sample_metrics import add_sample_metrics

Json = Mapping[str, Any]

PLAIN = "harness"  # the part of a signature that marks such a run. Its value is the task's version

_ADDRESS = re.compile(r" at 0x[0-9a-f]+(?=>)")  # with which a function is written
_DATA_KEYS = ("dataset_path", "dataset_name", "test_split", "validation_split", "process_docs")
_PROMPT_KEYS = (
    *("doc_to_text", "doc_to_target", "doc_to_choice", "description", "gen_prefix"),
    *("target_delimiter", "fewshot_delimiter", "generation_kwargs", "filter_list"),
)


def describe(results: Json, task: str) -> RunDescription:
    """The description of one task in a results file of the harness."""
    config = results["configs"][task]
    flags = results.get("config", {})
    shots = results.get("n-shot", {}).get(task) or 0

    def digest(keys: Sequence[str], *more: Any) -> str:
        return fingerprint([_ADDRESS.sub("", str(config.get(key))) for key in keys], *more, digits=12)

    has_options = config.get("output_type") in ("multiple_choice", "loglikelihood")
    parts = {
        PLAIN: results.get("versions", {}).get(task),
        "data": digest(_DATA_KEYS),
        "prompt": digest(_PROMPT_KEYS, results.get("system_instruction"), flags.get("fewshot_seed") if shots else None),
        "shots": shots,
        "max_new_tokens": "chosen" if has_options else "the task's",
    }
    source = str(results.get("model_source") or flags.get("model") or "")
    template = results.get("chat_template_sha")
    model = ModelDescription(
        name=results.get("model_name") or source or "unnamed",
        kind="unknown",
        revision=None if flags.get("model_revision") == "main" else flags.get("model_revision"),
        commit=flags.get("model_sha") or None,
        dtype=str(flags.get("model_dtype") or "").removeprefix("torch.") or None,
        parameters=flags.get("model_num_parameters"),
        prompt_variant="chat" if template else "base",
        chat_template=template and template[:8],
        engine=None if source in ("hf", "hf-causal") else source,
    )
    sizes = results["n-samples"][task]
    limit = sizes["effective"] if sizes["effective"] < sizes["original"] else None
    data = DataDescription(config.get("dataset_path") or task, sizes["original"], limit=limit)
    return RunDescription(task=task, signature=Signature.of(parts), date=results.get("date", 0), model=model, data=data)


def records_of(samples: Sequence[Json], table: Mapping[str, float | None]) -> list[Record]:
    """A record for each sample, with its part of the metrics in `table`."""
    records = []
    for sample in samples:
        requests = [list(request.values()) for request in sample["arguments"].values()]
        record = Record(
            id=str(sample["doc_id"]),
            doc_id=sample["doc_id"],
            question=_question(sample["doc"], str(requests[0][0])),
        )
        responses = sample["filtered_resps"]
        if isinstance(responses[0], str):
            record.answer = responses[0]
            record.references = [str(sample["target"])]
        else:
            _add_options(record, requests, responses, str(sample["target"]).strip())
        records.append(record)
    add_sample_metrics(records, samples, table)
    return records


def _question(doc: Any, prompt: str) -> str:
    """The document's longest text in its prompt. Unlike the prompt, it is the same under every chat template."""
    texts = sorted(_texts_in(doc), key=lambda text: (text in prompt, len(text)))
    return texts[-1] if texts else prompt


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value.strip():
        yield value.strip()
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts_in(item)


def _add_options(record: Record, requests: Sequence[Sequence[Any]], responses: Sequence[Any], target: str) -> None:
    """Where the requests are several continuations of one prompt."""
    if len(requests) < 2 or any(request[0] != requests[0][0] for request in requests):
        return
    with suppress(ValueError, TypeError):  # a task's own filter may have made anything of the responses
        logprobs = [float(response[0]) for response in responses]
        record.options = [str(request[1]).strip() for request in requests]
        record.option_logprobs_bits = [logprob / math.log(2) for logprob in logprobs]
        record.chosen_option = logprobs.index(max(logprobs))
        record.answer = record.options[record.chosen_option]
        if target.isdigit():
            record.right_options = [index for index in range(len(requests)) if index == int(target)]
        else:
            record.right_options = [index for index, option in enumerate(record.options) if option == target]
