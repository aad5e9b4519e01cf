"""Pages, from the templates of the HTML report and a few of their own."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from lvad_ops.report import pages
from lvad_ops.store.records import Run

_templates = pages.templates.overlay(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader("lvad_ops.web"), jinja2.PackageLoader("lvad_ops.report")]
    )
)


class Links:
    """Built on where the app is mounted, so that they hold under a URL prefix."""

    def __init__(self, request: Request) -> None:
        self.root: str = request.scope["root_path"]

    def run(self, run: Run, **query: Any) -> str:
        given = urlencode({key: value for key, value in query.items() if value})
        return f"{self.root}/{run.location}{'?' if given else ''}{given}"


def page(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    text = _templates.get_template(template).render(links=Links(request), **values)
    return HTMLResponse(text.encode(errors="backslashreplace"), status)
