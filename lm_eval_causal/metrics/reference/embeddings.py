"""Sentence embeddings from sentence-transformers."""

from collections.abc import Sequence

import numpy as np

from lm_eval_causal.core.errors import ModelError

ENGLISH_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

_MAX_UNKNOWN_SHARE = 0.2


class Embedder:
    """A sentence encoder. It runs on the CPU, and so takes no memory from the model under test on a GPU."""

    def __init__(self, name: str) -> None:
        """Load the encoder `name` from the Hugging Face hub or a local folder."""
        from sentence_transformers import SentenceTransformer

        self.name = name
        try:
            self._model = SentenceTransformer(name, device="cpu").float()
            self._model.encode(["a", "a b"], show_progress_bar=False)  # so that a broken encoder fails before the run
        except Exception as error:  # the hub, the weights and the model's code each raise their own kinds
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ModelError(
                f"Cannot use {name!r} as the embedding model for coherence ({cause}). "
                "Name a sentence encoder on the Hugging Face hub or in a local folder, or turn coherence off."
            ) from error
        self._max_tokens = self._model.max_seq_length - self._model.tokenizer.num_special_tokens_to_add()

    def knows_tokens_of(self, text: str) -> bool:
        """Whether at most a fifth of the text's tokens are missing from the encoder's vocabulary."""
        ids = self._token_ids(text)
        return ids.count(self._model.tokenizer.unk_token_id) <= _MAX_UNKNOWN_SHARE * len(ids)

    def embed(self, sentences: Sequence[str]) -> list[np.ndarray]:
        """Embed each sentence as a unit vector. One too long for the encoder is split, and its parts averaged."""
        parts_by_sentence = [self._parts_that_fit(sentence) for sentence in sentences]
        parts = [part for sentence_parts in parts_by_sentence for part in sentence_parts]
        vectors = self._model.encode(parts, normalize_embeddings=True, show_progress_bar=False).astype(float)
        vector_of = dict(zip(parts, vectors, strict=True))

        embeddings = []
        for sentence_parts in parts_by_sentence:
            total = np.sum([len(part) * vector_of[part] for part in sentence_parts], axis=0)
            embeddings.append(total / np.linalg.norm(total))
        return embeddings

    def _parts_that_fit(self, text: str) -> list[str]:
        """Halve the text, at a space if one is near its middle, until each part fits the encoder's length limit."""
        if len(text) < 2 or len(self._token_ids(text)) <= self._max_tokens:
            return [text]
        middle = len(text) // 2
        space = text.rfind(" ", middle // 2 + 1, middle + 1)
        cut = middle if space == -1 else space
        return self._parts_that_fit(text[:cut]) + self._parts_that_fit(text[cut:])

    def _token_ids(self, text: str) -> list[int]:
        return self._model.tokenizer.encode(text, add_special_tokens=False, verbose=False)
