"""Finds the checks that settings name."""

from __future__ import annotations

import pkgutil
import re
import traceback
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from lvad_ops.audits.checks.base import Check
from lvad_ops.errors import InputError

# Their issues are shown in this order. Airflow imports these modules when it parses a DAG, so they
# import scikit-learn and SciPy only inside `find`.
BUILT_IN = {
    "labels": "lvad_ops.audits.checks.labels.LabelCheck",
    "outliers": "lvad_ops.audits.checks.outliers.OutlierCheck",
    "quality": "lvad_ops.audits.checks.quality.QualityCheck",
    "sizes": "lvad_ops.audits.checks.sizes.SizeCheck",
    "duplicates": "lvad_ops.audits.checks.duplicates.DuplicateCheck",
    "boxes": "lvad_ops.audits.checks.boxes.BoxCheck",
}
# The gallery has views of these names beside those of the issues.
_RESERVED = (
    "all",
    "flagged",
    "unreadable",
    "skipped",
    "drift",
    "added",
    "changed",
    "renamed",
    "gone",
)

# The settings of each check, by its short name or its import path.
CheckOptions = Mapping[str, Mapping[str, Any]]


def load_checks(options: CheckOptions) -> dict[str, Check]:
    """The built-in checks and then the user's own, by the names that `options` gives them."""
    checks = {name: load_check(name, options) for name in (*BUILT_IN, *options)}
    taken = set(_RESERVED)
    for name, check in checks.items():
        for issue in check.issues:
            if issue in taken or not re.fullmatch(r"[a-z][a-z0-9_]*", issue):
                raise InputError(
                    f"The check {name} cannot call an issue {issue!r}. Use lower-case letters, "
                    f"digits and underscores, and none of: {', '.join(sorted(taken))}."
                )
            taken.add(issue)
    return checks


def load_check(name: str, options: CheckOptions) -> Check:
    if "<locals>" in name:
        raise InputError(f"The check {name} must be defined at the top level of its module.")
    try:
        kind = pkgutil.resolve_name(BUILT_IN.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        if name.startswith("__main__."):
            raise InputError(
                f"The check {name} was defined in another script or notebook. Move it to a module "
                "that can be imported, and audit again with that."
            ) from error
        raise InputError(
            f"The check {name} cannot be imported: {error}. Give a path such as "
            "my_checks.TooSmall, whose module is installed or on PYTHONPATH, or one of the "
            f"built-in checks: {', '.join(BUILT_IN)}."
        ) from error
    except Exception as error:
        # Importing runs the user's module, which may fail in any way.
        failure = InputError(f"Importing the check {name} failed with {type(error).__name__}.")
        failure.add_note(traceback.format_exc())
        raise failure from error
    if not (isinstance(kind, type) and issubclass(kind, Check)):
        raise InputError(f"{name} must be a subclass of lvad_ops.Check.")
    if not (isinstance(issues := getattr(kind, "issues", None), Mapping) and issues):
        raise InputError(
            f"The check {name} must set `issues` to a dict of names and titles, with no type "
            'annotation, such as issues = {"too_small": "Too small"}.'
        )
    if kind.__abstractmethods__:
        raise InputError(f"The check {name} must define the method `find`.")
    try:
        return kind(**options.get(name, {}))
    except ValidationError as invalid:
        first = invalid.errors()[0]
        setting = ".".join([name, *map(str, first["loc"])])
        raise InputError(f"The setting {setting} is invalid: {first['msg']}.") from None


def built_in_checks(options: CheckOptions) -> list[Check]:
    return [load_check(name, options) for name in BUILT_IN]


def titles_of(checks: Iterable[Check]) -> dict[str, str]:
    """The title of each issue, in the order that they are shown."""
    return {issue: title for check in checks for issue, title in check.issues.items()}


def name_of(check: type[Check]) -> str:
    """How settings name this class."""
    path = f"{check.__module__}.{check.__qualname__}"
    return next((name for name, built_in in BUILT_IN.items() if built_in == path), path)
