"""The errors that a user can fix, and the limits on input. Each message names the cause and the remedy."""

MAX_FIELD_CHARS = 1_000_000
MAX_POOL_SIZE = 1024
MAX_SOURCES = 256
MAX_JSON_DEPTH = 64
NEEDS_STATES = "reads and edits the hidden states of every layer, which vLLM and SGLang do not give."


class CausalError(Exception):
    """The base of every error that a user can fix. Its message names the cause and the remedy."""


class InputError(CausalError, ValueError):
    """A file, a row or an option is wrong."""


class ModelError(CausalError, RuntimeError):
    """A model cannot be loaded, is not supported, or gave a value that is not finite."""


class LeftOut(Exception):
    """Raised to skip and count an item that a check, such as option reordering, cannot handle. The message says why."""
