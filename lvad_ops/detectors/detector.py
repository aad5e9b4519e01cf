"""A trained scorer with its threshold: what a model version holds, and what Python users call."""

from __future__ import annotations

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from PIL import Image

from lvad_ops.detectors import scorer
from lvad_ops.detectors.classifier import ClassifierScorer
from lvad_ops.detectors.patch import PatchScorer
from lvad_ops.errors import InputError, UnreadableImage
from lvad_ops.folder import Folder
from lvad_ops.images.decode import THUMBNAIL_SIDE, Picture, decode, probe
from lvad_ops.images.depth import Depths, Need, main_depth, model_depths, settle
from lvad_ops.images.frames import Size, frame_size, to_frame
from lvad_ops.images.reading import content_id
from lvad_ops.methods import holdout
from lvad_ops.methods.calibration import Calibration, calibrate, images_needed
from lvad_ops.methods.cutpaste import Images, Sample, make_samples
from lvad_ops.progress import Progress
from lvad_ops.settings import RetrainSettings
from lvad_ops.store.models import Models
from lvad_ops.store.records import Record
from lvad_ops.store.store import Store

File = str | os.PathLike[str]

_SCORERS: dict[str, type[scorer.Scorer]] = {"patch": PatchScorer, "classifier": ClassifierScorer}


class _Header(Record):
    detector: Literal["patch", "classifier"]
    backbone: str
    frame: Size
    bit_depth: int | None
    # For each sample type that it trained on. Older models lack it.
    bit_depths: Depths | None = None
    calibration: Calibration
    # The scorer's heat at an ordinary place, and at the hottest place that good images reach.
    usual_heat: float
    high_heat: float


@dataclass(frozen=True)
class Finding:
    score: float
    flagged: bool
    # Of the upright original's shape (height, width). 0 is ordinary; good parts seldom pass 1.
    heatmap: NDArray[np.float32]


