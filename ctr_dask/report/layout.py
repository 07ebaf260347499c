"""What all pages share: the templates, and the rule that users' text stays text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ctr_dask.report import formats


def render(template: str, **context: Any) -> str:
    """Fill a template of this package. Pages extend base.html and draw with parts.html."""
    return _environment().get_template(template).render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ctr_dask.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shown = formats.number, formats.percent, formats.score, formats.seconds
    environment.filters.update({show.__name__: show for show in shown})
    return environment


def _visible(value: Any) -> Any:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return formats.plain(value) if is_text else value
