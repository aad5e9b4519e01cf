"""Renders the templates. Every value is escaped, so file names and labels stay text."""

from __future__ import annotations

import base64
from typing import IO, Any

import jinja2

from lvad_ops.report import gate_wording, model_wording, wording

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("lvad_ops.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters.update(
    number="{:,}".format,
    optional_number=lambda count: "" if count is None else f"{count:,}",
    image_url=lambda data, kind: f"data:image/{kind};base64,{base64.b64encode(data).decode()}",
    class_name=wording.class_name,
)
templates.globals.update(wording=wording, gate_wording=gate_wording, model_wording=model_wording)


def write(file: IO[bytes], template: str, **values: Any) -> None:
    for chunk in templates.get_template(template).generate(values):
        file.write(chunk.encode(errors="backslashreplace"))
