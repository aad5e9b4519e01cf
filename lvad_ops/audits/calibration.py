"""What is known of the presets' features, so that each flags as much of a clean data set."""

from __future__ import annotations

from dataclasses import dataclass

from lvad_ops.methods.defaults import OUTLIER_THRESHOLD
from lvad_ops.settings import JOINED, PRESETS


@dataclass(frozen=True)
class Calibration:
    """The parameters of `LVAD` that depend on the features. `benchmarks.threshold` checks them."""

    threshold: float = OUTLIER_THRESHOLD
    unrelated_similarity: float | None = None


_BY_PRESET = {
    "fast": Calibration(4.0),
    "balanced": Calibration(4.0, 0.2),
    "accurate": Calibration(4.0, 0.22),
}


def calibration_of(backbone: str, image_size: int | None) -> Calibration:
    """That of the preset which has these features, or else LVAD's defaults."""
    for name, preset in PRESETS.items():
        if (backbone, image_size) == (preset["backbone"], preset.get("image_size")):
            return _BY_PRESET[name]
    return _BY_PRESET["balanced"] if backbone == JOINED else Calibration()
