"""The settings of retrainings and inspections."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import Field

from lvad_ops.methods import defaults
from lvad_ops.settings import Device, GateSettings, ScanSettings, Settings, Share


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
    detector : {"patch", "classifier"}, default "patch"
        "patch" scores each place in the image. "classifier" is the paper's detector.
    cutpaste : {"conditional", "plain"}, default "conditional"
        How pseudo-defects are made. "plain" suits images that have no similar pairs.
    samples : int, default 3000
        The number of pseudo-defects.
    t1, t2 : float, optional
        The least SSIM of a pair of images, and the SSIM to the original under which a paste
        counts. By default, both are found from the data.
    image_size : int, default 320
        Images keep their shape, and are resized to about this many pixels squared.
    backbone : str, default "resnet18.tv_in1k"
        The name of a convolutional timm model.
    weights : path, optional
        A local file to load in place of the backbone's published weights.
    steps : int, optional
        Optimiser steps. By default 700, or 400 for the classifier.
    seed : int, default 0
        Seeds the pseudo-defects and the training.
    device : str, default "auto"
        "cpu", "cuda" or such as "cuda:1". "auto" is the first GPU if there is one.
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
    (0.01, 'patch')
    """

    label: str | None = None
    """The label of the good images. By default `good`, or the only one."""
    max_train_images: int = Field(800, ge=8, le=10_000)
    """A larger set is sampled, which bounds time and memory."""
    image_size: int = Field(320, ge=64, le=1024)
    """Frames keep their shape, and are resized to about this many pixels squared."""
    cutpaste: defaults.CutPasteKind = "conditional"
    samples: int = Field(3000, ge=10, le=100_000)
    t1: Share | None = None
    """The least SSIM of a pair. By default, from the data."""
    t2: Share | None = None
    """A paste counts if its SSIM to the original is below this. By default, from the data."""
    detector: Literal["patch", "classifier"] = "patch"
    backbone: str = Field("resnet18.tv_in1k", min_length=1)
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
