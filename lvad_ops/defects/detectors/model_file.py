"""The safetensors file that holds a detector. Reading and writing it needs no torch."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from lvad_ops.defects.settings import DetectorKind
from lvad_ops.errors import InputError
from lvad_ops.images.depth import Depths
from lvad_ops.images.frames import Size
from lvad_ops.methods.calibration import Calibration
from lvad_ops.storage.records import Record

Tensors = dict[str, NDArray[Any]]


class Header(Record):
    """All that a detector has beside its tensors."""

    detector: DetectorKind
    backbone: str
    frame: Size
    bit_depth: int | None
    # For each sample type that it trained on. Older models lack it.
    bit_depths: Depths | None = None
    calibration: Calibration
    # The scorer's heat at an ordinary place, and at the hottest place that good images reach.
    usual_heat: float
    high_heat: float

    @property
    def heat_range(self) -> float:
        """The scorer's heat that one unit of a heatmap stands for."""
        return max(self.high_heat - self.usual_heat, 1e-6)


def write(header: Header, tensors: Tensors) -> bytes:
    return safetensors.numpy.save({**tensors, "header": np.frombuffer(header.to_bytes(), np.uint8)})


def read(data: bytes) -> tuple[Header, Tensors]:
    """Parse a detector's file, or raise `InputError`."""
    try:
        tensors = safetensors.numpy.load(data)
        header = tensors.pop("header").tobytes()
        is_detector = "detector" in json.loads(header)
    except (safetensors.SafetensorError, KeyError, ValueError):
        is_detector = False
    if not is_detector:
        raise InputError("The file is not a defect detector, or is damaged.")
    return Header.from_bytes(header, "The model"), tensors