class DefectDetector:
    """Get one from `train`, `load` or `live`."""

    def __init__(self, header: _Header, state: scorer.State) -> None:
        self._header, self._state = header, state
        self._scorer = _SCORERS[header.detector](header.backbone, state)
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
    def train(cls, good: Iterable[File], settings: RetrainSettings | None = None) -> Self:
        """Train on files of good parts. Some are held out to set the threshold."""
        settings = settings or RetrainSettings()
        paths, needs = {}, {}
        for path in map(Path, good):
            image = content_id(data := path.read_bytes())
            with _naming(path):
                paths[image], needs[image] = path, probe(data).need
        if len(paths) < holdout.MIN_IMAGES:
            raise InputError(
                f"Training needs {holdout.MIN_IMAGES} distinct images, not {len(paths)}."
            )
        settled = settle(Counter(filter(None, needs.values())))
        roles = {image: holdout.role_by_hash(image) for image in sorted(paths)}
        roles |= holdout.top_up(roles, images_needed(settings.false_alarm_rate))
        chosen = [i for i in roles if roles[i] == "train"][: settings.max_train_images]
        chosen += [i for i in roles if roles[i] != "train"][: settings.max_train_images]

        def read(image: str, side: int) -> Picture:
            bit_depth = settled.shown[need] if (need := needs[image]) else None
            with _naming(paths[image]):
                return decode(paths[image].read_bytes(), side=side, bit_depth=bit_depth)

        glanced = (read(image, THUMBNAIL_SIDE) for image in chosen)
        signatures, sizes = zip(*((p.signature, (p.width, p.height)) for p in glanced), strict=True)
        original = holdout.originals(signatures, [*map(min, sizes)], [roles[i] for i in chosen])
        distinct = [image for number, image in enumerate(chosen) if original[number] == number]
        training = [image for image in distinct if roles[image] == "train"]
        if len(training) < 2:
            raise InputError("The images are nearly all copies of each other.")
        frame = frame_size(sizes, settings.image_size)
        frames, held_out_frames = (
            np.stack([to_frame(read(image, max(frame)).image, frame) for image in part])
            for part in (training, [image for image in distinct if roles[image] != "train"])
        )
        made = make_samples(
            frames, settings.cutpaste, settings.samples, settings.seed, settings.t1, settings.t2
        )
        return cls.from_samples(
            frames, made.samples, held_out_frames, settings, bit_depths=settled.depths
        )[0]

    @classmethod
    def from_samples(
        cls,
        frames: Images,
        samples: list[Sample],
        held_out: Images,
        settings: RetrainSettings,
        bit_depth: int | None = None,
        checkpoints: scorer.Checkpoints | None = None,
        bit_depths: Depths | None = None,
    ) -> tuple[Self, list[float]]:
        """The detector, and its loss at each step."""
        kind = _SCORERS[settings.detector]
        state, losses = kind.train(frames, samples, settings, checkpoints)
        Progress("Setting the threshold")
        scores, heatmaps = kind(settings.backbone, state).score(held_out)
        if not np.isfinite(scores).all():
            raise InputError(
                "Training gave scores that are not finite. Check the backbone's weights."
            )
        header = _Header(
            detector=settings.detector,
            backbone=settings.backbone,
            frame=(frames.shape[2], frames.shape[1]),
            bit_depth=main_depth(bit_depths) if bit_depths else bit_depth,
            bit_depths=bit_depths,
            calibration=calibrate(scores, settings.false_alarm_rate),
            usual_heat=float(np.median(heatmaps)),
            high_heat=calibrate(heatmaps.max(axis=(1, 2)), settings.false_alarm_rate).threshold,
        )
        return cls(header, state), losses

    @classmethod
    def live(cls, name: str, store: File) -> Self:
        """The live model of `name` in a store, such as `~/.lvad-ops/store`."""
        folder = Folder.at(store)
        version = Models(Store(folder), name).live()
        if version is None:
            raise InputError(f"{name} has no live model in {folder}.")
        return cls.from_bytes(folder.read(version.model))

    def inspect(self, image: File | bytes) -> Finding:
        """Judge an image file, or its bytes."""
        data = image if isinstance(image, bytes) else Path(image).read_bytes()
        picture = decode(data, side=max(self.frame), bit_depth=self.depth_for)
        (score,), (heatmap,) = self.score_frames(to_frame(picture.image, self.frame)[None])
        size = (picture.width, picture.height)
        stretched = Image.fromarray(heatmap).resize(size, Image.Resampling.BILINEAR)
        return Finding(float(score), float(score) > self.threshold, np.asarray(stretched))

    def depth_for(self, need: Need, otherwise: int | None = None) -> int:
        """The bit depth that an image is read at: the model's, if it has one for that sample type.

        If not, it is `otherwise`, or else the image's own.
        """
        depths = model_depths(self._header.bit_depths, self.bit_depth, {need: 1})
        return depths.get(need.sample_type) or otherwise or need.depth

    def score_frames(self, frames: Images) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Scores and coarse heatmaps, for pixels that already have the size `frame`."""
        scores, heatmaps = self._scorer.score(frames)
        usual, high = self._header.usual_heat, self._header.high_heat
        return scores, (heatmaps - usual) / max(high - usual, 1e-6)

    def save(self, path: File) -> None:
        """Write a safetensors file that needs nothing else to run."""
        Path(path).write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: File) -> Self:
        return cls.from_bytes(Path(path).read_bytes())

    def to_bytes(self) -> bytes:
        header = torch.tensor(list(self._header.to_bytes()), dtype=torch.uint8)
        return scorer.to_bytes({**self._state, "header": header})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        state = safetensors.torch.load(data)
        return cls(_Header.from_bytes(state.pop("header").numpy().tobytes(), "The model"), state)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnreadableImage as error:
        raise InputError(f"{path}: {error}") from error
