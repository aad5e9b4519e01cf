"""Scores a scan's images with the live model, reusing the scores that it has already given."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from more_itertools import chunked

from lvad_ops.defects.inspection.records import Inspection, InspectionSummary, ScoreCache
from lvad_ops.defects.inspection.warnings import find_warnings
from lvad_ops.defects.versions import Models, Version
from lvad_ops.errors import NothingToDo
from lvad_ops.gates.limits import count_results
from lvad_ops.images.decode import DECODER_VERSION
from lvad_ops.images.frames import to_frame
from lvad_ops.progress import Progress
from lvad_ops.scans import cached
from lvad_ops.scans.bit_depth import at_model_depth
from lvad_ops.scans.pictures import decoded
from lvad_ops.scans.records import FILES, INDEX, RESULTS, WORST_FIRST, Scan
from lvad_ops.sources.reading import SourceReader
from lvad_ops.storage.folder import Folder, shown
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Row, Workspace

PREVIEW_SIDE = 320


def inspect(store: Store, scan: Scan, source: Folder, device: str = "auto") -> Inspection:
    """Score the scanned images that the live model has not yet seen, and commit all results.

    Raise `NothingToDo` if the name has no live model.
    """
    name = store.run_of(scan).name
    version = Models(store, name).live()
    if version is None:
        raise NothingToDo(f"{name} has no live model yet. Train one first.")
    key = f"{version.model_digest[:32]}-{DECODER_VERSION}"
    cache, location = ScoreCache(store, key), store.new_step(scan.run_location, Inspection)
    attempt = location.rpartition("/")[2]
    with Workspace() as db:
        files = db.read(store.folder, scan.files, FILES)
        files = at_model_depth(db, files, version.bit_depths, version.bit_depth)
        work = cached.find_missing(db, files, cache, cached.last_start(store, scan, Inspection))
        scored = 0
        if db.count(work):
            # Importing torch takes seconds, which a run with nothing new to score is spared.
            from lvad_ops.backbones.hardware import computing_on

            with computing_on(device):
                scored = _score(db, work, store, version, source, cache, attempt)
        images = cached.locate_images(db, files, cache, attempt)
        results = db.table(
            """
            SELECT files.*, score, coalesce(score > $threshold, false) AS flagged,
                   if(flagged, ['defect'], []) AS issues,
                   NULL::VARCHAR AS suggested_label, NULL::VARCHAR AS duplicate_group
            FROM files LEFT JOIN images USING (image_id)
            """,
            files=cached.final_statuses(db, files, images),
            images=images,
            threshold=version.calibration.threshold,
        )
        cached.require_an_image(db, results, shown(scan.given))
        step = Inspection(
            location=location,
            scan=scan.location,
            version=version.version,
            cache_key=key,
            promised_rate=version.calibration.promised_rate,
            summary=InspectionSummary(
                **dict(count_results(db, results)),
                scored=scored,
                threshold=version.calibration.threshold,
            ),
            warnings=find_warnings(db, results, work, store, version, cache),
        )
        db.write(store.folder, step.index, INDEX, images, "image_id")
        db.write(store.folder, step.results, RESULTS, results, WORST_FIRST)
    return store.commit(step)


def _score(
    db: Workspace,
    work: Relation,
    store: Store,
    version: Version,
    source: Folder,
    cache: ScoreCache,
    attempt: str,
) -> int:
    """Score the images of `work` into the cache, and return how many of them were readable."""
    Progress(f"Loading model {version.version}")
    from lvad_ops.backbones.inference import enough_for_all_cores
    from lvad_ops.defects.detectors.detector import DefectDetector

    detector = DefectDetector.from_bytes(store.folder.read(version.model))
    progress = Progress("Inspecting images", db.count(work))
    prepare, reader = partial(to_frame, size=detector.frame), SourceReader(source)

    def findings(items: list[Row]) -> Iterator[Row]:
        pictures = decoded(items, reader, max(detector.frame), prepare, PREVIEW_SIDE)
        for batch in chunked(pictures, enough_for_all_cores()):
            if readable := [(row, pixels) for row, pixels in batch if pixels is not None]:
                scores, heatmaps = detector.score_frames(np.stack([p for _, p in readable]))
                for (row, _), score, heatmap in zip(readable, scores, heatmaps, strict=True):
                    row.update(score=float(score), heatmap=list(heatmap))
            yield from (row for row, _ in batch)
            progress.advance(len(batch))

    scored = 0
    missing = db.rows("FROM work ORDER BY paths", work=work)
    for number, items in enumerate(chunked(missing, cache.images_per_part)):
        cache.write(f"{attempt}-{number}", findings(items))
        scored += cache.images_in(f"{attempt}-{number}") or 0
    return scored
