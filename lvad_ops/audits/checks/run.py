"""Runs an audit's checks, and collects what they yield."""

from __future__ import annotations

import math
import traceback
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from lvad_ops.audits.checks.base import AlikeClasses, Check, Finding
from lvad_ops.audits.checks.view import AuditView, NoPixels
from lvad_ops.audits.summary import AUDIT_RESULTS, FOUND
from lvad_ops.errors import InputError, LvadOpsError
from lvad_ops.progress import Progress
from lvad_ops.storage.tables import Relation, Row, Workspace

# The columns of the results that checks fill.
_COLUMNS = ("label_score", "label_error_probability", "duplicate_group", "edits")


@dataclass(frozen=True)
class CheckOutput:
    # With the schema FOUND.
    found: Relation
    # The `path` of some files, with their values in the columns of the results that checks fill.
    columns: Relation
    # Why each issue that could not be looked for could not.
    unchecked: dict[str, str]
    alike_classes: list[list[str]]


def run_checks(db: Workspace, audit: AuditView, checks: Mapping[str, Check]) -> CheckOutput:
    Progress("Checking images" if audit.item == "image" else "Checking boxes")
    unchecked: dict[str, str] = {}
    alike_classes = []
    columns: dict[str, list[pa.RecordBatch]] = defaultdict(list)

    def findings(name: str, check: Check) -> Iterator[Row]:
        if check.needs_pixels and not audit.has_pixels:
            unchecked.update(dict.fromkeys(check.issues, "embeddings have no pixels"))
            return
        unchecked.update(check.unchecked(audit))
        if not isinstance(items := check.find(audit), Iterable):
            raise InputError(f"The check {name} must yield its findings, but returned {items!r}.")
        for item in items:
            if isinstance(item, pa.RecordBatch) and item.schema.names[-1] in _COLUMNS:
                columns[item.schema.names[-1]].append(item)
            elif isinstance(item, AlikeClasses):
                alike_classes.append(item.labels)
            elif isinstance(item, Finding) and item.issue in check.issues:
                yield _as_row(item, name)
            else:
                raise InputError(
                    f"The check {name} must yield a Finding with one of its issues "
                    f"({', '.join(check.issues)}), but gave {item!r}."
                )

    found = db.from_rows(FOUND, [])
    for name, check in checks.items():
        try:
            own = db.from_rows(FOUND, findings(name, check))
        except NoPixels as error:
            raise InputError(
                f"The check {name} reads files, so it must leave `needs_pixels` true."
            ) from error
        except (LvadOpsError, MemoryError):
            raise
        except Exception as error:
            failure = LvadOpsError(f"The check {name} failed with {type(error).__name__}.")
            failure.add_note(traceback.format_exc())
            raise failure from error
        _refuse_unknown_paths(audit, own, name)
        found = db.table(
            "FROM found UNION ALL "
            "(SELECT DISTINCT ON (path, issue) * FROM own ORDER BY path, issue, strength DESC)",
            found=found,
            own=own,
        )
    tables = {
        name: pa.Table.from_batches(columns[name])
        if columns[name]
        else AUDIT_RESULTS.empty_table().select(["path", name])
        for name in _COLUMNS
    }
    joined = db.table("FROM " + " NATURAL FULL JOIN ".join(tables), **tables)
    return CheckOutput(found, joined, unchecked, alike_classes)


def _as_row(finding: Finding, name: str) -> Row:
    """A finding with a gap in it would reach reviewers unexplained, or could not be sorted."""

    def invalid(field: str, kind: str) -> InputError:
        value = getattr(finding, field)
        return InputError(f"The check {name} gave {value!r} as a `{field}`, which must be {kind}.")

    for field in ("path", "reason"):
        if not isinstance(getattr(finding, field), str):
            raise invalid(field, "text")
    if not (hasattr(finding.strength, "__float__") and math.isfinite(finding.strength)):
        raise invalid("strength", "a finite number")
    label = None if finding.suggested_label is None else str(finding.suggested_label)
    return {**vars(finding), "strength": float(finding.strength), "suggested_label": label}


def _refuse_unknown_paths(audit: AuditView, found: Relation, name: str) -> None:
    unknown = "FROM found ANTI JOIN images USING (path) ANTI JOIN boxes USING (path) LIMIT 1"
    for row in audit.query(unknown, found=found):
        raise InputError(f"The check {name} named {row['path']!r}, which is not an image's path.")
