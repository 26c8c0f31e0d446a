"""Tiny randomly initialised models, a byte-level tokenizer for them, and the plain forward pass that checks us."""

import copy

import numpy as np
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForSeq2SeqLM, PreTrainedTokenizerFast

from lm_eval_causal.backends.base import StateRequest
from lm_eval_causal.backends.hf.backend import TransformersBackend
from lm_eval_causal.backends.hf.identity import model_info
from lm_eval_causal.backends.hf.loading import decoder_class
from lm_eval_causal.prompts.codec import Codec

VOCABULARY = 260  # <pad>, </s>, <s>, <|endoftext|>, and the 256 bytes
PAD, EOS, BOS = 0, 1, 2
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]\n{% endif %}"
)

_DECODER = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 1024,
}
_GQA = _DECODER | {"num_key_value_heads": 2, "head_dim": 8}
_T5 = {"d_model": 32, "d_ff": 48, "d_kv": 8, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": PAD}
_BART = {
    **{
        f"{side}_{key}": n
        for side in ("encoder", "decoder")
        for key, n in [("layers", 2), ("attention_heads", 4), ("ffn_dim", 48)]
    },
    "d_model": 32,
    "init_std": 0.2,
    "decoder_start_token_id": EOS,
    "forced_eos_token_id": None,
}
_LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1.0] * 4,
    "long_factor": [4.0] * 4,
    "original_max_position_embeddings": 24,
}
# Its layers differ in head size, the later ones reuse earlier keys and values, and each has embeddings of its own.
_GEMMA4 = _GQA | {
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "sliding_window": 8,
    "global_head_dim": 16,
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": VOCABULARY,
    "hidden_size_per_layer_input": 4,
    "final_logit_softcapping": 30.0,
}
# Its second layer has no RoPE, and scales a query by its index in the pass. Real ones begin that at 8,192.
_LLAMA4 = _GQA | {
    "intermediate_size_mlp": 48,
    "num_local_experts": 2,
    "no_rope_layer_interval": 2,
    "floor_scale": 24,
    "attention_chunk_size": 32,
}
# It scales a query by its position, in real ones from 16,384 on.
_MINISTRAL3 = _GQA | {
    "rope_parameters": {
        "rope_type": "yarn",
        "rope_theta": 1e6,
        "factor": 64.0,
        "original_max_position_embeddings": 16,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
        "llama_4_scaling_beta": 0.1,
    }
}
_MAMBA2 = {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8}
_EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
_DELTA_NET = _GQA | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
_NEMOTRON_H = _GQA | {
    "num_hidden_layers": 3,
    "layers_block_type": ["mamba", "attention", "mlp"],
    "mamba_num_heads": 4,
    "mamba_head_dim": 8,
    "ssm_state_size": 8,
    "n_groups": 2,
    "chunk_size": 8,
}
_PIXTRAL = _DECODER | {"model_type": "pixtral", "head_dim": 8, "image_size": 28, "patch_size": 14}
# Wrappers, whose language model has its settings in `text_config`. type -> (that model's type, the other settings)
_MULTIMODAL = {
    "gemma4": ("gemma4_text", {}),
    "mistral3": ("ministral3", {"vision_config": _PIXTRAL, "tie_word_embeddings": False}),
}

# name -> (model type, configuration)
FAST = {
    "gpt2": ("gpt2", {"n_embd": 32, "n_layer": 2, "n_head": 4, "scale_attn_by_inverse_layer_idx": True}),
    "gpt_neox": ("gpt_neox", _DECODER),
    "llama": ("llama", _GQA),
    "qwen3": ("qwen3", _GQA),
    "opt": ("opt", _DECODER | {"ffn_dim": 48, "word_embed_proj_dim": 16, "init_std": 0.2}),
    "phi": ("phi", _DECODER),  # a bias in the head
    "mistral": ("mistral", _GQA | {"sliding_window": 8}),
    "gemma2": (
        "gemma2",
        _GQA
        | {
            "sliding_window": 8,
            "attn_logit_softcapping": 0.5,
            "final_logit_softcapping": 2.0,
            "query_pre_attn_scalar": 8,
            "attn_implementation": "eager",  # in some versions of transformers, only this one caps the scores
        },
    ),
    "cohere": ("cohere", _GQA | {"logit_scale": 0.5}),
    "granite": ("granite", _GQA | {"logits_scaling": 4.0, "attention_multiplier": 0.3}),
    "mixtral": ("mixtral", _GQA | {"num_local_experts": 3}),
    "gpt_oss": ("gpt_oss", _GQA | {"num_local_experts": 2, "num_experts_per_tok": 1, "sliding_window": 8}),  # sinks
    "gemma4": ("gemma4", _GEMMA4),
    "ministral3": ("mistral3", _MINISTRAL3),
    "t5": ("t5", _T5),
    "bart": ("bart", _BART),
}
# These share prefixes through their own cache.
FORKED = {
    "bloom": ("bloom", {"hidden_size": 32, "n_layer": 2, "n_head": 4}),  # ALiBi
    "mpt": ("mpt", {"d_model": 32, "n_layers": 2, "n_heads": 4}),  # ALiBi
    "lfm2": ("lfm2", _GQA | {"layer_types": ["conv", "full_attention"]}),
    "falcon_h1": ("falcon_h1", _GQA | _MAMBA2 | {"mamba_d_ssm": 32, "lm_head_multiplier": 0.5}),
    "qwen3_5": ("qwen3_5_text", _DELTA_NET),
    "qwen3_next": ("qwen3_next", _DELTA_NET | _EXPERTS | {"shared_expert_intermediate_size": 16}),
    "granite_4h": (
        "granitemoehybrid",
        _GQA
        | _MAMBA2
        | {"layer_types": ["mamba", "attention"], "num_local_experts": 2, "shared_intermediate_size": 16},
    ),
    "nemotron_h": ("nemotron_h", _NEMOTRON_H),
    "zaya": ("zaya", _GQA | {"num_experts": 2, "moe_intermediate_size": 16, "router_hidden_size": 8}),
}
PLAIN = {
    "mamba": ("mamba", {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4}),
    "rwkv": ("rwkv", {"hidden_size": 32, "num_hidden_layers": 2}),
    "gpt_neo": (  # only past its window
        "gpt_neo",
        {
            "hidden_size": 32,
            "num_layers": 2,
            "num_heads": 4,
            "window_size": 8,
            "attention_types": [[["global", "local"], 1]],
        },
    ),
}
FAST_WHEN_SHORT = {
    "phi3": ("phi3", _DECODER | {"original_max_position_embeddings": 24, "rope_parameters": _LONG_ROPE}),
    "llama4": ("llama4_text", _LLAMA4),
}
ARCHITECTURES = FAST | FORKED | PLAIN | FAST_WHEN_SHORT


