"""Checks and times the engine on a GPU, with random weights. It needs no download, no data and no harness."""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from benchmarks.common import peak_gb, print_table
from benchmarks.gpu_models import FULL, TOY, Sizes, build_decoder, build_hybrid, build_t5, make_tokenizer
from lm_eval_causal.backends.base import GenerateRequest, ScoreRequest, SpanRequest, StateRequest
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.self_check import Sharing
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.prompts.stopping import StopRule
from lm_eval_causal.scoring.model import LanguageModel

# The most that our values may differ from a plain pass's, in the mean: nats a token, or a share of a state's length.
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.08}
PLAIN_REQUESTS = 8  # that transformers scores. Its time is scaled to all of them


@dataclass
class Bench:
    """One model on one device, and the rows that its checks have added to the table."""

    name: str
    model: Any
    sizes: Sizes
    rows: list[list[str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.device = self.model.device
        self.tokenizer = make_tokenizer(self.model.config.vocab_size)
        self.backend = TransformersBackend(self.model, self.tokenizer)
        self.start = self.backend.info.decoder_start
        self.rng = np.random.default_rng(0)
        self.matrix_rate = matrix_rate(self.device, self.model.dtype, self.sizes.matrix)

    def random_ids(self, length: int) -> tuple[int, ...]:
        return tuple(self.rng.integers(2, self.model.config.vocab_size, length).tolist())

    def timed(self, work: Callable[[], Any]) -> tuple[float, Any]:
        """The second of two rounds, so that loading kernels does not count."""
        work()
        return timed_once(self.device, work)

    def add(
        self, check: str, error: float, ours: float | None = None, theirs: float | None = None, operations: float = 0
    ) -> None:
        """One row. `ours` and `theirs` are seconds."""
        verdict = "ok" if error <= TOLERANCES[self.model.dtype] else "FAILED"
        speed = [f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"] if ours and theirs else ["", "", ""]
        share = f"{operations / ours / self.matrix_rate:.0%}" if operations else ""
        self.rows.append([self.name, check, verdict, f"{error:.1g}", *speed, share, f"{peak_memory(self.device):.1f}"])

    def logits(self, prompt: Sequence[int], answer: Sequence[int]) -> torch.Tensor:
        """Of a plain pass, at the positions that predict `answer`."""
        if self.start:
            inputs = {"input_ids": prompt, "decoder_input_ids": (*self.start, *answer[:-1])}
            options = {}
        else:
            inputs = {"input_ids": (*prompt, *answer[:-1])}
            options = {"logits_to_keep": len(answer)}
        tensors = {name: torch.tensor([ids], device=self.device) for name, ids in inputs.items()}
        return self.model(**tensors, **options, use_cache=False).logits[0].float()

    def plain_logprobs(self, request: ScoreRequest) -> np.ndarray:
        logprobs = self.logits(request.prompt, request.answer).log_softmax(-1)
        return logprobs[range(len(request.answer)), list(request.answer)].cpu().numpy()

    def operations(self, fed_tokens: int, scored_tokens: int) -> float:
        """Of a decoder's matrix products, without attention. A multiply-add counts as two."""
        head = self.model.get_output_embeddings().weight.numel()
        linears = sum(module.weight.numel() for module in self.model.modules() if isinstance(module, torch.nn.Linear))
        return 0 if self.start else 2 * ((linears - head) * fed_tokens + head * scored_tokens)


def timed_once(device: torch.device, work: Callable[[], Any]) -> tuple[float, Any]:
    synchronize = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    synchronize()
    start = time.perf_counter()
    result = work()
    synchronize()
    return time.perf_counter() - start, result


def matrix_rate(device: torch.device, dtype: torch.dtype, size: int) -> float:
    """Operations a second, in the best of some square products."""
    matrix = torch.randn(size, size, device=device, dtype=dtype)
    return 2 * size**3 / min(timed_once(device, lambda: matrix @ matrix)[0] for _ in range(10))


def peak_memory(device: torch.device) -> float:
    """In GB. On a GPU, since the last call."""
    if device.type != "cuda":
        return peak_gb()
    peak = torch.cuda.max_memory_allocated(device) / 1e9
    torch.cuda.reset_peak_memory_stats(device)
    return peak


def compare_scores(bench: Bench, check: str, requests: Sequence[ScoreRequest], fed_tokens: int) -> None:
    ours, found = bench.timed(lambda: dict(bench.backend.score(requests)))
    sample = np.linspace(0, len(requests) - 1, PLAIN_REQUESTS).astype(int)
    theirs, expected = bench.timed(lambda: [bench.plain_logprobs(requests[index]) for index in sample])
    error = np.abs(np.concatenate([found[index] for index in sample]) - np.concatenate(expected)).mean()
    operations = bench.operations(fed_tokens, sum(len(request.answer) for request in requests))
    bench.add(check, error, ours, theirs * len(requests) / len(sample), operations)


def check_pool(bench: Bench) -> None:
    """Ten answers under each of ten long prompts."""
    sizes = bench.sizes
    prompts = [bench.random_ids(sizes.prompt) for _ in range(10)]
    answers = [bench.random_ids(sizes.answer) for _ in range(10)]
    requests = [ScoreRequest(prompt, answer, bench.start) for prompt in prompts for answer in answers]
    compare_scores(bench, "Scoring a pool", requests, 10 * sizes.prompt + 100 * (sizes.answer - 1))


def check_options(bench: Bench) -> None:
    """Short questions with four options each, after the same few-shot examples."""
    sizes = bench.sizes
    examples = bench.random_ids(sizes.prompt // 2)
    prompts = [examples + bench.random_ids(30) for _ in range(sizes.questions)]
    requests = [ScoreRequest(prompt, bench.random_ids(6)) for prompt in prompts for _ in range(4)]
    compare_scores(bench, "Scoring options", requests, len(examples) + sizes.questions * (30 + 4 * 5))


def check_generation(bench: Bench) -> None:
    """Rounding may tip a near-tie, so each token is only required to be as likely as the best one in a plain pass."""
    sizes = bench.sizes
    prompts = [bench.random_ids(sizes.prompt) for _ in range(10)]
    decoding = Decoding.read(None, sizes.answer)
    stop = StopRule(LanguageModel(bench.backend, bench.tokenizer).codec(), decoding)
    requests = [GenerateRequest(prompt, 0, bench.start) for prompt in prompts]
    ours, answers = bench.timed(lambda: dict(bench.backend.generate(requests, decoding, stop)))
    ids = torch.tensor(prompts, device=bench.device)
    settings = {"max_new_tokens": sizes.answer, "do_sample": False, "pad_token_id": 0}
    theirs, _ = bench.timed(lambda: bench.model.generate(ids, attention_mask=torch.ones_like(ids), **settings))
    shortfalls = []
    for index, answer in answers.items():
        logits = bench.logits(prompts[index], answer)
        shortfalls += (logits.amax(-1) - logits[range(len(answer)), list(answer)]).tolist()
    bench.add("Generation", float(np.mean(shortfalls)), ours, theirs)


def check_states(bench: Bench) -> None:
    """The last token's state, and the mean over an option's tokens, at the last layer but one."""
    story = bench.random_ids(bench.sizes.prompt // 4)
    spans = []
    for _ in range(bench.sizes.questions):
        prompt = story + bench.random_ids(20)
        spans.append(SpanRequest(prompt, bench.random_ids(4), len(prompt), len(prompt) + 4))
    ours, means = bench.timed(lambda: dict(bench.backend.span_states(spans)))
    last_tokens = dict(bench.backend.hidden_states([StateRequest(span.prompt) for span in spans[:PLAIN_REQUESTS]]))

    def plain(span: SpanRequest) -> np.ndarray:
        ids = torch.tensor([span.fed], device=bench.device)
        output = bench.model(ids, output_hidden_states=True, logits_to_keep=5, use_cache=False)
        return output.hidden_states[-2][0, span.start - 1 :].float().cpu().numpy()

    theirs, expected = bench.timed(lambda: [plain(span) for span in spans[:PLAIN_REQUESTS]])
    errors = []
    for index, states in enumerate(expected):
        for found, wanted in ((last_tokens[index].states, states[0]), (means[index].states, states[1:].mean(0))):
            errors.append(np.linalg.norm(found[-2] - wanted) / np.linalg.norm(wanted))
    operations = bench.operations(len(story) + 24 * len(spans), 4 * len(spans))
    bench.add("Hidden states", float(np.mean(errors)), ours, theirs * len(spans) / len(expected), operations)


@contextmanager
def little_memory(bench: Bench) -> Iterator[None]:
    """On a GPU, leave a gigabyte free. A CPU would swap instead, so there a long pass raises the same error."""
    if bench.device.type == "cuda":
        gc.collect()
        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(bench.device).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved(bench.device) + 1e9) / total)
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        return

    def refuse_long_passes(_: Any, arguments: tuple[torch.Tensor, ...]) -> None:
        if arguments[0].numel() > bench.sizes.prompt:
            raise torch.OutOfMemoryError

    with bench.model.get_input_embeddings().register_forward_pre_hook(refuse_long_passes):
        yield


def check_recovery(bench: Bench) -> None:
    """It has to run out of memory, go on with a smaller budget, and give the same values."""
    requests = [ScoreRequest(bench.random_ids(bench.sizes.prompt // 4), bench.random_ids(8)) for _ in range(64)]
    expected = dict(bench.backend.score(requests))
    budget = bench.backend.batch_tokens
    with little_memory(bench):
        found = dict(bench.backend.score(requests))
    error = np.mean([np.abs(found[index] - expected[index]).mean() for index in expected])
    ran_out = bench.backend.batch_tokens < budget
    bench.add(f"Out of memory: budget {budget:,} to {bench.backend.batch_tokens:,}", error if ran_out else np.inf)


def run(device: str) -> None:
    """Print the table, and exit with an error if a check fails."""
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit("There is no GPU. With --device cpu, the same checks run at a toy size.")
    sizes = TOY if device == "cpu" else FULL
    of_decoders = check_pool, check_options, check_generation, check_states, check_recovery
    checks: dict[str, tuple[Callable[[Sizes, str], Any], Sharing, Sequence[Callable[[Bench], None]]]] = {
        sizes.name: (build_decoder, Sharing.ATTENTION, of_decoders),
        "Qwen3.5 (hybrid)": (build_hybrid, Sharing.CACHE, of_decoders),
        "T5": (build_t5, Sharing.ATTENTION, (check_pool, check_generation)),
    }
    rows = []
    for name, (build, sharing, own_checks) in checks.items():
        bench = Bench(name, build(sizes, device), sizes)
        print(f"{name}: {bench.model.dtype}, matrix rate {bench.matrix_rate / 1e12:.2f} TFLOP/s", flush=True)
        with bench.backend.running():
            if bench.backend.sharing is not sharing:
                rows.append([name, "The self-check", "FAILED", *[""] * 6])
            for check in own_checks:
                check(bench)
        rows += bench.rows
        del bench
    header = ["Model", "Check", "Result", "Error", "Ours, s", "transformers, s", "Times as fast"]
    print_table([*header, "Share of the matrix rate", "Peak memory, GB"], rows)
    if any(row[2] != "ok" for row in rows):
        sys.exit("A check failed.")
