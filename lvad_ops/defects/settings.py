"""The settings of retrainings and inspections."""

from __future__ import annotations

from pathlib import Path
from typing import Literal

from pydantic import Field

from lvad_ops.methods import defaults
from lvad_ops.settings import GateSettings, ScanSettings, Settings, Share


class RetrainSettings(Settings):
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
    false_alarm_rate: float = Field(0.05, gt=0, lt=0.5)
    tolerance: Share = 0.02
    """How much lower a candidate's AUROC may be than the live or the best earlier model's."""
    min_auroc: Share = 0.6
    """The least AUROC with which any candidate goes live. Chance is 0.5, and 0 turns this off."""


class InspectSettings(ScanSettings, GateSettings):
    """The settings of an inspection's steps."""
