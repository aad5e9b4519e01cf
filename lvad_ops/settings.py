"""Everything that a user can set, validated, with each default stated once."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator
from slugify import slugify

from lvad_ops.errors import InputError
from lvad_ops.folder import shown, to_url
from lvad_ops.methods import defaults

Share = Annotated[float, Field(ge=0, le=1)]
Precision = Literal["float32", "bfloat16", "int8"]
Issue = Literal[
    "label", "outlier", "blank", "dark", "bright", "blurry", "leak", "duplicate", "near_duplicate"
]
# In the order that they are shown.
ISSUES: tuple[Issue, ...] = get_args(Issue)
COPY_ISSUES: tuple[Issue, ...] = ("leak", "duplicate", "near_duplicate")

PRESETS = {
    "fast": {"backbone": "resnet18.tv_in1k", "image_size": 128},
    "accurate": {"backbone": "vit_small_patch14_dinov2.lvd142m", "image_size": 224},
}

# A name becomes part of a DAG id, an asset's name and a path in the store.
_NAME = re.compile(r"(?=.{1,100}$)[A-Za-z0-9]+(?:[._-][A-Za-z0-9]*)*", re.DOTALL)


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name) or ".." in name:
        raise InputError(
            f"{name!r} cannot be a name. Use up to 100 ASCII letters, digits, '-', '_' and "
            "single dots, beginning with a letter or digit."
        )
    return name


def default_name(source: str | os.PathLike[str]) -> str:
    """The source's last part and a digest of the whole, so that two sources never share a name."""
    url = to_url(source)
    last_part = slugify(shown(url).rpartition("/")[2], max_length=40) or "images"
    return f"{last_part}-{hashlib.sha256(url.encode()).hexdigest()[:8]}"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ScanSettings(Settings):
    bit_depth: int | None = Field(None, ge=1, le=32)
    """Bits in use in images that have more than 8. By default, settled from the data."""


class FeatureSettings(Settings):
    preset: Literal["fast", "accurate"] | None = None
    """Gives `backbone` and `image_size` other defaults."""
    backbone: str = Field("resnet50.tv_in1k", min_length=1)
    """A timm model's name."""
    weights: Path | None = None
    """A local file to load in place of the model's published weights."""
    image_size: int | None = Field(None, ge=32, le=1024)
    """The side that whole frames are resized to. By default, the one the weights were made for."""
    precision: Literal[Precision, "auto"] = "auto"
    shard_size: int = Field(5000, ge=1)
    """Images for one extraction task. Each task pays several seconds to load the backbone."""

    @model_validator(mode="before")
    @classmethod
    def _follow_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return PRESETS.get(str(given.get("preset")), {}) | given


class LVADSettings(Settings):
    method: defaults.LVADMethod = defaults.LVAD_METHOD
    n_clusters: int = Field(defaults.MAX_CLUSTERS, ge=1)
    normalization: defaults.Normalization = defaults.NORMALIZATION
    max_fit_images: int = Field(6000, ge=defaults.MIN_TO_JUDGE)
    """A larger class is fitted on a sample of this size. All its images are scored."""


class ScoreSettings(Settings):
    threshold: float = defaults.OUTLIER_THRESHOLD
    """The score above which an image is an outlier."""


class CheckSettings(Settings):
    ignore: tuple[Issue, ...] = ()
    """Issues that are not to be raised."""
    max_drift: Share = 0.1
    """Drift is large, and fails the gate, if more of the new images are unlike the known ones."""
    max_lost_share: Share = 0.3
    """The gate fails if more of the accepted images are gone, and no new ones replace them."""


class GateSettings(Settings):
    max_flagged_share: Share | None = None
    """Of the readable images."""
    max_unreadable_share: Share | None = None
    """Of all images, readable or not. Unset, the gate fails above half, and that can be waived."""
    max_issue_shares: dict[Issue, Share] = {}
    """For an audit: of the readable images, such as `{"leak": 0, "blurry": 0.02}`."""


class AuditSettings(
    GateSettings, CheckSettings, ScoreSettings, LVADSettings, FeatureSettings, ScanSettings
):
    """The settings of all of an audit's steps. Each operator reads its own part."""

    @field_validator("max_issue_shares")
    @classmethod
    def _limit_no_ignored_issue(
        cls, limits: dict[Issue, float], info: ValidationInfo
    ) -> dict[Issue, float]:
        for issue in limits.keys() & set(info.data.get("ignore", ())):
            raise ValueError(f"{issue} is ignored, so a limit on it could not be checked")
        return limits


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


class RetentionSettings(Settings):
    keep_whole_runs: int = Field(14, ge=1)
    """Of each name and pipeline. Older audits lose their galleries and working files."""
    delete_runs_after_days: int | None = Field(None, ge=3, le=100_000)
    """Other runs that are untouched for this long keep only their summaries. By default, never."""


class WorkerSettings(Settings):
    max_cores: int | None = Field(None, ge=1)
    """For all of a machine's tasks together. By default, those that its container may use."""


class Placement(Settings):
    """Where the tasks that run a network go. Each is Airflow's task argument of that name."""

    queue: str | None = None
    pool: str | None = None
    pool_slots: int | None = Field(None, ge=1)
    executor: str | None = None
    executor_config: dict[str, Any] | None = None

    def task_arguments(self) -> dict[str, Any]:
        return {name: value for name, value in self if value is not None}
