"""What an inspection gives its caller."""

from __future__ import annotations

import getpass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lvad_ops import phrases
from lvad_ops.defects import wording
from lvad_ops.defects.drawing import heat_overlay
from lvad_ops.defects.inspection.marking import Marked, mark_paths
from lvad_ops.defects.inspection.records import INSPECTED, Inspection, InspectionSummary, ScoreCache
from lvad_ops.defects.marks import MarkKind
from lvad_ops.defects.records import Metrics
from lvad_ops.errors import InputError
from lvad_ops.gates.records import Verdict
from lvad_ops.images.frames import stretched
from lvad_ops.methods.regions import Box, find_regions
from lvad_ops.report.gallery import Gallery
from lvad_ops.report.records import Report
from lvad_ops.report.results import PICTURES_SHOWN, Picture, Result
from lvad_ops.scans.records import INDEX, Scan
from lvad_ops.scans.wording import describe_layout
from lvad_ops.storage.folder import shortened, shown
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row, read_table

if TYPE_CHECKING:
    import pandas as pd


class InspectionResult(Result):
    """The outcome of one inspection, as `inspect` returns it.

    Attributes
    ----------
    name, version : str
        The model that judged the images.
    summary : InspectionSummary
        The counts, such as `images`, `flagged` and `unreadable`, and the `threshold`.
    warnings : list of str
        Sentences about the batch as a whole, such as a change of lighting. They fail no gate.
    accuracy : Metrics or None
        If the source has `good/` and other folders of defects: the `auroc`, `recall` and
        `false_alarms` on those of its images that the model did not learn from.
    accepted : bool
        Whether the gate passed.
    breaches : list of str
        A sentence for each reason why it failed.

    Examples
    --------
    >>> import lvad_ops
    >>> _ = lvad_ops.train("parts/good", name="parts")
    >>> result = lvad_ops.inspect("parts/incoming/002.png", name="parts")
    >>> result.to_pandas()[["path", "status"]]
          path status
    0  002.png     ok
    >>> result.heatmap("002.png").shape
    (192, 192)
    """

    def __init__(self, store: Store, verdict: Verdict) -> None:
        super().__init__(store, store.run_of(verdict).name)
        self._verdict, self._report = verdict, store.step(verdict.report, Report)
        self._inspection = store.step(self._report.results, Inspection)
        scan = store.step(self._inspection.scan, Scan)
        self._source, self.is_single_file = shown(scan.given), scan.single_file is not None
        self._scan = scan
        self._cache = ScoreCache(store, self._inspection.cache_key)
        self.version: str = self._inspection.version
        self.summary: InspectionSummary = self._inspection.summary
        self.warnings: list[str] = self._inspection.warnings
        self.accuracy: Metrics | None = self._inspection.accuracy

    @property
    def breaches(self) -> list[str]:
        """A sentence for each reason why the gate failed. It is empty if the gate passed."""
        return self._verdict.breaches

    @property
    def report(self) -> str:
        """The path or URL of the HTML report."""
        return self._store.folder.locate(self._report.page)

    def to_dict(self) -> dict[str, Any]:
        """The paths and counts that `lvad-ops inspect --json` prints, as JSON can hold them."""
        return {
            "name": self.name,
            "source": self._source,
            "report": self.report,
            **self._inspection.facts(self._store.folder),
            "layout": self._scan.layout,
            "notes": self._scan.notes,
            "accepted": self.accepted,
            "breaches": self.breaches,
        }

    def to_pandas(self) -> pd.DataFrame:
        """The results, with a row for every file.

        Returns
        -------
        DataFrame
            Worst first. Its columns include `path`, `status`, `reason`, `score` and `flagged`.
            A flagged image also has its `boxes`, and its `mask` as the bytes of a PNG file.
        """
        return self._results.to_pandas()

    def heatmap(self, path: str) -> NDArray[np.float32]:
        """Where an image looks defective.

        Parameters
        ----------
        path : str
            The image, as the results name it.

        Returns
        -------
        ndarray of float32, of shape (height, width)
            It is 0 at an ordinary place, and good parts seldom exceed 1.

        Raises
        ------
        InputError
            If the inspection has no readable image at `path`.
        """
        image = self._image(path)
        return stretched(self._coarse_heatmap(image), (image["width"], image["height"]))

    def mask(self, path: str) -> NDArray[np.bool_]:
        """Which pixels of an image belong to its defects.

        Parameters
        ----------
        path : str
            The image, as the results name it.

        Returns
        -------
        ndarray of bool, of shape (height, width)
            It is all False unless the image is flagged, and then it never is.
        """
        return self._regions(path)[0]

    def boxes(self, path: str) -> list[Box]:
        """The bounds and the area of each defect on an image.

        Parameters
        ----------
        path : str
            The image, as the results name it.

        Returns
        -------
        list of Box
            The hottest first. A flagged image has at least one, and any other has none.
        """
        return self._regions(path)[1]

    def mark(self, kind: MarkKind, *paths: str, by: str | None = None) -> Marked:
        """Say what images truly are, for the next training, the threshold and the gate.

        Their files are copied into the store, so the marks outlive the folder.

        Parameters
        ----------
        kind : {"good", "defective", "clear"}
            "clear" takes a mark back.
        *paths : str
            Images or folders, as the results name them.
        by : str, optional
            Who decided. By default, the user who runs this process.

        Returns
        -------
        Marked

        Raises
        ------
        InputError
            If a path names no readable image. Nothing is marked then.
        """
        by = by or getpass.getuser()
        return mark_paths(self._store, self.name, kind, paths, by, self._inspection)

    def _regions(self, path: str) -> tuple[NDArray[np.bool_], list[Box]]:
        image = self._image(path)
        if not image["flagged"]:
            return np.zeros((image["height"], image["width"]), bool), []
        return find_regions(self._coarse_heatmap(image), (image["width"], image["height"]))

    def _coarse_heatmap(self, image: Row) -> list[list[float]]:
        index = read_table(self._store.folder, self._inspection.index, INDEX)
        place = index.filter(pc.field("image_id") == image["image_id"]).to_pylist()
        return list(self._cache.column("heatmap", place)[0])

    def _image(self, path: str) -> Row:
        wanted = (pc.field("path") == str(path)) & (pc.field("status") == "ok")
        for image in self._results.filter(wanted).to_pylist():
            return dict(image)
        raise InputError(f"The inspection has no readable image at {path}.")

    @cached_property
    def _results(self) -> pa.Table:
        return read_table(self._store.folder, self._inspection.results, INSPECTED)

    def _headline(self) -> str:
        return f"Inspected {shortened(self._source)} with {self.name} {self.version}"

    def _rows(self) -> dict[str, str | None]:
        summary, rate = self.summary, self._inspection.promised_rate
        return {
            "Layout": None if self.is_single_file else self._layout(),
            "Images": f"{summary.images:,} ({summary.scored:,} scored in this run)",
            "Flagged": f"{phrases.part_of(summary.flagged, summary.images)}; about {rate:.1%} of "
            "good parts are expected to be",
            "Accuracy": wording.accuracy(self.accuracy) if self.accuracy else None,
            "Unreadable": f"{summary.unreadable:,}",
            "Skipped": f"{summary.skipped:,}" if summary.skipped else None,
            "Note": "\n".join(self._scan.notes),
            "Results": self._latest("inspection.parquet"),
            "Report": self._latest("inspection.html"),
            "Warning": " ".join(self.warnings),
        }

    def _layout(self) -> str:
        scan, labels = self._scan, pc.count_distinct(self._results["label"]).as_py()
        return describe_layout(scan.layout, scan.manifest is not None, scan.archives, labels)

    def _pictures(self) -> list[Picture]:
        gallery = Gallery(self._store, self._report)
        worst = gallery.tiles(gallery.span("all")[:PICTURES_SHOWN])
        previews, heatmaps = (self._cache.column(name, worst) for name in ("thumbnail", "heatmap"))
        return [
            Picture(
                jpeg,
                tile["path"],
                f"{'Defect' if tile['flagged'] else 'Not flagged'}: {tile['score']:.1f}",
                heat_overlay(heatmap),
            )
            for tile, jpeg, heatmap in zip(worst, previews, heatmaps, strict=True)
        ]
