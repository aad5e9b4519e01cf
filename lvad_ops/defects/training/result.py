"""What a training gives its caller."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from lvad_ops.audits.result import AuditResult
from lvad_ops.defects import wording
from lvad_ops.defects.records import SELECTED, Evaluation, Metrics, PseudoDefects, Selection
from lvad_ops.defects.versions import Models, Version
from lvad_ops.errors import InputError
from lvad_ops.report.results import Picture, Result
from lvad_ops.storage.folder import printable
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import read_table

if TYPE_CHECKING:
    import pandas as pd

    from lvad_ops.defects.detectors.detector import DefectDetector


class TrainingResult(Result):
    """The outcome of one training, as `train` returns it.

    Attributes
    ----------
    name : str
        The model's name.
    audit : AuditResult
        The audit of the good images. If its gate failed, nothing was trained.
    trained : bool
        False if the audit's gate failed, or if nothing had changed. In the second case, the other
        attributes describe the last candidate.
    version : str or None
        The candidate's version, such as "v3".
    metrics : Metrics or None
        The candidate's figures on held-out images, such as `auroc` and `false_alarms`.
    promoted : bool
        Whether this run put the candidate live.
    live_version : str or None
        The version that was live when the run ended.
    accepted : bool
        Whether the audit and the candidate both passed their gates.
    breaches : list of str
        A sentence for each reason why either failed.

    Examples
    --------
    >>> import lvad_ops
    >>> result = lvad_ops.train("parts/good", name="parts")
    >>> result.version, result.audit.summary.images
    ('v1', 100)
    >>> sorted(set(result.to_pandas().role))
    ['calibration', 'gate', 'train']
    >>> result.detector().threshold == result.to_dict()["threshold"]
    True
    """

    def __init__(
        self, store: Store, audit: AuditResult, evaluation: Evaluation | None, trained: bool
    ) -> None:
        super().__init__(store, audit.name)
        self._evaluation, self._models = evaluation, Models(store, audit.name)
        live = self._models.live_change()
        self.audit, self.trained = audit, trained
        self.version: str | None = evaluation.version if evaluation else None
        self.metrics: Metrics | None = evaluation.candidate if evaluation else None
        self.promoted: bool = trained and self.accepted
        self.live_version: str | None = live.version if live else None

    @property
    def breaches(self) -> list[str]:
        """A sentence for each reason why the audit or the candidate failed its gate."""
        return self._evaluation.breaches if self._evaluation else self.audit.breaches

    def to_dict(self) -> dict[str, Any]:
        """The paths and figures that `lvad-ops train --json` prints, as JSON can hold them."""
        if self._evaluation is None:
            return {**self.audit.to_dict(), "version": None, "promoted": False}
        version, folder = self._candidate(), self._store.folder
        return {
            "name": self.name,
            "version": version.version,
            "promoted": self.promoted,
            "trained": self.trained,
            "live_version": self.live_version,
            "breaches": self.breaches,
            "images": version.images,
            "left_out": self._selection().left_out,
            "variants": self._selection().variants,
            "marked": self._selection().marked,
            "threshold": version.calibration.threshold,
            "promised_rate": version.calibration.promised_rate,
            "worst_case_rate": version.calibration.worst_case_rate,
            "metrics": version.metrics.model_dump(),
            "model": folder.locate(version.model),
            "contact_sheet": folder.locate(self._contact_sheet()),
        }

    def to_pandas(self) -> pd.DataFrame:
        """The images that the candidate was trained, calibrated and judged on.

        Returns
        -------
        DataFrame
            Each image's `path`, `content_id`, `role`, and whether it is `defective`.

        Raises
        ------
        InputError
            If the audit's gate failed, so that there is no candidate.
        """
        images = read_table(self._store.folder, self._selection().images, SELECTED)
        frame = images.select(["content_id", "role", "defective"]).to_pandas()
        places = zip(images["kept_from"].to_pylist(), images["paths"].to_pylist(), strict=True)
        frame.insert(
            0, "path", [kept or printable(os.fsdecode(paths[0])) for kept, paths in places]
        )
        return frame

    def detector(self) -> DefectDetector:
        """Load the candidate, whether or not it went live.

        Returns
        -------
        DefectDetector

        Raises
        ------
        InputError
            If the audit's gate failed, so that there is no candidate.
        """
        from lvad_ops.defects.detectors.detector import DefectDetector

        return DefectDetector.from_bytes(self._store.read(self._candidate().model))

    def _candidate(self) -> Version:
        if self.version is None:
            raise InputError("Nothing was trained, because the audit's gate failed.")
        return self._models.version(self.version)

    def _selection(self) -> Selection:
        return self._store.step(self._candidate().selection, Selection)

    def _contact_sheet(self) -> str:
        return self._store.step(self._candidate().samples, PseudoDefects).contact_sheet

    def _headline(self) -> str:
        if self._evaluation is None:
            return f"{self.audit._headline()}, and trained nothing."
        if not self.trained:
            return f"Nothing has changed since {self.name} {self.version} was trained."
        fate = "is now live" if self.promoted else "was refused"
        return f"Trained {self.name} {self.version}, which {fate}."

    def _rows(self) -> dict[str, str | None]:
        if (compared := self._evaluation) is None:
            return self.audit._rows()
        version = self._candidate()
        images, live, selection = version.images, compared.live, self._selection()
        learnt, held_out = images.get("known_defect", 0), images.get("gate_defect", 0)
        return {
            "Images": f"{images['train']:,} to train, {images['calibration']:,} for the threshold, "
            f"{images['gate']:,} for the gate, {selection.left_out:,} left out",
            "Variants": f"{selection.variants:,} of the audit's outliers recur, and are kept as a "
            "rare variant of the part. If they are not good, remove them in review."
            if selection.variants
            else None,
            "Marked": f"{selection.marked:,} of the images" if selection.marked else None,
            "Defects": f"{learnt:,} to learn from, {held_out:,} for the gate"
            if learnt or held_out
            else None,
            "Threshold": wording.promise(version.calibration, version.settings.false_alarm_rate),
            "Candidate": wording.accuracy(compared.candidate),
            "Against": f"{compared.live_version}: {wording.accuracy(live)}" if live else None,
            "Live": self.live_version or "none",
            "Samples": self._latest("pseudo-defects.jpg") if self.trained else None,
        }

    def _pictures(self) -> list[Picture]:
        if self._evaluation is None:
            return self.audit._pictures()
        caption = "Some of the pseudo-defects. The red frames are not part of them."
        return [Picture(self._store.read(self._contact_sheet()), caption)]
