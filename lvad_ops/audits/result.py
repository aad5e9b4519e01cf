"""What an audit gives its caller."""

from __future__ import annotations

import getpass
import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import collapse
from numpy.typing import NDArray

from lvad_ops import phrases
from lvad_ops.audits import embeddings, gate_wording, wording
from lvad_ops.audits.exports.export import ExportFormat, export
from lvad_ops.audits.review import accept, decide
from lvad_ops.audits.review.decisions import Action, Decision
from lvad_ops.audits.steps.given_embeddings import as_float32, as_text
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.audits.summary import AUDIT_RESULTS, FINDINGS, OBJECTS, Summary
from lvad_ops.errors import InputError, UnreadableImage
from lvad_ops.gates.records import Verdict
from lvad_ops.images.in_memory import AnyImage, file_bytes
from lvad_ops.report.gallery import Gallery
from lvad_ops.report.records import Report
from lvad_ops.report.results import PICTURES_SHOWN, Picture, Result
from lvad_ops.scans.records import FILES
from lvad_ops.storage.folder import Folder, Location, shortened, shown
from lvad_ops.storage.tables import read_table

if TYPE_CHECKING:
    import pandas as pd


log = logging.getLogger(__name__)

# A path as the results have it, or the number of a row.
ImagePath = str | os.PathLike[str] | int


