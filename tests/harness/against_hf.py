"""Running one task that generates under stock `hf` and under `hf-causal`, on a tiny model."""

from harness.tasks import ROWS, task
from lm_eval.api.task import ConfigurableTask
from lm_eval.evaluator import evaluate
from lm_eval.models.huggingface import HFLM
from tiny import tiny_model, tiny_tokenizer

from lm_eval_causal import CausalTask
from lm_eval_causal.harness.derived import derive
from lm_eval_causal.harness.model import CausalHFLM

VOWELS = list("aeiouAEIOU")


def pair(name="llama", defaults=None, tokenizer=None, **arguments):
    """Stock `hf` and `hf-causal` on one model, whose generation_config has `defaults`."""
    model = tiny_model(name, **({"tie_word_embeddings": True} if name in ("t5", "bart") else {}))
    for key, value in (defaults or {}).items():
        setattr(model.generation_config, key, value)
    tokenizer = tokenizer or tiny_tokenizer(adds_eos=model.config.is_encoder_decoder)
    backend = "seq2seq" if model.config.is_encoder_decoder else "causal"
    return [kind(model, tokenizer=tokenizer, backend=backend, **arguments) for kind in (HFLM, CausalHFLM)]


def run(lm, kind, settings=None, gen_kwargs=None, flags=None, **changes):
    """Run a user's task as it is ("stock"), as NAME_causal ("derived"), or with our class ("own")."""
    settings = {"until": ["#"], "max_gen_toks": 12} | (settings or {})
    config = task(**{"rows": ROWS[:3], "generation_kwargs": settings, "filter_list": None} | changes)
    built = CausalTask(config | {"metadata": {"pool_size": 1}}) if kind == "own" else ConfigurableTask(config=config)
    if kind == "derived":
        built = derive("mine_causal", lambda _: built)
    if gen_kwargs:
        built.set_config("generation_kwargs", gen_kwargs, update=True)
    built.set_fewshot_seed(0)
    return evaluate(lm, {"tasks": {built.config.task: built}, "groups": {}}, bootstrap_iters=0, **flags or {})


def logged(results):
    (samples,) = results["samples"].values()
    return samples


def responses(results):
    return [sample["resps"][0] for sample in logged(results)]
