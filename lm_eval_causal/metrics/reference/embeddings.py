"""Sentence embeddings from any Transformers encoder, by mean pooling."""

import logging
from collections.abc import Sequence

import numpy as np

from lm_eval_causal.core.errors import ModelError

logger = logging.getLogger(__name__)

MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_TOKENS = 256  # where sentence-transformers cuts a sentence for the default model
_BATCH_SIZE = 32
_UNREADABLE_SHARE = 0.2


class Embedder:
    """Runs on the CPU, and so takes no memory from the model under test on a GPU."""

    def __init__(self, name: str) -> None:
        import torch
        from transformers import AutoModel, AutoTokenizer

        self._name, self._warned = name, False
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            self._model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
            positions = getattr(self._model.config, "max_position_embeddings", MAX_TOKENS)
            self._max_tokens = min(MAX_TOKENS, positions, self._tokenizer.model_max_length)
            self._pool(["a", "a b"])  # a model that loads but cannot embed should fail before the run, not after it
        except Exception as error:  # the hub, the weights and the model's code each raise their own kinds
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ModelError(
                f"Cannot use {name!r} as the embedding model for coherence ({cause}). "
                "Name a sentence encoder on the Hugging Face hub or in a local folder, or turn coherence off."
            ) from error

    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        """One unit vector a sentence."""
        self._warn_if_unreadable(sentences)
        starts = range(0, len(sentences), _BATCH_SIZE)
        vectors = np.concatenate([self._pool(sentences[start : start + _BATCH_SIZE]) for start in starts])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def _encode(self, sentences: Sequence[str], **options: object) -> dict:
        return self._tokenizer(
            list(sentences), truncation=True, max_length=self._max_tokens, split_special_tokens=True, **options
        )

    def _pool(self, sentences: Sequence[str]) -> np.ndarray:
        import torch

        batch = self._encode(sentences, padding=True, return_tensors="pt")
        with torch.inference_mode():
            states = self._model(**batch).last_hidden_state  # (sentences, tokens, width)
        mask = batch["attention_mask"].unsqueeze(-1)
        return ((states * mask).sum(1) / mask.sum(1)).double().numpy()

    def _warn_if_unreadable(self, sentences: Sequence[str]) -> None:
        if self._warned:
            return
        ids = [token for row in self._encode(sentences, add_special_tokens=False)["input_ids"] for token in row]
        unknown = ids.count(self._tokenizer.unk_token_id)
        if unknown > _UNREADABLE_SHARE * len(ids):
            self._warned = True
            logger.warning(
                "%s does not know %d of an answer's %d tokens, so its cosine says little. "
                "Choose an embedding model for the answers' language, such as %s.",
                self._name,
                unknown,
                len(ids),
                MULTILINGUAL_MODEL,
            )
