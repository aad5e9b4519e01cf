"""Scores a scan's images with the live model, reusing the scores that it has already given."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
from more_itertools import chunked, peekable

from lvad_ops.backbones.devices import computing_on
from lvad_ops.cores import enough_for_all_cores
from lvad_ops.defects.inspection.accuracy import measure_accuracy
from lvad_ops.defects.inspection.records import (
    INSPECTED,
    REGIONS,
    Inspection,
    InspectionSummary,
    ScoreCache,
)
from lvad_ops.defects.inspection.regions import regions_of
from lvad_ops.defects.inspection.warnings import find_warnings
from lvad_ops.defects.versions import Models, Version
from lvad_ops.errors import NothingToDo
from lvad_ops.gates.limits import count_results
from lvad_ops.images.decode import DECODER_VERSION
from lvad_ops.images.depth import model_depths
from lvad_ops.images.frames import Pixels, to_frame
from lvad_ops.progress import Progress
from lvad_ops.scans import cached
from lvad_ops.scans.bit_depth import at_model_depth
from lvad_ops.scans.completion import complete_scan, latest_attempt
from lvad_ops.scans.first_reading import FirstReading, keys_of
from lvad_ops.scans.pictures import decoded
from lvad_ops.scans.records import FILES, IDENTITIES, INDEX, WORST_FIRST, Scan
from lvad_ops.sources.reading import SourceReader
from lvad_ops.storage.folder import Folder, shown
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Relation, Row, Workspace

if TYPE_CHECKING:
    from lvad_ops.defects.detectors.detector import DefectDetector

PREVIEW_SIDE = 320


def inspect(store: Store, scan: Scan, source: Folder, device: str = "auto") -> Inspection:
    """Score the scanned images that the live model has not yet seen, and commit all results.

    Raise `NothingToDo` if the name has no live model.
    """
    name = store.run_of(scan).name
    version = Models(store, name).live()
    if version is None:
        raise NothingToDo(f"{name} has no live model yet. Train one first.")
    key = f"{version.weights[:32]}-{DECODER_VERSION}"
    cache, location = ScoreCache(store, key), store.new_step(scan.run_location, Inspection)
    attempt, scan = location.rpartition("/")[2], latest_attempt(store, scan)
    scorer = _Scorer(store, version, SourceReader(source), cache, attempt, device)
    with Workspace() as db:

        def read_files(scanned: Scan) -> Relation:
            listed = db.read(store.folder, scanned.files, FILES)
            return at_model_depth(db, listed, version.bit_depths, version.bit_depth)

        files = read_files(scan)
        search = cached.search_cache(db, store, scan, files, cache, Inspection)
        first_reading = FirstReading(
            db.batches("FROM keys", keys=keys_of(db, search.cached)),
            model_depths(version.bit_depths, version.bit_depth, {}),
            is_fixed=True,
        )
        work = cached.with_unread(db, cached.as_work(db, files, search.missing), files)
        identities = db.from_rows(IDENTITIES, scorer.score(db, work, first_reading))
        if scan.unread:
            scan = complete_scan(db, store, scan, identities)
            files = read_files(scan)
        images = cached.locate_images(
            db,
            files,
            cache,
            search.parts,
            attempt,
            lambda wanted: list(scorer.score(db, cached.as_work(db, files, wanted))),
        )
        new = db.table(
            "FROM images WHERE starts_with(part, $attempt) AND error IS NULL",
            images=images,
            attempt=attempt,
        )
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
        accuracy = measure_accuracy(db, results, store, version)
        # Defects that are filed as such explain their flags.
        has_defects = accuracy is not None and accuracy.defects > 0
        step = Inspection(
            location=location,
            scan=scan.location,
            version=version.version,
            cache_key=key,
            promised_rate=version.calibration.promised_rate,
            summary=InspectionSummary(
                **dict(count_results(db, results)),
                scored=db.count(new),
                threshold=version.calibration.threshold,
            ),
            warnings=[] if has_defects else find_warnings(db, results, new, store, version, cache),
            accuracy=accuracy,
        )
        db.write(store.folder, step.index, INDEX, images, "image_id")
        flagged = db.rows(
            "FROM images SEMI JOIN (FROM results WHERE flagged) USING (image_id) "
            'ORDER BY part, "row"',
            images=images,
            results=results,
        )
        inspected = db.table(
            "FROM results LEFT JOIN regions USING (image_id)",
            results=results,
            regions=db.from_rows(REGIONS, regions_of(flagged, cache)),
        )
        db.write(store.folder, step.results, INSPECTED, inspected, WORST_FIRST)
    return store.commit(step)


@dataclass
class _Scorer:
    """Scores images into the cache parts of one attempt. It loads the model when it first must."""

    store: Store
    version: Version
    reader: SourceReader
    cache: ScoreCache
    attempt: str
    device: str
    parts_written: int = 0

    def score(
        self, db: Workspace, work: Relation, first_reading: FirstReading | None = None
    ) -> Iterator[Row]:
        """Score the rows of WORK, and yield the identities of those that were unread."""
        if not (count := db.count(work)):
            return
        with computing_on(self.device):
            detector, progress = self._detector, Progress("Inspecting images", count)
            prepare, side = partial(to_frame, size=detector.frame), max(detector.frame)
            rows = db.rows("FROM work ORDER BY paths", work=work)
            for items in chunked(rows, self.cache.images_per_part):
                pictures = decoded(
                    progress.counting(items),
                    self.reader,
                    side,
                    prepare,
                    PREVIEW_SIDE,
                    first_reading=first_reading,
                )
                if findings := peekable(self._findings(pictures)):
                    self.cache.write(f"{self.attempt}-{self.parts_written}", findings)
                    self.parts_written += 1
                yield from first_reading.take_identities() if first_reading else ()

    @cached_property
    def _detector(self) -> DefectDetector:
        Progress(f"Loading model {self.version.version}")
        from lvad_ops.defects.detectors.detector import DefectDetector

        return DefectDetector.from_bytes(self.store.folder.read(self.version.model))

    def _findings(self, pictures: Iterable[tuple[Row, Pixels | None]]) -> Iterator[Row]:
        for batch in chunked(pictures, enough_for_all_cores()):
            if readable := [(row, pixels) for row, pixels in batch if pixels is not None]:
                scores, heatmaps = self._detector.score_frames(np.stack([p for _, p in readable]))
                for (row, _), score, heatmap in zip(readable, scores, heatmaps, strict=True):
                    row.update(score=float(score), heatmap=list(heatmap))
            yield from (row for row, _ in batch)
