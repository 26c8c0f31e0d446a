"""HellaSwag against llama.cpp's `llama-perplexity`, on the same float32 weights. It needs the package `gguf`."""

import json
import re
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import torch
from lm_eval.tasks import TaskManager

from benchmarks.choices import benchmarks_folder, time_task
from benchmarks.common import SMOL_BASE, print_table, timed
from lm_eval_causal.harness.model import CausalHFLM

ITEMS = 40
ROUNDS = 2


def write_gguf(model: Any, tokenizer: Any, path: Path) -> None:
    """For SmolLM2, which has Llama's architecture."""
    import gguf

    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(config.vocab_size))))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbouring features
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_items(manager: TaskManager, count: int, path: Path) -> None:
    """Six lines for each item: its context, the right ending's index, and the four endings."""
    with chdir(benchmarks_folder()):
        documents = manager.load(["hellaswag"])["tasks"]["hellaswag"].eval_docs.select(range(count))
    lines = [
        line for document in documents for line in (document["query"], str(document["gold"]), *document["choices"])
    ]
    path.write_text("\n".join(lines), encoding="utf-8")


def time_llama_cpp(program: str, weights: Path, items: Path, count: int) -> tuple[float, float]:
    """The seconds after it has loaded the model and tokenised the items, and its accuracy."""
    options = ["--hellaswag", "--hellaswag-tasks", str(count), "--threads", str(torch.get_num_threads())]
    command = [program, "--model", str(weights), "--file", str(items), "--ctx-size", "2048", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout
        next(line for line in process.stdout if "calculating hellaswag score" in line)
        seconds, output = timed(process.stdout.read)
    return seconds, float(re.findall(rf"^{count}\t([\d.]+)", output, re.MULTILINE)[-1]) / 100


def on_hellaswag(program: str | None) -> None:
    if program is None:
        print("Skipped llama.cpp: name its llama-perplexity with --llama-perplexity.")
        return
    manager = TaskManager()
    lm = CausalHFLM(SMOL_BASE, device="cpu")
    time_task(lm, manager, "hellaswag", 0, 1)  # which runs the self-check
    ours = []
    theirs = []
    with tempfile.TemporaryDirectory() as folder:
        weights, items = Path(folder, "model.gguf"), Path(folder, "items.txt")
        write_gguf(lm.model, lm.tokenizer, weights)
        write_items(manager, ITEMS, items)
        for _ in range(ROUNDS):
            seconds, samples = time_task(lm, manager, "hellaswag", 0, ITEMS)
            ours.append((seconds, sum(sample["acc_norm"] for sample in samples) / ITEMS))
            theirs.append(time_llama_cpp(program, weights, items, ITEMS))
    (our_seconds, our_accuracy), (seconds, accuracy) = min(ours), min(theirs)
    figures = [f"{our_seconds:.1f}", f"{seconds:.1f}", f"{seconds / our_seconds:.1f}"]
    header = ["Work", "Ours, s", "llama.cpp, s", "Times as fast", "`acc_norm`: ours, theirs"]
    print_table(header, [[f"HellaSwag, {ITEMS} items", *figures, f"{our_accuracy:.3f}, {accuracy:.3f}"]])
