"""Scores a scan's images with the live model, reusing the scores that it has already given."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from lvad_ops.concurrency import batched
from lvad_ops.errors import NothingToDo
from lvad_ops.folder import Folder
from lvad_ops.images.decode import DECODER_VERSION
from lvad_ops.images.frames import to_frame
from lvad_ops.progress import Progress
from lvad_ops.stages import outcomes
from lvad_ops.stages.bit_depth import show_at_training_depth
from lvad_ops.stages.inspection_warnings import find_warnings
from lvad_ops.stages.pictures import Row, decoded
from lvad_ops.store.audit import INDEX, RESULTS
from lvad_ops.store.inspection import Inspection, InspectionSummary, ScoreCache
from lvad_ops.store.models import Models, Version
from lvad_ops.store.scan import FILES, Scan
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace, write_batches

PREVIEW_SIDE = 320


def inspect(store: Store, scan: Scan, source: Folder) -> Inspection:
    name = store.run_of(scan).name
    version = Models(store, name).live()
    if version is None:
        raise NothingToDo(f"{name} has no live model yet. Train one first.")
    key = f"{version.model_digest[:32]}-{DECODER_VERSION}"
    cache, location = ScoreCache(store, key), store.new_step(scan.run_location, Inspection)
    attempt = location.rpartition("/")[2]
    with Workspace() as db:
        db.load_file("files", FILES, store.folder, scan.files)
        show_at_training_depth(db, version)
        missing = outcomes.find_missing(db, cache, outcomes.last_start(store, scan, Inspection))
        scored = _score_missing(db, store, version, source, cache, attempt) if missing else 0
        outcomes.locate_images(db, cache, attempt)
        outcomes.join_outcomes(db)
        outcomes.require_an_image(db, "outcomes", str(source))
        db.run(
            """
            CREATE TABLE results AS
            SELECT outcomes.*, score, coalesce(score > $threshold, false) AS flagged,
                   if(flagged, ['defect'], []) AS issues,
                   NULL::VARCHAR AS suggested_label, NULL::VARCHAR AS duplicate_group
            FROM outcomes LEFT JOIN images USING (image_id)
            """,
            threshold=version.calibration.threshold,
        )
        step = Inspection(
            location=location,
            scan=scan.location,
            version=version.version,
            cache_key=key,
            promised_rate=version.calibration.promised_rate,
            summary=InspectionSummary(
                **outcomes.count_results(db), scored=scored, threshold=version.calibration.threshold
            ),
            warnings=find_warnings(
                db, db.named("results"), db.named("work"), store, version, cache
            ),
        )
        write_batches(store.folder, step.index, INDEX, db.batches("FROM images ORDER BY image_id"))
        write_batches(store.folder, step.results, RESULTS, db.batches(outcomes.WORST_FIRST))
    return store.commit(step)


def _score_missing(
    db: Workspace, store: Store, version: Version, source: Folder, cache: ScoreCache, attempt: str
) -> int:
    Progress(f"Loading model {version.version}")
    # Importing torch takes seconds, which a run with nothing new to score is spared.
    from lvad_ops.detectors.detector import DefectDetector
    from lvad_ops.images.inference import enough_for_all_cores

    detector = DefectDetector.from_bytes(store.folder.read(version.model))
    progress = Progress("Inspecting images", db.value("SELECT count(*) FROM work"))
    prepare = partial(to_frame, size=detector.frame)

    def findings(work: list[Row]) -> Iterator[Row]:
        pictures = decoded(work, source, max(detector.frame), prepare, PREVIEW_SIDE)
        for batch in batched(pictures, enough_for_all_cores()):
            if readable := [(row, pixels) for row, pixels in batch if pixels is not None]:
                scores, heatmaps = detector.score_frames(np.stack([p for _, p in readable]))
                for (row, _), score, heatmap in zip(readable, scores, heatmaps, strict=True):
                    row.update(score=float(score), heatmap=list(heatmap))
            yield from (row for row, _ in batch)
            progress.advance(len(batch))

    scored = 0
    missing = db.rows("FROM work ORDER BY image_id")
    for number, work in enumerate(batched(missing, cache.images_per_part)):
        cache.write(f"{attempt}-{number}", findings(work))
        scored += cache.images_in(f"{attempt}-{number}") or 0
    return scored