class AuditResult(Result):
    """The outcome of one audit, as `audit`, `audit_embeddings` and `last_audit` return it.

    It prints as the command's summary, and a notebook also shows the worst images. Its tables are
    read from the store when they are first used.

    Attributes
    ----------
    name : str
        The data set's name.
    summary : Summary
        The counts, such as `images`, `flagged`, `clean` and `issues`, and `drift` and `changes`.
    accepted : bool
        Whether the gate passed.
    breaches : list of str
        A sentence for each reason why it failed.
    report : str
        The path or URL of the HTML report.

    Examples
    --------
    >>> import numpy as np
    >>> import lvad_ops
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=64) + rng.normal(0, 0.3, (40, 64))
    >>> X[7] = rng.normal(size=64)
    >>> X[30] = X[3]
    >>> result = lvad_ops.audit_embeddings(X)
    >>> result.accepted, result.to_dict()["images"]
    (True, 40)
    >>> result.findings().query("issue == 'duplicate'").path.tolist()
    ['30']
    >>> result.embeddings().shape
    (40, 64)
    >>> result.similar(3, k=1).path.tolist()
    ['30']
    >>> result.decide("remove", 7).action
    'remove'
    >>> result.export("without-row-7", overwrite=True)["accepted"]
    True
    """

    def __init__(
        self, audit: StoredAudit, original_labels: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(audit.store, audit.run.name)
        self._audit, self._original_labels = audit, original_labels or {}
        self.summary: Summary = audit.checks.summary
        verdict = audit.store.latest(audit.run.location, Verdict)
        report = audit.store.step(verdict.report, Report) if verdict else None
        if not verdict or not report or report.results != audit.checks.location:
            raise InputError(f"The last audit of {self.name} has not reached its gate.")
        self.verdict, self._report = verdict, report

    @property
    def breaches(self) -> list[str]:
        """A sentence for each reason why the gate failed. It is empty if the gate passed."""
        return self.verdict.breaches

    @property
    def report(self) -> str:
        """The path or URL of the HTML report."""
        return self._store.folder.locate(self._report.page)

    def to_dict(self) -> dict[str, Any]:
        """The paths and counts that `lvad-ops audit --json` prints, as JSON can hold them."""
        scan, summary = self._audit.scan, self.summary
        return {
            "name": self.name,
            "source": shown(scan.given),
            "folder": shown(scan.source),
            "threshold": summary.threshold,
            "report": self.report,
            **self._audit.checks.facts(self._store.folder),
            "layout": summary.layout,
            "too_small": [group.label for group in summary.classes if group.too_small],
            "label_error_rates": {
                group.label: group.error_rate
                for group in (summary.boxes or summary).classes
                if group.error_rate is not None
            },
            "accepted": self.accepted,
            "breaches": self.breaches,
        }

    def to_pandas(self) -> pd.DataFrame:
        """The results, with a row for every file.

        Returns
        -------
        DataFrame
            Worst first, or for embeddings in the order of `X`. Its columns include `path`, `label`,
            `split`, `status`, `score`, `flagged`, `issues`, `explanation` and `suggested_label`.
            They are as the audit left them, so later decisions show only in the next audit.
        """
        return self._frame(self._results)

    def findings(self) -> pd.DataFrame:
        """The findings, with a row for each issue of each file.

        Returns
        -------
        DataFrame
            By issue, and worst first within each. Its columns include `path`, `issue`, `reason`,
            `strength`, `suggested_label` and `duplicate_of`.
        """
        return self._frame(read_table(self._store.folder, self._audit.checks.findings, FINDINGS))

    def objects(self) -> pd.DataFrame:
        """The boxes of a COCO or YOLO data set, with a row for each.

        Returns
        -------
        DataFrame
            Worst first, and empty for other layouts. Its columns include the image's `path`, the
            box's own name as `box`, then `x`, `y`, `width` and `height` in pixels, `label`,
            `score`, `issues` and `suggested_label`.
        """
        if self.summary.boxes is None:
            return self._frame(OBJECTS.empty_table())
        return self._frame(read_table(self._store.folder, self._audit.checks.objects, OBJECTS))

    def embeddings(self) -> NDArray[np.float32]:
        """The backbone's features of the readable images.

        Returns
        -------
        ndarray of float32, of shape (n_readable_images, n_features)
            A row for each row of `to_pandas` whose `status` is "ok", in that order.
        """
        return np.concatenate([*embeddings.embeddings_of(self._audit, self._readable["image_id"])])

    def similar(self, image: AnyImage | int, k: int = 10) -> pd.DataFrame:
        """Find the images of the data set that are most like `image`.

        Parameters
        ----------
        image : str, path, int, bytes, PIL image or array
            A path in the data set or the number of a row of `to_pandas`, which is itself left
            out, or any other image. In an audit of embeddings, a vector stands for another image.
        k : int, default 10
            How many to return.

        Returns
        -------
        DataFrame
            Their rows of `to_pandas`, nearest first, with the cosine in the column `similarity`.

        Raises
        ------
        InputError
            If `image` cannot be found or read, or `k` is under 1.
        """
        if k < 1:
            raise InputError(f"k must be at least 1, not {k}.")
        image_ids, own = self._readable["image_id"], self._row_of(image)
        if own is None:
            query = self._embed(image)
        else:
            (query,) = next(embeddings.embeddings_of(self._audit, image_ids.slice(own, 1)))
        similarity = embeddings.similarities(self._audit, image_ids, query)
        order = np.argsort(-similarity, kind="stable")
        nearest = order[order != own][:k]
        frame = self._frame(self._readable.take(nearest))
        frame.index = np.flatnonzero(self._is_readable)[nearest]
        frame.insert(1, "similarity", similarity[nearest])
        return frame

    def export(
        self,
        folder: Location,
        *,
        format: ExportFormat = "manifest",
        overwrite: bool = False,
        link: bool = False,
        keep_flagged: bool = False,
    ) -> dict[str, Any]:
        """Write the clean manifest or the cleaned data set, by the decisions made up to now.

        Parameters
        ----------
        folder : str or path
            For a data set, it must be empty and outside the source.
        format : {"manifest", "folders", "coco", "yolo"}, default "manifest"
            "manifest" writes `clean` and `findings`, and `objects` if there are boxes, each as
            Parquet and as CSV. The others write the images and their labels, for training code.
        overwrite : bool, default False
            Whether the files of an earlier export may be replaced.
        link : bool, default False
            Make symbolic links to a local source's images, in place of copies.
        keep_flagged : bool, default False
            Leave out only what reviewers have removed, and not what is flagged and undecided.

        Returns
        -------
        dict
            The counts `clean`, `held_back` and `findings`, the paths of the `files`, and whether
            the audit was `accepted`. One that was not may be a remnant of the data set. A data set
            adds the counts of its `images` and `boxes`, how many images were `missing` from the
            source, and `notes` on what is left out.

        Raises
        ------
        InputError
            If a file is in the way, or the folder cannot be written to.
        """
        facts = export(self._audit, Folder.at(folder), overwrite, format, link, keep_flagged)
        for sentence in facts.get("notes", []):
            log.warning("%s", sentence)
        return facts

    def decide(
        self,
        action: Action,
        *paths: ImagePath | Iterable[ImagePath],
        label: object = None,
        issue: str | None = None,
        arrived: bool = False,
        drifted: bool = False,
        boxes: bool = False,
    ) -> Decision:
        """Record a reviewer's decision, as `lvad-ops review` does.

        `export` and training use it at once, and the next audit's results show it.

        Parameters
        ----------
        action : {"keep", "remove", "relabel"}
            Clear an image's findings, leave it out of the data set, or give it another class. No
            file is touched.
        *paths : str, path or int, or lists of those
            Files, folders or boxes, as the results name them, or numbers of rows of `to_pandas`.
            With none, the conditions below choose.
        label : str or number, optional
            The right class, for "relabel".
        issue : str, optional
            Choose only the images and boxes that have this issue.
        arrived, drifted : bool, default False
            Choose only the images that are new since the last accepted audit, or only those of the
            batch that was refused for drift.
        boxes : bool, default False
            Choose the boxes on those images, and not the images.

        Returns
        -------
        Decision
            Its `targets` are the chosen images, and `lvad-ops review undo` takes its `number`.

        Raises
        ------
        InputError
            If a path matches no image, or no image meets the conditions. Nothing is then recorded.
        """
        if action not in get_args(Action):
            raise InputError(f"The action must be keep, remove or relabel, not {action!r}.")
        named = collapse(paths, base_type=os.PathLike)
        choice = decide.Choice(tuple(map(self._path_of, named)), issue, arrived, drifted, boxes)
        if paths and not choice.paths:
            raise InputError("The list of paths is empty, so no images were chosen.")
        made = decide.decide(self._audit, action, choice, getpass.getuser(), as_text(label))
        for sentence in wording.side_effects(made, self.summary, issue):
            log.warning("%s", sentence)
        return made

    def accept(self) -> AuditResult:
        """Waive the drift or the loss that failed the gate, as `lvad-ops accept` does.

        Returns
        -------
        AuditResult
            The revised result, which later audits are compared with. It is still not `accepted` if
            one of your own limits is exceeded.

        Raises
        ------
        InputError
            If there is nothing to waive, or the data set has been audited again since.
        """
        verdict = accept.accept(self._audit, getpass.getuser())
        return AuditResult(StoredAudit.judged_by(self._store, verdict), self._original_labels)

    @cached_property
    def _results(self) -> pa.Table:
        folder, scan = self._store.folder, self._audit.scan
        results = read_table(folder, self._audit.checks.results, AUDIT_RESULTS)
        if scan.has_pixels:
            return results
        as_given = read_table(folder, scan.files, pa.schema([FILES.field("path")]))["path"]
        return results.take(pc.index_in(as_given, results["path"].combine_chunks()))

    @cached_property
    def _is_readable(self) -> pa.ChunkedArray:
        return pc.equal(self._results["status"], "ok")

    @cached_property
    def _readable(self) -> pa.Table:
        return self._results.filter(self._is_readable)

    def _frame(self, table: pa.Table) -> pd.DataFrame:
        frame = table.to_pandas()
        if any(not isinstance(label, str) for label in self._original_labels.values()):
            for name in frame.columns.intersection(["label", "source_label", "suggested_label"]):
                labels = table[name].to_pylist()
                frame[name] = np.array([self._original_labels.get(x, x) for x in labels], object)
        return frame

    def _path_of(self, image: str | os.PathLike[str] | int) -> str:
        """A number stands for that row of the results."""
        if not isinstance(image, int | np.integer):
            return str(image)
        if not -len(self._results) <= image < len(self._results):
            raise InputError(f"The results have no row {image}.")
        return str(self._results["path"][int(image)].as_py())

    def _row_of(self, image: AnyImage | int) -> int | None:
        """The number among the readable rows of the file that `image` names, if it names one."""
        if not isinstance(image, str | os.PathLike | int | np.integer):
            return None
        for path in decide.spellings(self._path_of(image), shown(self._audit.scan.source)):
            if (row := pc.index(self._readable["path"], path).as_py()) >= 0:
                return int(row)
            if (row := pc.index(self._results["path"], path).as_py()) >= 0:
                raise InputError(f"{path} has no embedding: {self._results['reason'][row]}.")
        return None

    def _embed(self, image: Any) -> NDArray[np.float32]:
        if not self._audit.scan.has_pixels:
            (first,) = next(embeddings.embeddings_of(self._audit, self._readable["image_id"][:1]))
            with suppress(TypeError, ValueError):
                if (vector := as_float32(image)).shape == first.shape and np.isfinite(vector).all():
                    return vector
            raise InputError(
                f"Give a row's number or path, or a vector of {len(first)} finite numbers."
            )
        try:
            return embeddings.embed(self._audit, file_bytes(image))
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            raise InputError(f"{image} is neither an image of the audit nor a file.") from None
        except UnreadableImage as error:
            raise InputError(f"The image cannot be read: {error}.") from None

    def _headline(self) -> str:
        return f"Audited {shortened(shown(self._audit.scan.given))} as {self.name}"

    def _rows(self) -> dict[str, str | None]:
        summary, has_pixels = self.summary, self._audit.scan.has_pixels
        embedded = f" ({summary.embedded:,} embedded in this run)" if has_pixels else ""
        depth = f"{summary.bit_depth} bits in use in high-bit-depth files"
        clean = f" in {self._latest('clean.parquet')}" if self.accepted else ""
        return {
            "Layout": wording.layout(summary),
            "Images": f"{summary.images:,}{embedded}",
            "Splits": wording.splits(summary),
            "Classes": wording.classes(summary),
            "Bit depth": depth if summary.bit_depth else None,
            "Flagged": phrases.part_of(summary.flagged, summary.images),
            "Issues": wording.issue_counts(summary.issues),
            "Boxes": wording.boxes(summary.boxes) if summary.boxes else None,
            "Unreadable": f"{summary.unreadable:,}" if has_pixels else None,
            "Skipped": f"{summary.skipped:,}" if summary.skipped else None,
            "Removed": f"{summary.removed:,} of those, by review" if summary.removed else None,
            "Source": gate_wording.source_change(summary),
            "Changes": wording.changes(summary.changes) if summary.changes else None,
            "Drift": wording.drift(summary.drift) if summary.drift else None,
            "Lost": wording.loss(summary.loss),
            "Held back": f"{summary.held_back:,} new images" if summary.held_back else None,
            "Mislabelled": wording.noisy_classes(summary),
            "Confused": wording.confused_pairs(summary),
            "Alike": wording.alike_classes(summary),
            "Note": "\n".join(filter(None, [*summary.notes, wording.too_small(summary)])),
            "Results": self._latest("audit.parquet"),
            "Objects": self._latest("objects.parquet") if summary.boxes else None,
            "Clean": f"{summary.clean:,}{clean}",
            "Report": self._latest("audit.html"),
        }

    def _pictures(self) -> list[Picture]:
        gallery = Gallery(self._store, self._report)
        boxes = gallery.span("boxes:flagged")[: PICTURES_SHOWN // 2]
        worst = gallery.tiles([*boxes, *gallery.span("all")[: PICTURES_SHOWN - len(boxes)]])
        return [
            Picture(jpeg, tile["path"], tile["explanation"] or f"Not flagged: {tile['score']:.1f}")
            for tile, jpeg in zip(
                worst, self._audit.features.column("thumbnail", worst), strict=True
            )
        ]
