"""`server-causal`: a model behind an SGLang or vLLM server, for our tasks and the harness's own."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from inspect import signature
from typing import Any

from lm_eval.api.model import TemplateLM
from lm_eval.utils import get_rolling_token_windows, make_disjoint_window, simple_parse_args_string

from lm_eval_causal.backends.base import ScoreRequest
from lm_eval_causal.backends.served.backend import ServedBackend
from lm_eval_causal.backends.served.http import Connection
from lm_eval_causal.backends.served.loading import attach
from lm_eval_causal.backends.served.remote import RemoteEngine
from lm_eval_causal.backends.served.sampling import served_hf_decoding
from lm_eval_causal.core.checks import nearest
from lm_eval_causal.core.decoding import Decoding
from lm_eval_causal.core.errors import InputError
from lm_eval_causal.core.hf_decoding import HFDecoding
from lm_eval_causal.core.progress import progress_bar
from lm_eval_causal.core.secrets import KEY_VARIABLE, is_secret_name
from lm_eval_causal.harness import stock_generation
from lm_eval_causal.harness.causal_lm import CausalLM
from lm_eval_causal.harness.config import refuse_task_options
from lm_eval_causal.harness.internals import TemplateInternals

_GIVEN_TO_EVERY_MODEL = ("batch_size", "max_batch_size", "device")  # the harness passes these; a server ignores them
CONNECTION_ARGUMENTS = [field.name for field in fields(Connection)]


class ServerCausalLM(CausalLM, TemplateInternals, TemplateLM):
    """A harness model that sends its requests to SGLang or vLLM.

    Args:
        base_url: The server's address, or those of several replicas.
        model: Which of the server's models to use, where it has several.
        pretrained: Another name for `model`.
        tokenizer: A name, a folder or a loaded tokenizer. By default the one that the server names.
        revision: Of the tokenizer. It is recorded as the model's too, unless the server names that.
        trust_remote_code: Whether the tokenizer may run its repository's code.
        max_length: A context length below the server's.
        max_gen_toks: The longest answer, for a task that sets none.
        add_bos_token: Whether a prompt begins with the BOS token. By default the tokenizer decides.
        prefix_token_id: The token that stands for an empty context.
        chat_template_args: Variables for the chat template.
        enable_thinking: The chat template's variable of that name.
        think_end_token: The text or token id that ends the model's thinking.
        **others: The fields of `Connection`.
    """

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
        refuse_task_options(others)
        for name in others:
            if name not in CONNECTION_ARGUMENTS and name not in _GIVEN_TO_EVERY_MODEL:
                raise InputError(f"server-causal has no argument {name}. {_advice_for_unknown(name)}")
        connection = Connection(**{name: others[name] for name in CONNECTION_ARGUMENTS if name in others})
        self.add_bos_token = add_bos_token
        self.custom_prefix_token_id = prefix_token_id
        self.think_end_token = think_end_token
        self.max_gen_toks = max_gen_toks
        self.chat_template_args = dict(chat_template_args or {})
        if enable_thinking is not None:
            self.chat_template_args["enable_thinking"] = enable_thinking

        model = model or pretrained
        # Convert the model name to a string, since the harness parses a name such as 7 as a number.
        engine = RemoteEngine(base_url, None if model is None else str(model), connection)
        self._card = engine.cards[0]
        served = attach(
            engine,
            tokenizer=tokenizer,
            revision=None if revision is None else str(revision),
            trust_remote_code=trust_remote_code,
            add_bos_token=add_bos_token,
            max_length=max_length,
        )
        self.causal_backend = served.backend
        self.tokenizer = served.tokenizer
        self.max_length: int = served.backend.info.description.context_length or 0
        self._codec = self.language_model.codec(None, thinking_off_by_default=False)

    @classmethod
    def create_from_arg_obj(cls, arg_dict: dict[str, Any], additional_config: dict[str, Any] | None = None) -> Any:
        """Build the model, and add its name to `arg_dict`, from which the harness names the output folder."""
        lm = super().create_from_arg_obj(arg_dict, additional_config)
        arg_dict.setdefault("model", lm.causal_backend.info.description.name)
        return lm

    @classmethod
    def create_from_arg_string(cls, arg_string: str, additional_config: dict[str, Any] | None = None) -> Any:
        return cls.create_from_arg_obj(simple_parse_args_string(arg_string), additional_config)

    @property
    def eot_token_id(self) -> int:
        return self.tokenizer.eos_token_id

    @property
    def prefix_token_id(self) -> int:
        if self.custom_prefix_token_id is not None:
            return self.custom_prefix_token_id
        if self.tokenizer.bos_token_id is not None:
            return self.tokenizer.bos_token_id
        return self.eot_token_id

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
        """Score each (context ids, continuation ids). As in the `hf` model, a long context is truncated on the left."""
        requests = []
        for context, continuation in pairs:
            room = self.max_length - len(continuation)
            if not continuation or room < 1:
                raise InputError(f"A continuation is empty, or longer than the server's {self.max_length:,} tokens.")
            requests.append(ScoreRequest(tuple(context[-room:]), tuple(continuation)))

        results = {}
        with self.causal_backend.running(), progress_bar("Scoring", len(pairs), "requests") as bar:
            for index, result in self.token_likelihoods(requests):
                results[index] = result
                bar.update()
        return [results[index] for index in range(len(requests))]

    def hf_decoding(self, own: Decoding, gen_kwargs: Mapping[str, Any]) -> HFDecoding:
        tokenizer_name = self.causal_tokenizer.name_or_path
        return served_hf_decoding(own, gen_kwargs, self._card, self.causal_backend.info, tokenizer_name)

    def scores_stock_requests(self) -> bool:
        return True

    def loglikelihood_rolling(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[float]:
        """Each whole text's log-probability, summed over windows that fit the context."""
        windows = []
        text_of_window = []
        for text_index, request in enumerate(requests):
            ids = self.tok_encode(request.args[0])
            for window in get_rolling_token_windows(ids, self.prefix_token_id, self.max_length - 1, 1):
                windows.append(make_disjoint_window(window))
                text_of_window.append(text_index)
        totals = [0.0] * len(requests)
        for text_index, (logprob, _) in zip(text_of_window, self.loglikelihood_tokens(windows), strict=True):
            totals[text_index] += logprob
        return totals

    def generate_until(self, requests: Sequence[Any], disable_tqdm: bool = False) -> list[str]:
        """Generate a response to each request, whose `args` are (prompt, generation settings)."""
        return stock_generation.generate_until(self, requests, progress=not disable_tqdm)


def _advice_for_unknown(name: str) -> str:
    """Return advice for a user who passed the unknown model argument `name`, such as a likely spelling."""
    if is_secret_name(name):
        return f"Put the server's key in {KEY_VARIABLE}, and a token for the hub in HF_TOKEN."
    known = [parameter for parameter in signature(ServerCausalLM).parameters if parameter != "others"]
    known += CONNECTION_ARGUMENTS
    if meant := nearest(name, known, cutoff=0.75):
        return f"Did you mean {meant}?"
    return f"It takes {', '.join(known)}. How the model runs is set where the server starts."
