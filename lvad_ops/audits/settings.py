"""The settings of an audit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from lvad_ops.audits.checks import registry
from lvad_ops.audits.checks.base import Check
from lvad_ops.errors import InputError
from lvad_ops.methods import defaults
from lvad_ops.settings import FeatureSettings, GateSettings, ScanSettings, Settings, Share


class _CheckSettings(Settings):
    """A base class, so that these fields are validated before the limits that refer to them."""

    checks: dict[str, dict[str, Any]] = {}
    """Your own checks by import path, and the built-in ones by name, each with its settings."""
    ignore: tuple[str, ...] = ()
    """Issues that are not to be raised."""

    @field_validator("checks", mode="before")
    @classmethod
    def _name_checks(cls, given: Any) -> Any:
        """A list may hold import paths, subclasses of `Check`, and instances of those."""
        if isinstance(given, Mapping):
            return given
        named: dict[Any, dict[str, Any]] = {}
        for check in given if isinstance(given, list | tuple) else [given]:
            if isinstance(check, Check):
                name = registry.name_of(type(check))
                options = check.model_dump(mode="json", exclude_unset=True)
            else:
                name, options = registry.name_of(check) if isinstance(check, type) else check, {}
            if not isinstance(name, str):
                raise ValueError(f"{check!r} is neither a check nor the import path of one")
            if name in named:
                raise ValueError(f"{name} is given more than once")
            named[name] = options
        return named

    @field_validator("checks")
    @classmethod
    def _validate_built_in_checks(cls, checks: registry.CheckOptions) -> registry.CheckOptions:
        """Users' own checks are not imported here, as they may be heavy or only on the workers."""
        try:
            registry.built_in_checks(checks)
        except InputError as error:
            raise ValueError(str(error)) from None
        return checks

    @field_validator("ignore", "max_issue_shares", check_fields=False)
    @classmethod
    def _name_only_known_issues(cls, issues: Any, info: ValidationInfo) -> Any:
        if info.data.get("checks", {}).keys() <= registry.BUILT_IN.keys():
            known = registry.titles_of(registry.built_in_checks({}))
            for issue in sorted(set(issues) - known.keys()):
                raise ValueError(_no_such_issue(issue, known))
        for issue in sorted(set(issues) & set(info.data.get("ignore", ()))):
            raise ValueError(f"{issue} is ignored, so a limit on it could not be checked")
        return issues


class AuditSettings(GateSettings, _CheckSettings, FeatureSettings, ScanSettings):
    """The settings of an audit. They cannot be changed once made.

    Parameters
    ----------
    threshold : float, optional
        The score above which an image is an outlier. A lower one flags more. By default, it is 4
        with a preset's features, and else 4.5.
    checks : list or dict, default {}
        Your own checks, as a list of import paths, subclasses of `Check` or their instances. A
        dict gives the settings of each, by its import path or by the name of a built-in check:
        "labels", "outliers", "quality", "sizes", "duplicates" or "boxes". These always run.
    ignore : sequence of str, default ()
        Issues that are not raised.
    max_flagged_share : float, optional
        The gate fails if a larger share of the readable images is flagged.
    max_issue_shares : dict of str to float, default {}
        The same for single issues, such as `{"leak": 0}`.
    max_unreadable_share : float, optional
        The gate fails if a larger share of all images is unreadable. Unset, it fails above half,
        and that can be waived.
    max_drift : float, default 0.1
        The gate fails if a larger share of the new images is unlike the known ones. 1 turns this
        off.
    max_lost_share : float, default 0.3
        The gate fails if a larger share of the accepted images is gone. 1 turns this off.
    layout : str, default "auto"
        "folders", "flat", "archives", "manifest", "imagefolder", "parquet", "webdataset", "coco" or
        "yolo", in place of the one that is detected. With "flat", folders are not classes.
    exclude : str or sequence of str, default ()
        Patterns as in a .gitignore file, for the files and folders to skip.
    path_column, label_column, split_column : str, optional
        The columns or fields that hold these, if they do not have the usual names.
    image_folder : str, optional
        Where a label file's paths start, relative to that file's folder.
    keep_masks, keep_spellings : bool, default False
        Read segmentation masks as images; keep classes apart whose names differ only in case.
    preset : {"fast", "balanced", "accurate"}, optional
        The defaults of `backbone` and `image_size`: ResNet-18 at 128 pixels, the joined features,
        or those at 224 pixels. Unset, it is "balanced", but a data set that began with ResNet-50
        alone as the default keeps that.
    backbone : str, default "resnet50+dinov2"
        The name of the timm model that embeds the images. The default joins two of them.
    weights : path, optional
        A local file to load in place of the backbone's published weights. Unless `backbone` is
        given, it is for ResNet-50, or for ResNet-18 with "fast" and DINOv2-small with "accurate".
    image_size : int, optional
        The side that images are resized to. By default, the one that the weights were made for,
        and for the joined features 182, or 112 if a data set's first images were mostly small.
    precision : {"auto", "float32", "bfloat16", "int8"}, default "auto"
        On a processor, "auto" is int8 for the default and the presets' backbones, and else float32.
    device : str, default "auto"
        "cpu", "cuda" or such as "cuda:1". "auto" is the first GPU if there is one.
    bit_depth : int, optional
        The bits in use in high-bit-depth images. By default, it is found from the data.
    method : {"neighbourhood", "paper"}, default "neighbourhood"
    n_clusters : int, default 300
    normalization : {"instance", "ergodic"}, default "instance"
        These three are those of `LVAD`.
    max_fit_images : int, default 6000
        A larger class is fitted on a sample of this size. All its images are scored.
    shard_size : int, default 5000
        The new images for each of Airflow's extraction tasks.

    Raises
    ------
    pydantic.ValidationError
        If a setting is unknown or out of range. It is a `ValueError`.

    Examples
    --------
    >>> from lvad_ops import AuditSettings
    >>> settings = AuditSettings(preset="fast", checks={"quality": {"dark": 0.5}})
    >>> settings.backbone, settings.load_checks()["quality"].dark
    ('resnet18.tv_in1k', 0.5)
    """

    method: defaults.LVADMethod = defaults.LVAD_METHOD
    n_clusters: int = Field(defaults.MAX_CLUSTERS, ge=1)
    normalization: defaults.Normalization = defaults.NORMALIZATION
    max_fit_images: int = Field(6000, ge=defaults.MIN_TO_JUDGE)
    """A larger class is fitted on a sample of this size. All its images are scored."""
    threshold: float | None = None
    """The score above which an image is an outlier."""
    max_drift: Share = 0.1
    """Drift is large, and fails the gate, if more of the new images are unlike the known ones."""
    max_lost_share: Share = 0.3
    """The gate fails if more of the accepted images are gone, and no new ones replace them."""

    def load_checks(self) -> dict[str, Check]:
        """Import the checks, and give each its settings.

        Returns
        -------
        dict of str to Check
            The built-in checks by their names, and then your own by their import paths.

        Raises
        ------
        InputError
            If a check cannot be loaded, or none raises an issue that is ignored or limited.
        """
        checks = registry.load_checks(self.checks)
        known = registry.titles_of(checks.values())
        for issue in sorted({*self.ignore, *self.max_issue_shares} - known.keys()):
            raise InputError(f"{_no_such_issue(issue, known)}.")
        return checks


def _no_such_issue(issue: str, known: Mapping[str, str]) -> str:
    return f"No check raises the issue {issue!r}. The issues are: {', '.join(known)}"
