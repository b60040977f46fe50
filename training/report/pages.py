"""Fill a template. Everything put into one is escaped."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from flowgauge.training.report.charts import number, percent


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, percent=percent, grouped="{:,}".format)
    return environment


def render(template: str, **values: Any) -> str:
    # A name can hold half of a surrogate pair, which UTF-8 cannot.
    return _environment().get_template(template).render(values).encode(errors="replace").decode()
