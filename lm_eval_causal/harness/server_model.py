"""`server-causal`: a model behind an SGLang or vLLM server, for our tasks and the harness's own."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from inspect import signature
from itertools import takewhile
from typing import Any

from lm_eval.api.model import TemplateLM
from lm_eval.models.utils import postprocess_generated_text
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window, simple_parse_args_string

from lm_eval_causal.backends.base import GenerateRequest, ScoreRequest
from lm_eval_causal.backends.served.backend import ServedBackend
from lm_eval_causal.backends.served.http import Connection
from lm_eval_causal.backends.served.loading import connect
from lm_eval_causal.core.decoding import END_TOKENS, Decoding
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hashing import fingerprint
from lm_eval_causal.core.options import nearest
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.core.secrets import KEY_ARGUMENTS, KEY_VARIABLE, Address, without_secrets
from lm_eval_causal.harness.causal_lm import CausalLM
from lm_eval_causal.harness.internals import TemplateInternals
from lm_eval_causal.prompts.stopping import StopRule

_FROM_THE_HARNESS = ("batch_size", "max_batch_size", "device")  # which it gives to every model
CONNECTION_ARGUMENTS = [field.name for field in fields(Connection)]


class ServerCausalLM(CausalLM, TemplateInternals, TemplateLM):
    """Takes the fields of `Connection` too. `pretrained` is another name for `model`."""

    causal_backend: ServedBackend

    def __init__(
        self,
        base_url: str | Sequence[str] | None = None,
        model: str | None = None,
        pretrained: str | None = None,
        tokenizer: Any = None,
        revision: str | None = None,
        trust_remote_code: bool = False,
        max_length: int | None = None,
        max_gen_toks: int = 256,
        add_bos_token: bool | None = None,
        prefix_token_id: int | None = None,
        chat_template_args: dict[str, Any] | None = None,
        enable_thinking: bool | None = None,
        think_end_token: str | int | None = None,
        **others: Any,
    ) -> None:
        super().__init__()
        connection = Connection(**{name: others.pop(name) for name in CONNECTION_ARGUMENTS if name in others})
        for name in others.keys() - _FROM_THE_HARNESS:
            raise InputError(f"server-causal has no argument {name}. {_instead_of(name)}")
        self.add_bos_token, self.custom_prefix_token_id = add_bos_token, prefix_token_id
        self.think_end_token, self.max_gen_toks = think_end_token, max_gen_toks
        thinking = {} if enable_thinking is None else {"enable_thinking": enable_thinking}
        self.chat_template_args = (chat_template_args or {}) | thinking
        served = None if (model := model or pretrained) is None else str(model)
        options = {"revision": revision, "trust_remote_code": trust_remote_code, "add_bos_token": add_bos_token}
        self.causal_backend, self.tokenizer = connect(
            base_url, served, connection, tokenizer=tokenizer, max_length=max_length, **options
        )
        self.max_length: int = self.causal_backend.info.description.context_length or 0
        self._codec, self.recorded = self.codec(), dict[str, Any]()

    @classmethod
    def create_from_arg_obj(cls, arg_dict: dict[str, Any], additional_config: dict[str, Any] | None = None) -> Any:
        """Changes `arg_dict`, which the harness stores, prints, and names the output folder from."""
        if arg_dict.get("base_url"):
            arg_dict["base_url"] = Address(arg_dict["base_url"])
        lm = super().create_from_arg_obj(arg_dict, additional_config)
        arg_dict.setdefault("model", lm.causal_backend.info.description.name)
        return lm

    @classmethod
    def create_from_arg_string(cls, arg_string: str, additional_config: dict[str, Any] | None = None) -> Any:
        lm = cls.create_from_arg_obj(simple_parse_args_string(arg_string), additional_config)
        lm.recorded = {"model_args": without_secrets(arg_string)}
        return lm

    def get_model_info(self) -> dict[str, Any]:
        """What the harness adds to the configuration that it stores."""
        return self.recorded

    @property
    def eot_token_id(self) -> int:
        return self.tokenizer.eos_token_id

    @property
    def prefix_token_id(self) -> int:
        named = self.custom_prefix_token_id, self.tokenizer.bos_token_id, self.eot_token_id
        return next(token for token in named if token is not None)

    @property
    def tokenizer_name(self) -> str:
        return self.tokenizer.name_or_path.replace("/", "__")

    def apply_chat_template(self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True) -> str:
        return self._codec.chat.render(chat_history, add_generation_prompt)

    def tok_encode(self, string: str, add_special_tokens: bool | None = None, **_: Any) -> list[int]:
        if add_special_tokens is None:
            return self._codec.encode_prompt(string)
        return self._codec.vocabulary.encode(string, wrapped=add_special_tokens)

    def loglikelihood_tokens(self, pairs: Sequence[tuple[list[int], list[int]]]) -> list[tuple[float, bool]]:
        """As in `hf`, a context that is too long loses its beginning."""
        if any(not 0 < len(answer) < self.max_length for _, answer in pairs):
            raise InputError(f"A continuation is empty, or longer than the server's {self.max_length:,} tokens.")
        requests = [ScoreRequest(tuple(text[len(one) - self.max_length :]), tuple(one)) for text, one in pairs]
        with self.causal_backend.running():
            answered = self.causal_backend.likelihoods(requests)
            found = dict(progress_bar("Scoring", len(requests), "requests", iterable=answered))
        return [found[index] for index in range(len(requests))]

    def loglikelihood_rolling(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[float]:
        windows = [
            list(get_rolling_token_windows(self.tok_encode(text), self.prefix_token_id, self.max_length - 1, 1))
            for (text,) in (request.args for request in requests)
        ]
        values = iter(self.loglikelihood_tokens([make_disjoint_window(one) for text in windows for one in text]))
        return [sum(next(values)[0] for _ in text) for text in windows]

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        alike = defaultdict(list)
        for index, request in enumerate(requests):
            alike[fingerprint(request.args[1])].append(index)
        texts = {}
        with self.causal_backend.running(), progress_bar("Generating", len(requests), "answers") as bar:
            for places in alike.values():
                decoding = Decoding.read(requests[places[0]].args[1], self.max_gen_toks, think_end=self.think_end_token)
                self.causal_backend.check(decoding.without(END_TOKENS[0]))
                if (room := self.max_length - decoding.max_new_tokens) < 1:
                    raise InputError(f"max_gen_toks leaves no room in the server's {self.max_length:,}. Lower it.")
                prompts = {place: tuple(self.tok_encode(requests[place].args[0])[-room:]) for place in places}
                asked = [GenerateRequest(ids, self._seed_for(place)) for place, ids in prompts.items()]
                stop = StopRule(self._codec, decoding)
                for index, ids in self.causal_backend.generate(asked, decoding, stop):
                    texts[places[index]] = self._answer(ids, decoding, stop)
                    self.cache_hook.add_partial("generate_until", requests[places[index]].args, texts[places[index]])
                    bar.update()
        return [texts[index] for index in range(len(requests))]

    def _seed_for(self, place: int) -> int:
        return int(fingerprint(self.seed, place, digits=15), 16)

    def _answer(self, ids: Sequence[int], decoding: Decoding, stop: StopRule) -> str:
        """Cut by the harness's rule, so that a stock task gets what `hf` would give it."""
        kept, end = list(takewhile(lambda token: token not in stop.eos_ids, ids)), self.think_end_token
        if isinstance(end, int) and end in kept:
            kept = kept[len(kept) - kept[::-1].index(end) :]
        text = self.tokenizer.decode(kept, skip_special_tokens=True)
        return postprocess_generated_text(text, list(decoding.stop), end if isinstance(end, str) else None)


def _instead_of(name: str) -> str:
    if name in KEY_ARGUMENTS:
        return f"The harness stores its arguments, so put the key in {KEY_VARIABLE}."
    known = [*list(signature(ServerCausalLM).parameters)[:-1], *CONNECTION_ARGUMENTS]
    if meant := nearest(name, known, cutoff=0.75):
        return f"Did you mean {meant}?"
    return f"It takes {', '.join(known)}. How the model runs is set where the server starts."
