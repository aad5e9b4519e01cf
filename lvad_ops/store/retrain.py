"""The manifests and tables of a retraining's steps."""

from __future__ import annotations

import pyarrow as pa
from pydantic import BaseModel

from lvad_ops.methods.calibration import Calibration
from lvad_ops.settings import RetrainSettings
from lvad_ops.store.audit import WORK
from lvad_ops.store.records import Step
from lvad_ops.store.scan import BitDepths

# `role` is "train", "calibration", "gate", or "validation" for the user's labelled images.
SELECTED = pa.schema([*WORK, ("role", pa.string()), ("defective", pa.bool_())])

# Boxes are in pixels of the frame size that the step's manifest gives.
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
    # Flagged by the audit, or copies of an image that is held out.
    left_out: int
    # Of the images and the settings: equal digests would train equal models.
    digest: str

    @property
    def images(self) -> str:
        return self.file("images.parquet")


class PseudoDefects(Step):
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
    kind = "train"

    selection: str
    samples: str
    model_digest: str
    calibration: Calibration
    losses: list[float]

    @property
    def model(self) -> str:
        return self.file("model.safetensors")


class Metrics(BaseModel):
    good_images: int
    false_alarms: int
    defects: int
    # On labelled defects; absent without any.
    auroc: float | None
    recall: float | None
    # On pseudo-defects, which stand in where there are no labelled ones.
    pseudo_auroc: float | None
    pseudo_recall: float | None

    @property
    def ranking(self) -> float:
        """The AUROC that the gate compares."""
        return self.pseudo_auroc or self.auroc or 0

    @property
    def caught(self) -> float:
        """The recall that the gate compares."""
        return self.pseudo_recall or self.recall or 0


class Evaluation(Step):
    kind = "evaluate"

    version: str
    digest: str
    # The change of the live model that the candidate was compared with; 0 if there was none.
    against_change: int
    live_version: str | None
    candidate: Metrics
    live: Metrics | None
    breaches: list[str]

    @property
    def accepted(self) -> bool:
        return not self.breaches


class Promotion(Step):
    kind = "promote"

    evaluation: str
    version: str
