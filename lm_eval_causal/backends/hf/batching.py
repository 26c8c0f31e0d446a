"""Which sequences go into one batch. Lengths in, indices out."""

from collections.abc import Iterator, Sequence


def batches(lengths: Sequence[int], budget: int, most_padding: float = float("inf")) -> Iterator[list[int]]:
    """Longest first, each of at most `budget` padded tokens. A sequence over the budget goes alone."""
    order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while order:
        width = lengths[order[0]]
        batch = [index for index in order[: max(1, budget // width)] if width - lengths[index] <= most_padding]
        yield batch
        order = order[len(batch) :]
