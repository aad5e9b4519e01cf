"""The names of data sets and models."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Sequence

from slugify import slugify

from lvad_ops.errors import InputError
from lvad_ops.storage.folder import shown, to_url

# A name becomes part of a DAG id, an asset's name and a path in the store.
_NAME = re.compile(r"(?=.{1,100}$)[A-Za-z0-9]+(?:[._-][A-Za-z0-9]*)*", re.DOTALL)


def check_name(name: str) -> str:
    """Return `name`, or raise `InputError` if it is unsafe in a path or a DAG id."""
    if not _NAME.fullmatch(name) or ".." in name:
        raise InputError(
            f"{name!r} cannot be a name. Use up to 100 ASCII letters, digits, '-', '_' and "
            "single dots, beginning with a letter or digit."
        )
    return name


def default_name(source: str | os.PathLike[str]) -> str:
    """Name a source by its last path part and a digest of its URL, so that names never collide."""
    url = to_url(source)
    last_part = slugify(shown(url).rpartition("/")[2], max_length=40) or "images"
    return f"{last_part}-{hashlib.sha256(url.encode()).hexdigest()[:8]}"


def dag_id_for(pipeline: str, name: str) -> str:
    """Return the default id of the DAG that runs `pipeline` for `name`."""
    return f"lvad_{pipeline}_{name}"


def choose_name(name: str | None, known: Sequence[str], kind: str, missing: str) -> str:
    """Return `name` if it is in `known`, or the only known name if `name` is None.

    Otherwise raise `InputError`. In its message, `kind` is a plural such as "models", and `missing`
    follows an unknown name, as in "has no live model".
    """
    if name in known or (name is None and len(known) == 1):
        return name or known[0]
    fault = f"{name} {missing}" if name else f"There are several {kind}"
    raise InputError(f"{fault}. Give a name (--name), one of: {', '.join(known)}.")
