"""HTML pages from the package's templates. Users' text is escaped."""

from collections.abc import Callable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_page(template: str, filters: dict[str, Callable], **values: Any) -> bytes:
    environment = Environment(loader=PackageLoader("unspeck.workflow"), autoescape=True, undefined=StrictUndefined)
    environment.filters.update(filters)
    return environment.get_template(template).render(**values).encode(errors="replace")
