"""Upgrades run descriptions from earlier file formats, which did not store the kind of run explicitly."""

from typing import Any

from lm_eval_causal.core.description import Signature


def migrate_description(about: dict[str, Any], kind: str) -> None:
    """Add the fields that file format 4 introduced, such as `kind`, to an older run's description, in place."""
    parts = Signature(about["signature"]).parts
    answers = parts.get("max_new_tokens")
    about.setdefault("kind", kind)
    about.setdefault("answers", answers if answers in ("given", "chosen") else "generated")
    about.setdefault("as_stock", answers == "chosen" or "truncation" in parts)
    if kind == "probe":  # format 1 stored only some of the held-out items
        about["has_every_item"] = about["format_version"] > 1
    if about["data"]["source"] is None:  # as for a task's `custom_dataset`
        about["data"]["source"] = about["task"]
