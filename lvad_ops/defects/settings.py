"""The settings of retrainings and inspections."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from lvad_ops.methods import defaults
from lvad_ops.settings import Device, GateSettings, ScanSettings, Settings, Share

DetectorKind = Literal["ensemble", "patch", "classifier"]

CNN_BACKBONE = "resnet18.tv_in1k"
# The defaults that the detectors "patch" and "classifier" have in place of the ensemble's.
_CNN_DEFAULTS = {"backbone": CNN_BACKBONE, "image_size": 320, "samples": 3000}


class RetrainSettings(Settings):
    """The settings of a defect detector's training and of its gate.

    Parameters
    ----------
    label : str, optional
        The label of the good images. By default "good", or the only one.
    false_alarm_rate : float, default 0.05
        The share of good parts that may be flagged. It must be under 0.5.
    tolerance : float, default 0.02
        How much lower a candidate's AUROC may be than the live or the best earlier model's.
    min_auroc : float, default 0.6
        The least AUROC with which a candidate goes live. Chance is 0.5, and 0 turns this off.
    preset : {"fast"}, optional
        "fast" is the detector "patch": several times as quick, but weak on textures.
    detector : {"ensemble", "patch", "classifier"}, default "ensemble"
        "ensemble" joins a ViT and a CNN, and learns from known defects too. "patch" has only the
        CNN. "classifier" is the paper's detector.
    cutpaste : {"conditional", "plain"}, default "conditional"
        How pseudo-defects are made. "plain" suits images that have no similar pairs.
    samples : int, default 1500
        The number of pseudo-defects. The other detectors' default is 3000.
    t1, t2 : float, optional
        The least SSIM of a pair of images, and the SSIM to the original under which a paste
        counts. By default, both are found from the data.
    image_size : int, default 392
        Images keep their shape, and are resized to about this many pixels squared. The other
        detectors' default is 320.
    backbone : str, default "vit_small_patch14_reg4_dinov2.lvd142m"
        The name of a timm CNN or ViT. The other detectors' default is "resnet18.tv_in1k".
    weights : path, optional
        A local file to load in place of the backbone's published weights. The ensemble then has
        this one backbone. If neither a backbone nor a detector is named, the detector is "patch".
    steps : int, optional
        Optimiser steps. By default 600, 700 for "patch" and 400 for "classifier".
    seed : int, default 0
        Seeds the pseudo-defects and the training.
    device : str, default "auto"
        "cpu", "cuda" or such as "cuda:1". "auto" is the first GPU if there is one. The ensemble
        always runs on the processor.
    max_train_images : int, default 800
        A larger set is sampled, which bounds time and memory.

    Raises
    ------
    pydantic.ValidationError
        If a setting is unknown or out of range. It is a `ValueError`.

    Examples
    --------
    >>> from lvad_ops import RetrainSettings
    >>> settings = RetrainSettings(false_alarm_rate=0.01)
    >>> settings.false_alarm_rate, settings.detector
    (0.01, 'ensemble')
    """

    label: str | None = None
    """The label of the good images. By default `good`, or the only one."""
    max_train_images: int = Field(800, ge=8, le=10_000)
    """A larger set is sampled, which bounds time and memory."""
    image_size: int = Field(392, ge=64, le=1024)
    """Frames keep their shape, and are resized to about this many pixels squared."""
    cutpaste: defaults.CutPasteKind = "conditional"
    samples: int = Field(1500, ge=10, le=100_000)
    t1: Share | None = None
    """The least SSIM of a pair. By default, from the data."""
    t2: Share | None = None
    """A paste counts if its SSIM to the original is below this. By default, from the data."""
    preset: Literal["fast"] | None = None
    detector: DetectorKind = "ensemble"
    backbone: str = Field("vit_small_patch14_reg4_dinov2.lvd142m", min_length=1)
    weights: Path | None = None
    steps: int | None = Field(None, ge=1)
    """Optimiser steps. By default, the detector's own number."""
    seed: int = Field(0, ge=0, lt=2**32)
    device: Device = "auto"
    false_alarm_rate: float = Field(0.05, gt=0, lt=0.5)
    tolerance: Share = 0.02
    """How much lower a candidate's AUROC may be than the live or the best earlier model's."""
    min_auroc: Share = 0.6
    """The least AUROC with which any candidate goes live. Chance is 0.5, and 0 turns this off."""

    @model_validator(mode="before")
    @classmethod
    def _follow_detector(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        if given.get("preset") and given.get("detector", "patch") != "patch":
            raise ValueError("the preset fast is the detector patch, so give only one of them")
        # A weights file with no backbone is a ResNet-18's.
        if given.get("preset") or (given.get("weights") and "backbone" not in given):
            given = {"detector": "patch"} | given
        return given if given.get("detector", "ensemble") == "ensemble" else _CNN_DEFAULTS | given

    @property
    def learns_from_defects(self) -> bool:
        """Whether known defects teach the detector. Otherwise they only judge it."""
        return self.detector == "ensemble"

    @property
    def learns_from_calibration(self) -> bool:
        """Whether the calibration images are remembered too, and each is scored by the others."""
        return self.detector == "ensemble"

    @property
    def frame_stride(self) -> int:
        """A frame's sides are multiples of this, which is the side of a cell of the heatmap."""
        return 14 if self.detector == "ensemble" else 16


class InspectSettings(ScanSettings, GateSettings):
    """The settings of an inspection. The threshold belongs to the model.

    Parameters
    ----------
    max_flagged_share : float, optional
        The gate fails if a larger share of the readable images is flagged.
    max_issue_shares : dict of str to float, default {}
        The same for single issues. An inspection's only issue is "defect".
    max_unreadable_share : float, optional
        The gate fails if a larger share of all images is unreadable. Unset, it fails above half.
    bit_depth : int, optional
        The bits in use in high-bit-depth images of a sample type that the model did not train on.
        By default, it is found from the data.
    device : str, default "auto"
        "cpu", "cuda" or such as "cuda:1". "auto" is the first GPU if there is one.
    layout, exclude, path_column, label_column, split_column, image_folder
        How the source is read, as in `AuditSettings`. So are `keep_masks` and `keep_spellings`.

    Raises
    ------
    pydantic.ValidationError
        If a setting is unknown or out of range. It is a `ValueError`.

    Examples
    --------
    >>> from lvad_ops import InspectSettings
    >>> InspectSettings(max_flagged_share=0.2).max_flagged_share
    0.2
    """

    device: Device = "auto"
