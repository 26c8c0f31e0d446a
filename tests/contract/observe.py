"""What a user's program can see of the package, gathered through its public doors alone.

`release.json` is this script's output at the released commit, b7761a2:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/contract/observe.py tests/contract/release.json
"""

import dataclasses
import inspect
import json
import sys
import tempfile
from pathlib import Path

import lm_eval
import typer
from lm_eval.api import registry
from lm_eval.tasks import TaskManager
from typer.testing import CliRunner

import lm_eval_causal
from lm_eval_causal import CausalCallback, CausalTask, Record, Scorer
from lm_eval_causal.cli.main import app

HERE = Path(__file__).parent
V1 = HERE.parent / "fixtures" / "v1"
DECODER, SEQ2SEQ = str(V1 / "model"), str(HERE / "t5")
QUESTIONS = ["Why is ice slippery?", "Who built the mill?", "北京在哪里？", "What is 6 times 7?"]
ANSWERS = ["A film of water.", "Nobody knows.", "在中国。", ""]
SAMPLING = {"do_sample": True, "temperature": 1.5, "top_k": 40}
UNPINNED_DEFAULTS = ("token_budget", "sort")  # these change no record, and may be tuned
PINNED_VALUES = (
    *("id", "question", "context", "answer", "answer_ids", "token_texts", "pool_ids", "own_index", "truncated_prompt"),
    *("qaci", "qaci_share", "qaci_per_token", "cci", "pmi", "cci_minus_pmi", "qaci_trace", "cci_trace", "scores"),
)


def fields(value):
    """The keys of nested dicts, without their values. A list stands for its first item."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return fields(value[0])
    return {key: fields(item) for key, item in value.items()} if isinstance(value, dict) else {}


def arguments(function):
    found = {}
    for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
        found[name] = {"required": parameter.default is parameter.empty}
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            found[name]["position"] = position
        if not found[name]["required"] and name not in UNPINNED_DEFAULTS:
            found[name]["default"] = repr(parameter.default)
    return found


def names(_):
    model = registry.get_model("hf-causal")
    functions = (
        *(Scorer.__init__, Scorer.from_pretrained, Scorer.score, Scorer.token_logprobs),
        *(Record.values, Record.to_dict, Record.from_dict, CausalCallback.__init__, CausalTask.__init__),
    )
    return {
        "package": {name: {} for name in lm_eval_causal.__all__ if getattr(lm_eval_causal, name)},
        "functions": {function.__qualname__: arguments(function) for function in functions},
        "record": {item.name: {} for item in dataclasses.fields(Record)},
        "hf-causal": {"joint_logprobs": arguments(model.joint_logprobs), "scorer": hasattr(model, "scorer")},
        "aggregators": {name: {} for name in registry.aggregation_registry if name.startswith("causal_")},
    }


def flags(_):
    def describe(option):
        found = {"switch": bool(getattr(option, "is_flag", False)), "repeatable": option.multiple}
        if not option.required:
            found["optional"] = True
            if option.name not in UNPINNED_DEFAULTS:
                found["default"] = str(option.default)
        return found

    commands = typer.main.get_command(app).commands
    return {
        name: {flag: describe(option) for option in command.params for flag in option.opts}
        for name, command in commands.items()
    }


def _write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def _evaluate(task, metadata, model=DECODER, gen_kwargs=None, **options):
    return lm_eval.simple_evaluate(
        model="hf-causal",
        model_args={"pretrained": model},
        device="cpu",
        tasks=[task],
        task_manager=TaskManager(include_defaults=False, metadata=metadata),
        gen_kwargs={"max_gen_toks": 5} | (gen_kwargs or {}),
        **options,
    )


def tasks(folder):
    """Each task's metric keys."""
    levels = _write_rows(folder / "levels.jsonl", [{"question": f"问{n}？", "level": n} for n in range(1, 6)])
    passages = [{"context": f"文{n}", "question": "问？", "answers": {"text": ["文"]}} for n in range(2)]
    stories = (Path(lm_eval_causal.__file__).parents[1] / "tasks/data/tongue_tie_demo.jsonl").read_text("utf-8")
    stories = [json.loads(line) for line in stories.splitlines()]
    stories = {"data_file": _write_rows(folder / "stories.jsonl", stories[:6] + stories[48:50]), "permutations": 19}
    options = {
        "cnn_dm_causal": {"data_file": str(V1 / "articles.csv"), "coherence": True},
        "cmrc2018_causal": {"data_file": _write_rows(folder / "passages.jsonl", passages)},
        **{name: {"data_file": levels} for name in ("openended_difficulty_zh", "openended_length_zh")},
        **{name: {} for name in ("news_demo_causal", "openended_difficulty", "openended_length")},
        **{name: stories | {"probe_seed": 1} for name in ("cladder_tongue_tie", "tongue_tie_demo")},
    }
    found = {name: {} for name in TaskManager(include_defaults=False).all_tasks}
    for task, metadata in options.items():
        results = _evaluate(task, {"pool_size": 2} | metadata, limit=2)
        described = results["configs"][task]["metadata"]
        found[task] = {
            "keys": fields(results["results"][task]),
            "higher_is_better": results["higher_is_better"][task],
            "sample": fields(results["samples"][task][0]),
            "description": {key: fields(described[key]) for key in ("causal_run", "probe_run") if key in described},
        }
    return found


