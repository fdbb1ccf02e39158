"""Self-contained HTML from the templates."""

import base64
import hashlib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, whole_page: bool, script: str = "", **values: Any) -> str:
    """Render a document for a file, or a fragment for a cell. A document runs no other script."""
    page = _environment().get_template(template)
    return page.render(whole_page=whole_page, script=script, **values)


def macros(template: str) -> Any:
    """Return a template's macros, which render the parts of a page."""
    return _environment().get_template(template).module


def script(*names: str) -> str:
    """Join scripts in a scope of their own, since a notebook runs them once for each cell."""
    return f'(() => {{\n"use strict";\n{"".join(map(text_of, names))}}})();'


def text_of(name: str) -> str:
    return files(__package__).joinpath("templates", name).read_text("utf-8")


def is_ours(file: Path) -> bool:
    """Say whether a file begins as every page of ours does, up to its policy on scripts."""
    start = render("base.html", True, title="", subtitle="").partition('">\n<title>')[0].encode()
    if not file.is_file():
        return False
    with file.open("rb") as page:
        return page.read(len(start)) == start


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@cache
def _environment() -> "Environment":
    import jinja2

    loader = jinja2.PackageLoader("cbir_spark.report")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["sha256"] = sha256
    return environment


def sha256(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
