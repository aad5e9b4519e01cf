"""The base of all settings, and the settings that several features share."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["float32", "bfloat16", "int8"]
LayoutName = Literal[
    "auto", "folders", "flat", "archives", "manifest", "imagefolder", "parquet", "webdataset",
    "coco", "yolo",
]  # fmt: skip

RESNET, DINOV2 = "resnet50.tv_in1k", "vit_small_patch14_dinov2.lvd142m"
# The name of the default features, which join those of both networks.
JOINED = "resnet50+dinov2"
PRESETS: dict[str, dict[str, Any]] = {
    "fast": {"backbone": "resnet18.tv_in1k", "image_size": 128},
    "balanced": {"backbone": JOINED},
    "accurate": {"backbone": JOINED, "image_size": 224},
}
# The joined features' `image_size`, and the one for images that are mostly within SMALL_IMAGE_SIDE.
JOINED_SIZE, JOINED_SIZE_FOR_SMALL = 182, 112
SMALL_IMAGE_SIDE = 160


def _check_device(device: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", device):
        raise ValueError(f"{device!r} is no device. Use auto, cpu, cuda, or such as cuda:1")
    return device


Device = Annotated[str, AfterValidator(_check_device)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SourceSettings(Settings):
    """What detection cannot know about a source."""

    layout: LayoutName = "auto"
    exclude: tuple[str, ...] = ()
    """Patterns as in a .gitignore file, for the files and folders to leave out."""
    path_column: str | None = Field(None, min_length=1)
    """The column with the images' paths or ids, or in Parquet with the images themselves."""
    label_column: str | None = Field(None, min_length=1)
    split_column: str | None = Field(None, min_length=1)
    image_folder: str | None = Field(None, min_length=1)
    """The folder that a label file's paths start from, relative to that file's own folder."""
    keep_masks: bool = False
    """Read the files that look like segmentation masks as images too."""
    keep_spellings: bool = False
    """Keep apart the classes whose names differ only in case or in outer spaces."""

    @field_validator("exclude", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any) -> Any:
        return (given,) if isinstance(given, str) else given


class ScanSettings(SourceSettings):
    bit_depth: int | None = Field(None, ge=1, le=32)
    """Bits in use in images that have more than 8. By default, found from the data."""


class FeatureSettings(Settings):
    preset: Literal["fast", "balanced", "accurate"] | None = None
    """Gives `backbone` and `image_size` other defaults."""
    backbone: str = Field(JOINED, min_length=1)
    """A timm model's name, or `JOINED`."""
    weights: Path | None = None
    """A local file to load in place of the model's published weights."""
    image_size: int | None = Field(None, ge=32, le=1024)
    """The side that frames are resized to. By default, one that suits the backbone."""
    precision: Literal[Precision, "auto"] = "auto"
    device: Device = "auto"
    shard_size: int = Field(5000, ge=1)
    """Images for one extraction task. Each task pays several seconds to load the backbone."""

    @model_validator(mode="before")
    @classmethod
    def _follow_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        chosen = PRESETS.get(str(given.get("preset")), {}) | given
        if chosen.get("weights") and chosen.get("backbone", JOINED) == JOINED:
            # A file holds one network.
            chosen["backbone"] = DINOV2 if given.get("preset") == "accurate" else RESNET
        return chosen

    def for_small_images(self) -> Self:
        """Return the settings for images that the usual input size would enlarge."""
        if self.image_size or self.backbone != JOINED:
            return self
        return self.model_copy(update={"image_size": JOINED_SIZE_FOR_SMALL})


class GateSettings(Settings):
    max_flagged_share: Share | None = None
    """Of the readable images."""
    max_unreadable_share: Share | None = None
    """Of all images, readable or not. Unset, the gate fails above half, and that can be waived."""
    max_issue_shares: dict[str, Share] = {}
    """For an audit: of the readable images, such as `{"leak": 0, "blurry": 0.02}`."""


class RetentionSettings(Settings):
    keep_whole_runs: int = Field(14, ge=1)
    """Of each name and pipeline. Older audits lose their galleries and working files."""
    delete_runs_after_days: int | None = Field(None, ge=3, le=100_000)
    """Other runs that are untouched for this long keep only their summaries. By default, never."""


class WorkerSettings(Settings):
    max_cores: int | None = Field(None, ge=1)
    """For all of a machine's tasks together. By default, those that its container may use."""


class Placement(Settings):
    """Where Airflow runs the tasks that use a neural network. It is the value of `heavy=`.

    Each parameter is Airflow's task argument of that name. Those left unset follow the DAG.

    Parameters
    ----------
    queue : str, optional
        The queue that the right workers listen to.
    pool : str, optional
        A pool, which must exist.
    pool_slots : int, optional
        How many of the pool's slots each task takes.
    executor : str, optional
        One of the executors that Airflow is configured with.
    executor_config : dict, optional
        Options for that executor, such as a Kubernetes pod override.

    Examples
    --------
    >>> from lvad_ops import Placement
    >>> Placement(queue="gpu", pool="gpus").task_arguments()
    {'queue': 'gpu', 'pool': 'gpus'}
    """

    queue: str | None = None
    pool: str | None = None
    pool_slots: int | None = Field(None, ge=1)
    executor: str | None = None
    executor_config: dict[str, Any] | None = None

    def task_arguments(self) -> dict[str, Any]:
        """The parameters that are set, as keyword arguments for an operator."""
        return {name: value for name, value in self if value is not None}
