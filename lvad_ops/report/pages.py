"""Renders templates. Every value is escaped, so file names and labels stay text."""

from __future__ import annotations

import base64
from typing import IO, Any

import jinja2

from lvad_ops import phrases


def environment(*packages: str, **helpers: Any) -> jinja2.Environment:
    """Load the templates of `packages` and the shared ones, with `helpers` as global names."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(p) for p in (*packages, __package__)]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        number="{:,}".format,
        optional_number=lambda count: "" if count is None else f"{count:,}",
        image_url=lambda data, kind: f"data:image/{kind};base64,{base64.b64encode(data).decode()}",
        class_name=phrases.class_name,
    )
    templates.globals.update(phrases=phrases, **helpers)
    return templates


def write(file: IO[bytes], template: jinja2.Template, **values: Any) -> None:
    """Render `template` into `file` as UTF-8, without holding the whole page in memory."""
    template.stream(values).dump(file, "utf-8", errors="backslashreplace")
