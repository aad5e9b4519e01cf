"""The records and tables of an audit's steps."""

from __future__ import annotations

import pyarrow as pa
from pydantic import BaseModel

from lvad_ops.gates.records import Counts
from lvad_ops.methods.defaults import MEASURES
from lvad_ops.scans.records import INDEX
from lvad_ops.settings import FeatureSettings
from lvad_ops.storage.records import Step

MODEL_CACHE = "cache/lvad"

AUDIT_INDEX = pa.schema(
    [
        *INDEX,
        *((name, pa.float32()) for name in MEASURES),
        # The id of the image that this is a copy of, or else its own.
        ("copy_group", pa.string()),
        # How it differs from that image, if by more than being saved again or resized.
        ("edits", pa.list_(pa.string())),
    ]
)

# What a test has shown of a pair of images, which a digest of their ids stands for.
COMPARISONS = pa.schema(
    {
        "pair": pa.uint64(),
        "test": pa.string(),
        "mismatch": pa.float64(),
        "has_changed": pa.bool_(),
        "edits": pa.list_(pa.string()),
        "direction": pa.int8(),
    }
)

# For each image of each class, the positions of the nearest that scored as normal.
NEIGHBOURS = pa.schema(
    {
        "position": pa.int64(),
        "image_id": pa.string(),
        "label": pa.string(),
        "nearest": pa.list_(pa.int64()),
        # Its embedding in short, by which the pages find similar images.
        "key": pa.binary(),
    }
)


class Plan(Step):
    """The record of an audit's plan, which divides the uncached images into shards."""

    kind = "plan"

    scan: str
    settings: FeatureSettings
    cache_key: str
    images: int
    boxes: int = 0
    shards: int
    # The parts of the cache in which the other images were found.
    searched: list[str] = []
    # Whether ResNet-50 alone stands in for the default features, as the name began with it.
    keeps_resnet: bool | None = None

    @property
    def cached_keys(self) -> str:
        """The images in `searched`. The table exists only if the scan has unread files."""
        return self.file("cached.parquet")

    @property
    def identities(self) -> str:
        """The folder in which the shards record what they learn of the unread files."""
        return self.file("identities/")

    @property
    def part_prefix(self) -> str:
        """The prefix of the names of the cache parts that are written for this plan."""
        return self.attempt

    def work(self, shard: int) -> str:
        """Return the path of the table that lists the images of one shard."""
        return self.file(f"shard-{shard}.parquet")

    def box_work(self, shard: int) -> str:
        """Return the path of the table of one shard's boxes. It exists only if the plan has any."""
        return self.file(f"shard-{shard}-boxes.parquet")


class Extraction(Step):
    """The record of one shard whose images have been embedded into the feature cache."""

    kind = "extract"

    plan: str
    shard: int
    embedded: int


class ClassModel(BaseModel):
    """The outlier model of one class. `model` is the path of its file in the store."""

    label: str | None
    model: str
    # A digest of the images and settings that the model was fitted with.
    inputs: str
    method: str
    fitted_on: int
    too_small: bool


class Fit(Step):
    """The record of the step that groups copies and fits an outlier model to each class."""

    kind = "fit"

    scan: str
    cache_key: str
    backbone: str
    # None for the backbone's usual size.
    image_size: int | None = None
    # As in the plan. It is None where ResNet-50 alone was the default.
    keeps_resnet: bool | None = None
    embedded: int
    classes: list[ClassModel]
    box_classes: list[ClassModel] = []
    # The settings that shaped the models. The first release did not record them.
    shaping: str | None = None
    # The revision of the tests behind `comparisons`, if there is that table.
    compared_by: int | None = None

    @property
    def index(self) -> str:
        return self.file("index.parquet")

    @property
    def comparisons(self) -> str:
        return self.file("comparisons.parquet")


class Scores(Step):
    """The record of the step that gives each image its outlier score."""

    kind = "score"

    fit: str
    threshold: float
    counts: Counts

    @property
    def results(self) -> str:
        return self.file("results.parquet")

    @property
    def neighbours(self) -> str:
        return self.file("neighbours.parquet")

    @property
    def box_results(self) -> str:
        return self.file("box-results.parquet")

    @property
    def box_neighbours(self) -> str:
        return self.file("box-neighbours.parquet")
