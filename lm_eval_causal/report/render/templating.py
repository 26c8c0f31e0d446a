"""Our Jinja templates, in which every value is escaped."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from lm_eval_causal.report.render.tables import formatted_columns
from lm_eval_causal.report.render.text import printable

TEMPLATES = Path(__file__).with_name("templates")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(printable=printable, columns=formatted_columns, kind=lambda block: type(block).__name__)
    return environment


def render_template(name: str, **values: Any) -> Markup:
    return Markup(_environment().get_template(name).render(values))
