"""A trained scorer with its threshold: what a model version holds, and what Python users call."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast, overload

import numpy as np
from more_itertools import chunked
from numpy.typing import NDArray
from PIL import Image

from lvad_ops.concurrency import threaded_map
from lvad_ops.cores import enough_for_all_cores, usable_cores
from lvad_ops.defects.detectors import model_file
from lvad_ops.defects.detectors.model_file import Header, Tensors
from lvad_ops.defects.detectors.scorer import Checkpoints, Scorer, Trained, TrainingImages
from lvad_ops.defects.settings import DetectorKind, RetrainSettings
from lvad_ops.defects.versions import Models
from lvad_ops.errors import InputError, UnreadableImage
from lvad_ops.images.decode import decode
from lvad_ops.images.depth import Depths, Need, model_depths
from lvad_ops.images.frames import Pixels, Size, stretched, to_frame
from lvad_ops.images.in_memory import AnyImage, file_bytes, is_one_image
from lvad_ops.methods.calibration import Calibration, calibrate
from lvad_ops.methods.cutpaste import Images
from lvad_ops.methods.regions import Box, find_regions
from lvad_ops.progress import Progress
from lvad_ops.storage.folder import Folder, Location
from lvad_ops.storage.store import Store


def _scorer_class(kind: DetectorKind) -> type[Scorer]:
    # Two of these import torch, which takes seconds.
    match kind:
        case "ensemble":
            from lvad_ops.defects.detectors.ensemble.scorer import EnsembleScorer

            return EnsembleScorer
        case "patch":
            from lvad_ops.defects.detectors.patch import PatchScorer

            return PatchScorer
        case "classifier":
            from lvad_ops.defects.detectors.classifier import ClassifierScorer

            return ClassifierScorer


@dataclass(frozen=True)
class Detection:
    """What `DefectDetector.inspect` finds in one image.

    Attributes
    ----------
    score : float
        Higher is more likely a defect. The scores of two models cannot be compared.
    flagged : bool
        Whether the score is above the detector's threshold.
    heatmap : ndarray of float32, of shape (height, width)
        It covers the upright image. It is 0 at an ordinary place, and good parts seldom exceed 1.
    mask : ndarray of bool, of shape (height, width)
        The pixels of its defects. It is all False unless the image is flagged, and then never is.
    boxes : list of Box
        The `x`, `y`, `width`, `height` and `area` of each defect, the hottest first.

    Examples
    --------
    >>> import lvad_ops
    >>> detector = lvad_ops.train("parts/good", name="parts").detector()
    >>> detection = detector.inspect("parts/incoming/002.png")
    >>> detection.flagged == (detection.score > detector.threshold)
    True
    >>> detection.heatmap.shape
    (192, 192)
    """

    score: float
    flagged: bool
    heatmap: NDArray[np.float32]
    # The heatmap as the model gave it, from which an inspection's results have their regions too.
    _coarse: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)

    @property
    def mask(self) -> NDArray[np.bool_]:
        """The pixels that belong to defects."""
        return self._regions[0]

    @property
    def boxes(self) -> list[Box]:
        """The bounds and the area of each defect, the hottest first."""
        return self._regions[1]

    @cached_property
    def _regions(self) -> tuple[NDArray[np.bool_], list[Box]]:
        height, width = self.heatmap.shape
        if not self.flagged:
            return np.zeros((height, width), bool), []
        return find_regions(self.heatmap if self._coarse is None else self._coarse, (width, height))


class DefectDetector:
    """Finds defects on one kind of part, having learnt from photos of good ones.

    Get one from `train`, `load` or `live`, and not from the constructor.

    Attributes
    ----------
    threshold : float
        An image that scores above it is flagged. It can be assigned.
    calibration : Calibration
        How the threshold was set, and its `promised_rate` of false alarms.
    frame : tuple of int
        The width and height that images are resized to.
    bit_depth : int or None
        The bits in use in its training images, if they had more than 8.

    Examples
    --------
    `lvad_ops.samples.parts.make_parts` writes these folders.

    >>> from pathlib import Path
    >>> import numpy as np
    >>> from PIL import Image
    >>> from lvad_ops import DefectDetector
    >>> DefectDetector.train(Path("parts/good").glob("*.png")).save("parts.safetensors")
    >>> detector = DefectDetector.load("parts.safetensors")
    >>> image = Image.open("parts/incoming/002.png")
    >>> detector.inspect(image).heatmap.shape
    (192, 192)
    >>> len(detector.inspect(np.stack([image, image])))
    2
    """

    def __init__(self, header: Header, tensors: Tensors) -> None:
        self._header, self._tensors = header, tensors
        self._scorer = _scorer_class(header.detector)(header.backbone, header.frame, tensors)
        self.frame, self.bit_depth = header.frame, header.bit_depth

    @property
    def calibration(self) -> Calibration:
        """How the threshold was set, and the false-alarm rate that it promises."""
        return self._header.calibration

    @property
    def threshold(self) -> float:
        """An image that scores above it is flagged. It can be assigned, and `save` keeps it.

        No held-out images stand behind an assigned value, so `calibration.images` becomes 0 and
        `calibration.promised_rate` becomes 1, which promises nothing.
        """
        return self.calibration.threshold

    @threshold.setter
    def threshold(self, value: float) -> None:
        if not math.isfinite(value):
            raise InputError(f"The threshold must be a finite number, not {value}.")
        if value != self.threshold:
            assigned = Calibration(threshold=float(value), images=0, rank=1, set_aside=0)
            self._header = self._header.model_copy(update={"calibration": assigned})

    @classmethod
    def train(cls, good: Iterable[Location], settings: RetrainSettings | None = None) -> Self:
        """Train on files of good parts, exactly as `lvad_ops.train` would on a folder of them.

        The files are audited first, and chosen as by `lvad_ops.train`. Nothing is stored,
        and no gate judges the model.

        Parameters
        ----------
        good : iterable of str or path
            At least 10 distinct local image files, in any order.
        settings : RetrainSettings, optional

        Returns
        -------
        DefectDetector

        Raises
        ------
        InputError
            If a file is missing or unreadable, or too few good images remain.
        """
        # That module runs the pipeline's steps, which in turn need this class.
        from lvad_ops.defects.pipeline import train_on_files

        return cls.from_bytes(train_on_files(good, RetrainSettings.model_validate(settings or {})))

    @classmethod
    def live(cls, name: str, store: Location) -> Self:
        """Load a model's live version from a store.

        Parameters
        ----------
        name : str
            The model's name.
        store : str or path
            The store's path or URL, such as "~/.lvad-ops/store".

        Returns
        -------
        DefectDetector

        Raises
        ------
        InputError
            If no version of that name is live.
        """
        folder = Folder.at(store)
        version = Models(Store(folder), name).live()
        if version is None:
            raise InputError(f"{name} has no live model in {folder}.")
        return cls.from_bytes(folder.read(version.model))

    @overload
    def inspect(self, image: Location | bytes | Image.Image) -> Detection: ...
    @overload
    def inspect(self, image: list[Any] | tuple[Any, ...] | Iterator[Any]) -> list[Detection]: ...
    @overload
    def inspect(self, image: NDArray[Any]) -> Detection | list[Detection]: ...

    def inspect(self, image: AnyImage | Iterable[AnyImage]) -> Detection | list[Detection]:
        """Score one image, or a batch of them.

        Parameters
        ----------
        image : str, path, bytes, PIL image, array, or an iterable of those
            An array has the shape (height, width) or (height, width, channels), in RGB or RGBA
            order, so OpenCV's BGR must be reversed. It holds uint8, uint16 or floats. An array of
            shape (n_images, height, width, channels) is a batch. Images may have any size, and EXIF
            orientation is applied.

        Returns
        -------
        Detection, or for a batch a list of Detection in its order

        Raises
        ------
        InputError
            If the value is no image, or an array has another shape or type.
        LvadOpsError
            If a file is damaged or is not an image.
        OSError
            If a file cannot be opened.
        """
        if is_one_image(image):
            return self._inspect_batch([cast(AnyImage, image)])[0]
        # Pixels are copied as they come, since a camera may yield the same buffer for each frame.
        images = (
            each if isinstance(each, str | os.PathLike) else file_bytes(each)
            for each in cast(Iterable[AnyImage], image)
        )
        batches = chunked(images, enough_for_all_cores())
        return [detection for batch in batches for detection in self._inspect_batch(batch)]

    def _inspect_batch(self, images: Iterable[AnyImage]) -> list[Detection]:
        def read(image: AnyImage) -> tuple[Pixels, Size]:
            try:
                picture = decode(file_bytes(image), side=max(self.frame), bit_depth=self.depth_for)
            except UnreadableImage as error:
                if isinstance(image, str | os.PathLike):
                    raise UnreadableImage(f"{image}: {error}") from error
                raise
            return to_frame(picture.image, self.frame), (picture.width, picture.height)

        frames, sizes = zip(*threaded_map(read, images, threads=usable_cores()), strict=True)
        scores, heatmaps = self.score_frames(np.stack(frames))
        return [
            Detection(
                float(score), float(score) > self.threshold, stretched(heatmap, size), heatmap
            )
            for score, heatmap, size in zip(scores, heatmaps, sizes, strict=True)
        ]

    def depth_for(self, need: Need, otherwise: int | None = None) -> int:
        """The bit depth that an image is read at: the model's, if it has one for that sample type.

        If not, it is `otherwise`, or else the image's own.
        """
        depths = model_depths(self._header.bit_depths, self.bit_depth, {need: 1})
        return depths.get(need.sample_type) or otherwise or need.depth

    def score_frames(self, frames: Images) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Score pixels that already have the size `frame`.

        Parameters
        ----------
        frames : ndarray of uint8, of shape (n_images, height, width, 3)

        Returns
        -------
        scores : ndarray of shape (n_images,)
        heatmaps : ndarray of shape (n_images, rows, columns)
            They are coarser than the frames.
        """
        scores, heatmaps = self._scorer.score(frames)
        return scores, (heatmaps - self._header.usual_heat) / self._header.heat_range

    def save(self, path: Location) -> None:
        """Write a safetensors file that holds the whole detector, with its backbone.

        Parameters
        ----------
        path : str or path
            A local file, which is replaced if it exists.
        """
        Path(path).expanduser().write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: Location) -> Self:
        """Read a file that `save` wrote, or a version's model file. Nothing is downloaded.

        Parameters
        ----------
        path : str or path

        Returns
        -------
        DefectDetector

        Raises
        ------
        InputError
            If the file is not a detector.
        """
        return cls.from_bytes(Path(path).expanduser().read_bytes())

    def to_bytes(self) -> bytes:
        """The bytes of the file that `save` writes."""
        return model_file.write(self._header, self._tensors)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """As `load`, but from the file's bytes."""
        return cls(*model_file.read(data))

    def export(self, path: Location) -> None:
        """Write one ONNX file with the preprocessing, the memory and the threshold inside.

        Its input `image` is upright uint8 RGB of shape (height, width, 3), of any size. Its outputs
        are `score`, `flagged` and `heatmap`, as `inspect` gives them.

        Parameters
        ----------
        path : str or path
            A local file, which is replaced if it exists.
        """
        from lvad_ops.defects.detectors.onnx_graphs import standalone

        file = Path(path).expanduser().absolute()
        Progress("Exporting the model")
        graph = standalone(self._scorer.to_onnx(), self._header)
        try:
            Folder.at(file.parent).write(file.name, graph)
        except OSError as error:
            raise InputError(f"Cannot write {file}: {error.strerror}: {error.filename}.") from error


def train_detector(
    images: TrainingImages,
    settings: RetrainSettings,
    checkpoints: Checkpoints | None = None,
    bit_depth: int | None = None,
    bit_depths: Depths | None = None,
) -> tuple[bytes, Calibration, Trained]:
    """Train and calibrate a detector, and return its file with what the training found.

    The bit depths are those that the images were read at, overall and for each sample type.
    """
    trained = _scorer_class(settings.detector).train(images, settings, checkpoints)
    if not np.isfinite(trained.scores).all():
        raise InputError("Training gave scores that are not finite. Check the backbone's weights.")
    rate = settings.false_alarm_rate
    header = Header(
        detector=settings.detector,
        backbone=settings.backbone,
        frame=images.frame,
        bit_depth=bit_depth,
        bit_depths=bit_depths,
        calibration=calibrate(trained.scores, rate),
        usual_heat=float(np.median(trained.heatmaps)),
        high_heat=calibrate(trained.heatmaps.max(axis=(1, 2)), rate).threshold,
    )
    return model_file.write(header, trained.tensors), header.calibration, trained
