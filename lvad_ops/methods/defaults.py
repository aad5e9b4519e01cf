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
# With fewer distinct points, a median and its spread are too uncertain to flag an outlier.
MIN_TO_JUDGE: Final = 8

# A copy differs from its original by up to this share of the picture's detail.
COPY_SHARE_OF_DETAIL: Final = 0.06
# An edited copy's detail correlates with its original's to within this of 1.
COPY_MISMATCH: Final = 0.15
# No setting goes above this.
MOST_COPY_MISMATCH: Final = 0.3
Edit = Literal[
    "mirror", "rotation", "crop", "stretch", "border", "brightness", "grey", "colour", "stamp"
]
# A label is flagged if it is more likely wrong than this. No setting goes under the second value.
LABEL_PROBABILITY: Final = 0.5
LEAST_LABEL_PROBABILITY: Final = 0.1
# An image that lies this far out in the other class too is an outlier in both.
LABEL_DEVIATIONS_THERE: Final = 4.0

DRIFT_FALSE_ALARM_RATE: Final = 0.05
# The measures of image quality.
MEASURES: Final = ("contrast", "light", "shade", "sharpness")

CutPasteKind = Literal["conditional", "plain"]

# In a box with a shorter side, there is too little to tell one class from another.
MIN_BOX_SIDE: Final = 10

# The pages compare embeddings by keys: vectors of so many signed bytes, and of this length.
KEY_WIDTH: Final = 64
KEY_LENGTH: Final = 127
