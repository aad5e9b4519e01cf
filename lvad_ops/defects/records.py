"""The records and tables of a retraining's steps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, Field

from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.methods.appearance import Baseline
from lvad_ops.methods.calibration import Calibration
from lvad_ops.scans.records import WORK, BitDepths
from lvad_ops.storage.records import Record, Step

SELECTED = pa.schema(
    [
        *WORK,
        # Good images are "train", "calibration" or "gate", and known defects are "known_defect" or
        # "gate_defect". The user's labelled images are "validation".
        ("role", pa.string()),
        ("defective", pa.bool_()),
        # Set for a marked image or a known defect: what it was called where it was found. Its
        # `paths` are then the store's copy.
        ("kept_from", pa.string()),
    ]
)

# Boxes are in pixels of the frame size that the step's record gives.
SAMPLES = pa.schema(
    {
        "target": pa.string(),
        "donor": pa.string(),
        **dict.fromkeys(["top", "left", "height", "width", "from_top", "from_left"], pa.int32()),
        "jitter": pa.int64(),
        "pair_ssim": pa.float64(),
        "paste_ssim": pa.float64(),
    }
)


class Selection(Step):
    """The record of the step that chooses a retraining's images and gives each its role."""

    kind = "select"

    audit: str
    source: str
    validation: str | None
    label: str | None
    bit_depth: int | None
    bit_depths: BitDepths | None = None
    frame: tuple[int, int]
    settings: RetrainSettings
    roles: dict[str, int]
    # The number of images that the audit flagged, or that are copies of a held-out image.
    left_out: int
    # The audit's outliers that were kept as rare variants, and the images that reviewers marked.
    variants: int = 0
    marked: int = 0
    # A digest of the images and the settings. Equal digests would train equal models.
    digest: str

    @property
    def images(self) -> str:
        return self.file("images.parquet")


class PseudoDefects(Step):
    """The record of the step that makes pseudo-defects, with its SSIM thresholds `t1` and `t2`."""

    kind = "cutpaste"

    selection: str
    frame: tuple[int, int]
    count: int
    t1: float | None
    t2: float | None

    @property
    def samples(self) -> str:
        return self.file("samples.parquet")

    @property
    def contact_sheet(self) -> str:
        return self.file("contact-sheet.jpg")


class Training(Step):
    """The record of the step that trains a model and calibrates its threshold."""

    kind = "train"

    selection: str
    samples: str
    model_digest: str
    calibration: Calibration
    losses: list[float]
    # The scores that the threshold was set from. The first release did not keep them.
    good_scores: list[float] = Field(default_factory=list)

    @property
    def model(self) -> str:
        return self.file("model.safetensors")


class Rethresholding(Step):
    """The record of a model's copy with another threshold. It lies in the run that trained it."""

    kind = "threshold"

    @property
    def model(self) -> str:
        return self.file("model.safetensors")


class Appearance(Record):
    """How a model's training images are lit and framed, for its inspections to compare with."""

    baseline: Baseline


def appearance_path(model: str) -> str:
    """Return the store path of the `Appearance` that belongs to the model file at `model`."""
    return f"{model.rpartition('/')[0]}/appearance.json"


class Metrics(BaseModel):
    """How well one model separates defects from good images that it was not trained on."""

    good_images: int
    false_alarms: int
    defects: int
    # These are measured on labelled defects, and are None without any.
    auroc: float | None
    recall: float | None
    # These are measured on pseudo-defects, where there are no labelled defects or too few.
    pseudo_auroc: float | None
    pseudo_recall: float | None

    @classmethod
    def of(cls, good: Sequence[float], defects: Sequence[float], threshold: float) -> Self:
        """Measure a model by its scores for good images and for real defects."""
        # Every Airflow process imports this module, and the import below takes a second.
        from lvad_ops.methods.roc import LabelledScores

        scores = LabelledScores(np.array(good), np.array(defects))
        return cls(
            good_images=len(good),
            false_alarms=scores.false_alarms(threshold),
            defects=len(defects),
            auroc=scores.auroc if len(defects) and len(good) else None,
            recall=scores.recall(threshold) if len(defects) else None,
            pseudo_auroc=None,
            pseudo_recall=None,
        )

    @property
    def gate_auroc(self) -> float:
        """The AUROC that the gate compares: on labelled defects, if there are any."""
        return (self.auroc if self.defects else self.pseudo_auroc) or 0.0

    @property
    def gate_recall(self) -> float:
        """The recall that the gate compares: on labelled defects, if there are any."""
        return (self.recall if self.defects else self.pseudo_recall) or 0.0


class BestVersions(BaseModel):
    """The versions with the best AUROC and the best recall, which are often one version."""

    auroc: str
    recall: str


class Evaluation(Step):
    """The record of a candidate's comparison with the live model and the best earlier versions."""

    kind = "evaluate"

    version: str
    digest: str
    # The change of the live model that the candidate was compared with; 0 if there was none.
    against_change: int
    live_version: str | None
    candidate: Metrics
    live: Metrics | None
    breaches: list[str]
    # Evaluations from before the gate had a floor and references lack the fields below.
    min_auroc: float | None = None
    # The best earlier live versions, on the same images. The live model is not repeated here.
    references: dict[str, Metrics] = Field(default_factory=dict)
    # The references of later candidates, should this one go live.
    best: BestVersions | None = None
    # The candidate's scores on held-out good images and real defects, to judge other thresholds by.
    good_scores: list[float] = Field(default_factory=list)
    defect_scores: list[float] = Field(default_factory=list)

    @property
    def accepted(self) -> bool:
        return not self.breaches


class Promotion(Step):
    """The record of the step that makes an accepted candidate the live model."""

    kind = "promote"

    evaluation: str
    version: str