def _values(rows):
    return [{key: row[key] for key in PINNED_VALUES} for row in rows]


def task_options(_):
    """What each option and flag does to the signature and the records."""
    cases = {
        "defaults": {},
        "pool_seed": {"metadata": {"pool_seed": 3}},
        "baseline": {"metadata": {"baseline": "template"}},
        "num_docs": {"metadata": {"num_docs": 1}},
        "max_prompt_tokens": {"metadata": {"max_prompt_tokens": 26}},
        "encoding": {"metadata": {"encoding": "utf-8", "embedding_model": "unused"}},
        "sampling": {"gen_kwargs": SAMPLING, "torch_random_seed": 5},
        "examples": {"num_fewshot": 1, "system_instruction": "Be brief.", "apply_chat_template": True},
        "seq2seq": {"model": SEQ2SEQ},
    }
    found = {}
    for name, case in cases.items():
        metadata = {"data_file": str(V1 / "articles.csv"), "pool_size": 3} | case.pop("metadata", {})
        samples = _evaluate("cnn_dm_causal", metadata, limit=2, **case)["samples"]["cnn_dm_causal"]
        prompts = [sample["arguments"][0][0] for sample in samples]
        found[name] = {"signature": samples[0]["signature"], "prompts": prompts, "records": _values(samples)}
    return found


def records(_):
    cases = {
        "given": {"answers": ANSWERS, "references": ["water", ["mill", "Nobody"], "中国", "42"], "ids": [4, 3, 2, 1]},
        "contexts": {"answers": ANSWERS, "contexts": QUESTIONS[::-1], "baseline": "template", "pool_seed": 1},
        "chat": {"answers": ANSWERS, "chat": True, "template": "Q: {question}", "max_prompt_tokens": 32},
        "greedy": {"stop": "e"},
        "sampled": {"gen_kwargs": SAMPLING, "seed": 3},
        "nucleus": {"gen_kwargs": {"do_sample": True, "top_p": 0.9, "repetition_penalty": 1.3}},
        "beams": {"gen_kwargs": {"num_beams": 2}},
    }
    found = {}
    for kind, folder in (("decoder", DECODER), ("seq2seq", SEQ2SEQ)):
        scorer = Scorer.from_pretrained(folder, device="cpu")
        for name, case in cases.items():
            scored = scorer.score(QUESTIONS, pool_size=3, max_new_tokens=6, progress=False, **case)
            found[f"{kind}, {name}"] = _values(record.to_dict() for record in scored)
        (matrix,) = scorer.token_logprobs([[5, 6, 7], [8]], [[9, 10]])
        found[f"{kind}, token_logprobs"] = matrix.tolist()
    (joint,) = registry.get_model("hf-causal")(DECODER, device="cpu").joint_logprobs([("foot", "ball")])
    return found | {"joint_logprobs": joint._asdict()}


def _command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def _stored(folder, rows):
    first = json.loads((folder / rows).read_text("utf-8").splitlines()[0])
    return {"summary.json": fields(json.loads((folder / "summary.json").read_text("utf-8"))), rows: fields(first)}


def files(folder):
    """The fields of what the commands and the callback store, and of the exports."""
    import evaluate
    from transformers import Trainer, TrainingArguments

    model = "--model", DECODER, "--device", "cpu"
    _command("score", V1 / "answers.csv", *model, "--rating-column", "stars", "--output", folder / "score")
    _command("probe", *model, "--data-file", folder / "stories.jsonl", "--permutations", 19, "--output", folder / "p")
    _command("leaderboard", folder / "score", folder / "p", "--output", folder / "tables.json")
    tables = json.loads((folder / "tables.json").read_text("utf-8"))["tables"]
    for form in ("table", "csv", "markdown", "json", "latex"):
        _command("leaderboard", folder / "score", "--format", form, "--table", "ranking", "--sort", "qaci_share")

    scorer = Scorer.from_pretrained(DECODER, device="cpu")
    module = evaluate.load(lm_eval_causal.EVALUATE_MODULE, cache_dir=str(folder))
    computed = module.compute(questions=QUESTIONS, predictions=ANSWERS, model=scorer, pool_size=2)
    settings = TrainingArguments(str(folder / "training"), max_steps=1, save_strategy="no", use_cpu=True)
    rows = [{"input_ids": [5, 6], "labels": [5, 6]}]
    trainer = Trainer(scorer.model, settings, train_dataset=rows, processing_class=scorer.tokenizer)
    trainer.add_callback(CausalCallback(trainer, QUESTIONS, ANSWERS, references=ANSWERS))
    trainer.train()
    return {
        "score": _stored(folder / "score", "records.jsonl"),
        "probe": _stored(folder / "p", "items.jsonl"),
        "leaderboard": {table["kind"]: fields(table) for table in tables},
        "evaluate": fields(computed),
        "callback": _stored(folder / "training/causal/step-1", "records.jsonl"),
        "callback's log": fields(trainer.state.log_history[0]),
    }


PARTS = {part.__name__: part for part in (names, flags, tasks, task_options, records, files)}


def observe(folder):
    return json.loads(json.dumps({name: part(folder) for name, part in PARTS.items()}))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        seen = observe(Path(scratch))
    lines = (
        f"{json.dumps(part)}: {{\n" + ",\n".join(json.dumps({key: item})[1:-1] for key, item in found.items()) + "\n}"
        for part, found in seen.items()
    )
    Path(sys.argv[1]).write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
