"""Reading findings, in tests."""


def findings_in(*sources):
    """The findings of tables or runs, or lists of those."""
    found = []
    for source in sources:
        found += findings_in(*source) if isinstance(source, list | tuple) else getattr(source, "findings", [source])
    return found


def of_kind(source, kind, **fields):
    return [
        one
        for one in findings_in(source)
        if one.kind == kind and all(getattr(one, name) == value for name, value in fields.items())
    ]


def answers(source, kind, **fields):
    return [one.answer for one in of_kind(source, kind, **fields)]


def kinds(source):
    """The kinds of finding whose answer is yes."""
    return {one.kind for one in findings_in(source) if one.answer == "yes"}


def models(source, kind):
    """The models for which the answer is yes."""
    return [one.model for one in of_kind(source, kind, answer="yes")]
