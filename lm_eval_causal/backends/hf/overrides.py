"""Temporarily overriding an attribute of one object."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def overridden(owner: object, name: str, value: object) -> Iterator[None]:
    """Give `owner` the attribute `name` inside the block, and leave it as it was afterwards, after an error too.

    Only this instance changes. Where the attribute came from its class, as a method does, it comes from there again.
    """
    own_attributes = vars(owner)
    had_its_own = name in own_attributes
    previous = own_attributes.get(name)
    own_attributes[name] = value
    try:
        yield
    finally:
        if had_its_own:
            own_attributes[name] = previous
        else:
            del own_attributes[name]
