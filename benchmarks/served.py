"""How many tokens a server computes for one block, by its own count of those that it took from its cache."""

from collections.abc import Generator, Sequence

from benchmarks.common import print_table
from benchmarks.workloads import WORKLOADS
from lm_eval_causal import Scorer
from lm_eval_causal.backends.served.calls import Call, EngineReply, ScoreCall
from lm_eval_causal.backends.served.http import Connection
from lm_eval_causal.backends.served.loading import attach
from lm_eval_causal.backends.served.remote import RemoteEngine


class CountingEngine(RemoteEngine):
    computed = 0

    def run(self, calls: Sequence[Call], replica: int | None = None) -> Generator[tuple[int, EngineReply], None, None]:
        for index, reply in super().run(calls, replica):
            if isinstance(call := calls[index], ScoreCall):
                self.computed += len(call.prompt) + len(call.answer) - (reply.cached_tokens or 0)
            yield index, reply


def computed_tokens(addresses: Sequence[str]) -> None:
    """Each server has to hold the `llama` workload's model, and none of its prompts in the cache."""
    workload = WORKLOADS["llama"]
    rows = []
    needed = workload.pool * workload.prompt_tokens + workload.pool**2 * workload.answer_tokens
    stock = workload.pool**2 * (workload.prompt_tokens + workload.answer_tokens)  # it asks for every token's value
    for address in addresses:
        engine = CountingEngine(address, None, Connection(timeout=3600))
        scorer = Scorer.from_backend(*attach(engine))
        engine.computed = 0  # the trial is made once for a run, not for each block
        scorer.token_logprobs(*workload.ids(scorer))
        count = engine.computed
        rows.append([engine.cards[0].engine, f"{count:,}", f"{count / needed:.2f}", f"{stock / count:.1f}"])
    if rows:
        print_table(["Server", "Computed", f"Times the {needed:,} needed", f"Times fewer than {stock:,}"], rows)
