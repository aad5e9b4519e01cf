"""Defaults that the methods share with the settings. Importing them loads no numerical library."""

from typing import Final, Literal

LVADMethod = Literal["neighbourhood", "paper"]
Normalization = Literal["instance", "ergodic"]

LVAD_METHOD: Final = "neighbourhood"
NORMALIZATION: Final = "instance"
MAX_CLUSTERS: Final = 300
# The share of points that define what is normal. The rest may all be anomalies.
CORE_SHARE: Final = 0.7
OUTLIER_THRESHOLD: Final = 4.5
# With fewer distinct points, a median and its spread say too little to accuse one.
MIN_TO_JUDGE: Final = 8

DRIFT_FALSE_ALARM_RATE: Final = 0.05
# Of a picture's quality.
MEASURES: Final = ("contrast", "light", "shade", "sharpness")

CutPasteKind = Literal["conditional", "plain"]
