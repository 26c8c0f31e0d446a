"""Sentence embeddings from sentence-transformers."""

import logging
from collections.abc import Sequence

import numpy as np

from lm_eval_causal.core.errors import ModelError

log = logging.getLogger(__name__)

MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_UNREADABLE_SHARE = 0.2


class Embedder:
    """Runs on the CPU, and so takes no memory from the model under test on a GPU."""

    def __init__(self, name: str) -> None:
        from sentence_transformers import SentenceTransformer

        self._name, self._warned = name, False
        try:
            self._model = SentenceTransformer(name, device="cpu").float()
            self._model.encode(["a", "a b"], show_progress_bar=False)  # fail before the run, not after it
        except Exception as error:  # the hub, the weights and the model's code each raise their own kinds
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ModelError(
                f"Cannot use {name!r} as the embedding model for coherence ({cause}). "
                "Name a sentence encoder on the Hugging Face hub or in a local folder, or turn coherence off."
            ) from error

    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        """One unit vector a sentence."""
        self._warn_if_unreadable(sentences)
        return self._model.encode(list(sentences), normalize_embeddings=True, show_progress_bar=False).astype(float)

    def _warn_if_unreadable(self, sentences: Sequence[str]) -> None:
        if self._warned:
            return
        ids = self._model.tokenizer.encode(" ".join(sentences), add_special_tokens=False, verbose=False)
        unknown = ids.count(self._model.tokenizer.unk_token_id)
        if unknown > _UNREADABLE_SHARE * len(ids):
            self._warned = True
            log.warning(
                "%s does not know %d of an answer's %d tokens, so its cosine says little. "
                "Choose an embedding model for the answers' language, such as %s.",
                self._name,
                unknown,
                len(ids),
                MULTILINGUAL_MODEL,
            )