def tiny_model(name="llama", seed=0, **changes):
    """Weights large enough that attention, positions and soft-capping all show in the output."""
    kind, settings = ARCHITECTURES[name]
    ids = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "eos_token_id": EOS, "bos_token_id": BOS}
    settings = copy.deepcopy(ids | {"initializer_range": 0.2} | settings | changes)
    if kind in _MULTIMODAL:
        text_kind, others = copy.deepcopy(_MULTIMODAL[kind])
        scale = {"initializer_range": settings["initializer_range"]}
        settings = {"text_config": settings | {"model_type": text_kind}} | scale | others
    config = AutoConfig.for_model(kind, **settings)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        family = AutoModelForSeq2SeqLM if config.is_encoder_decoder else decoder_class(config)
        model = family.from_config(config).eval()
    if name == "t5":  # as initialised, it only repeats its first token, which is padding
        for weight_name, weight in model.named_parameters():
            weight.data *= 6 if weight_name.endswith(("Attention.o.weight", "wo.weight")) else 1
    if name == "bart":
        model.generation_config.forced_bos_token_id = BOS
        model.final_logits_bias.copy_(torch.linspace(-1, 1, VOCABULARY))
    return model


def tiny_tokenizer(bos=True, adds_bos=False, adds_eos=False):
    specials = ["<pad>", "</s>", "<s>", "<|endoftext|>"]
    vocabulary = {token: index for index, token in enumerate(specials + sorted(pre_tokenizers.ByteLevel.alphabet()))}
    backend = Tokenizer(models.BPE(vocabulary, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(specials)
    single = f"{'<s> ' * adds_bos}$A{' </s>' * adds_eos}"
    backend.post_processor = processors.TemplateProcessing(single, special_tokens=[("<s>", BOS), ("</s>", EOS)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        pad_token="<pad>",
        eos_token="</s>",
        bos_token="<s>" if bos else None,
        chat_template=CHAT_TEMPLATE,
    )


def codec_of(model, tokenizer):
    return Codec(tokenizer, model_info(model, tokenizer))


def last_tokens(model, prompts, edits=None, **options):
    """Our back end's states (prompts, layers, width) and log-probabilities (prompts, vocabulary)."""
    backend = TransformersBackend(model, tiny_tokenizer(), **options)
    edits = edits or [None] * len(prompts)
    requests = [StateRequest(tuple(prompt), edit) for prompt, edit in zip(prompts, edits, strict=True)]
    with backend.running():
        found = dict(backend.hidden_states(requests))
    return [np.stack(part) for part in zip(*(found[index] for index in range(len(prompts))), strict=True)]


def save_tiny(folder, name="llama", seed=0, **changes):
    model = tiny_model(name, seed, **changes)
    model.save_pretrained(folder)
    tiny_tokenizer(adds_eos=model.config.is_encoder_decoder).save_pretrained(folder)
    return str(folder)


def _start(model):
    forced = model.generation_config.forced_bos_token_id
    return [model.config.decoder_start_token_id] + ([] if forced is None else [forced])


@torch.no_grad()
def _logits(model, prompt, answer):
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": [prompt], "decoder_input_ids": [_start(model) + answer]}
    else:
        inputs = {"input_ids": [prompt + answer]}
    return model(**{key: torch.tensor(ids) for key, ids in inputs.items()}, use_cache=False).logits[0].double()


def forward_logprobs(model, prompts, answer):
    """(prompts, tokens) in nats, from the model's whole logits, one unpadded pair at a time."""
    rows = [_logits(model, prompt, answer[:-1])[-len(answer) :].log_softmax(-1) for prompt in prompts]
    return np.array([row[range(len(answer)), answer].numpy() for row in rows])


def forward_greedy(model, prompt, length):
    """Greedy decoding with no cache and no batch."""
    answer = []
    while len(answer) < length and (token := int(_logits(model, prompt, answer)[-1].argmax())) != EOS:
        answer.append(token)
    return answer
