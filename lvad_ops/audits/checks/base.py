"""The interface of a check, which the built-in checks and users' own ones share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.settings import Settings

if TYPE_CHECKING:
    import pyarrow as pa

    from lvad_ops.audits.checks.view import AuditView


@dataclass(frozen=True)
class Finding:
    """One issue of one file.

    Parameters
    ----------
    path : str
        The file, as `AuditedImage.path` has it, or a box, as the table `boxes` has it.
    issue : str
        One of the keys of the check's `issues`.
    reason : str
        A sentence that tells a reviewer what is wrong.
    strength : float, default 1.0
        Higher is worse. Reports and pages sort an issue's findings by it.
    suggested_label : str, optional
        The class that a reviewer is offered when relabelling the image.

    Examples
    --------
    >>> from lvad_ops import Finding
    >>> Finding("cat/007.jpg", "too_small", "Its shorter side has only 31 pixels.").strength
    1.0
    """

    path: str
    issue: str
    reason: str
    strength: float = 1.0
    suggested_label: str | None = None


@dataclass(frozen=True)
class AlikeClasses:
    """A finding about classes, and not about files: their images cannot be told apart."""

    labels: list[str]


class Check(Settings, ABC):
    """The base class of a check. Its fields are its settings, which pydantic validates.

    Name a subclass by its import path in `AuditSettings.checks`. Its issues then work like the
    built-in ones in results, limits, reports, pages and review. No check sees another's findings,
    so their order does not matter.

    Attributes
    ----------
    issues : dict of str to str
        The name of each issue that the check raises, and its title in reports and pages. A name has
        lower-case letters, digits and underscores.
    needs_pixels : bool, default True
        Set it to False if the check uses only labels, splits, scores and embeddings.
        `audit_embeddings` then runs it too.
    is_relative : bool, default False
        Set it to True if the check compares an image with the others. Its findings then stand
        although more images of their kind arrive, and a refused batch causes none.
    judges_boxes : bool, default False
        Set it to True to run the check once more on a data set's boxes, each as an image of its
        class. They have labels, scores and embeddings, but no files to read.

    Examples
    --------
    >>> from lvad_ops import Check, Finding
    >>> class TooSmall(Check):
    ...     issues = {"too_small": "Too small"}
    ...     min_side: int = 64
    ...
    ...     def find(self, audit):
    ...         for image in audit.images():
    ...             if (side := min(image.width, image.height)) < self.min_side:
    ...                 yield Finding(image.path, "too_small", f"Its shorter side is {side} px.")
    >>> TooSmall(min_side=32)
    TooSmall(min_side=32)
    """

    issues: ClassVar[Mapping[str, str]]
    needs_pixels: ClassVar[bool] = True
    is_relative: ClassVar[bool] = False
    judges_boxes: ClassVar[bool] = False

    @abstractmethod
    def find(self, audit: AuditView) -> Iterable[Finding | AlikeClasses | pa.RecordBatch]:
        """Yield a `Finding` for each issue of each file. Every check defines this.

        Of several findings on one file with one issue, the strongest counts. A built-in check may
        also yield Arrow batches of `path` and a column of the results, and `AlikeClasses`.

        Parameters
        ----------
        audit : AuditView
            The readable images, with their labels, scores, embeddings and pixels.
        """

    def unchecked(self, audit: AuditView) -> Mapping[str, str]:
        """Name the issues that cannot be looked for in this data. By default there are none.

        A limit on such an issue is an error, so that it never passes unchecked.

        Parameters
        ----------
        audit : AuditView

        Returns
        -------
        dict of str to str
            The reason for each issue, worded to follow "because".
        """
        return {}


def too_few_to_compare(audit: AuditView, issues: Iterable[str]) -> dict[str, str]:
    """What `Check.unchecked` returns for issues that need other images as a standard."""
    if sum(span.distinct for span in audit.classes) >= MIN_TO_JUDGE:
        return {}
    return dict.fromkeys(issues, f"the data has fewer than {MIN_TO_JUDGE} distinct images")
