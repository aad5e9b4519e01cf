"""Scores the same held-out images and defects with several detectors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from operator import itemgetter

import numpy as np
from more_itertools import chunked
from PIL import Image

from lvad_ops.cores import enough_for_all_cores
from lvad_ops.defects.detectors.detector import DefectDetector
from lvad_ops.defects.training.selected import selected_frames
from lvad_ops.errors import InputError, Unavailable
from lvad_ops.images.frames import Pixels, to_frame
from lvad_ops.methods import cutpaste
from lvad_ops.methods.roc import LabelledScores
from lvad_ops.progress import Progress
from lvad_ops.scans.pictures import decoded
from lvad_ops.sources.reading import SourceReader, in_reading_order
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Row

# Fixed, so that no setting of a candidate's can make its own test easier.
PSEUDO_DEFECTS = 240
PSEUDO_DEFECT_SEED = 20_220_101

# Whether an image is "good", a "defect" or "pseudo", and the image as each detector sees it.
Case = tuple[str, list[Pixels]]


def score_labelled(
    rows: list[Row], folder: Folder, detectors: list[DefectDetector]
) -> list[LabelledScores]:
    """Return each detector's scores for the labelled images that can be read."""
    return _score(_labelled_cases(rows, folder, detectors), detectors, len(rows))


def score_pseudo_defects(
    store: Store, rows: list[Row], source: Folder, detectors: list[DefectDetector]
) -> list[LabelledScores]:
    """Return each detector's scores for good images and for pseudo-defects made from them."""
    return _score(
        _pseudo_cases(store, rows, source, detectors), detectors, len(rows) + PSEUDO_DEFECTS
    )


def _at_depth_of(detector: DefectDetector, rows: list[Row]) -> list[Row]:
    """Set the rows' bit depths to those at which `detector` would inspect them."""
    return [{**r, "bit_depth": partial(detector.depth_for, otherwise=r["bit_depth"])} for r in rows]


def _labelled_cases(
    rows: list[Row], folder: Folder, detectors: list[DefectDetector]
) -> Iterator[Case]:
    rows = in_reading_order(rows)
    streams = [
        decoded(
            _at_depth_of(d, rows),
            SourceReader(folder),
            max(d.frame),
            partial(to_frame, size=d.frame),
        )
        for d in detectors
    ]
    for row, *decodings in zip(rows, *streams, strict=True):
        if all(pixels is not None for _, pixels in decodings):
            yield "defect" if row["defective"] else "good", [pixels for _, pixels in decodings]


def _pseudo_cases(
    store: Store, rows: list[Row], source: Folder, detectors: list[DefectDetector]
) -> Iterator[Case]:
    # Pasted at the larger of the two frames: enlarging would blur what one detector sees.
    size = max((detector.frame for detector in detectors), key=lambda frame: frame[0] * frame[1])
    loaded = [
        selected_frames(store, _at_depth_of(d, rows), source, size, "held-out") for d in detectors
    ]
    if any(ids != loaded[0][0] for ids, _ in loaded):
        raise Unavailable(f"The held-out images in {source} changed while they were being read.")
    frames = loaded[0][1]
    try:
        made = cutpaste.conditional(frames, PSEUDO_DEFECTS, PSEUDO_DEFECT_SEED)
    except InputError:
        # A few held-out images may have no similar pair, although the training images do.
        made = cutpaste.plain(frames, PSEUDO_DEFECTS, PSEUDO_DEFECT_SEED)

    def for_each_detector(picture: Callable[[Pixels], Pixels]) -> list[Pixels]:
        return [
            to_frame(Image.fromarray(picture(own_frames)), detector.frame)
            for detector, (_, own_frames) in zip(detectors, loaded, strict=True)
        ]

    yield from (("good", for_each_detector(itemgetter(number))) for number in range(len(frames)))
    yield from (("pseudo", for_each_detector(sample.render)) for sample in made.samples)


def _score(
    cases: Iterable[Case], detectors: list[DefectDetector], total: int
) -> list[LabelledScores]:
    progress = Progress("Evaluating", total)
    kinds: list[str] = []
    columns: list[list[float]] = [[] for _ in detectors]
    for batch in chunked(cases, enough_for_all_cores()):
        kinds += [kind for kind, _ in batch]
        for number, detector in enumerate(detectors):
            frames = np.stack([inputs[number] for _, inputs in batch])
            columns[number] += detector.score_frames(frames)[0].tolist()
        progress.advance(len(batch))
    is_good = np.array([kind == "good" for kind in kinds], bool)
    return [
        LabelledScores(np.array(column)[is_good], np.array(column)[~is_good]) for column in columns
    ]
