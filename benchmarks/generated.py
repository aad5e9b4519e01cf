"""An audit of any size from generated features: every step after extraction, and no image file."""

import hashlib
import io

import numpy as np
from PIL import Image

from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import Extraction, Plan
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.steps.check import check
from lvad_ops.audits.steps.fit import fit
from lvad_ops.audits.steps.gate import gate
from lvad_ops.audits.steps.report import report
from lvad_ops.audits.steps.score import score
from lvad_ops.backbones.identity import cache_key
from lvad_ops.concurrency import threaded_map
from lvad_ops.cores import usable_cores
from lvad_ops.gates.records import Verdict
from lvad_ops.images.decode import DECODER_VERSION
from lvad_ops.methods.copies import SIGNATURE_BYTES
from lvad_ops.methods.defaults import MEASURES
from lvad_ops.scans.records import FILES, Scan
from lvad_ops.settings import FeatureSettings
from lvad_ops.storage.parts import TRANSIENT
from lvad_ops.storage.records import Origin
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import to_batches, write_batches

OUTLIER_SHARE = 0.02
# In the order that an audit runs them. Each takes the store, the previous record and the settings.
STEPS = (fit, score, check, report, gate)


def generated_audit(store: Store, name: str, images: int, classes: int, width: int) -> Verdict:
    record, settings = generated_extraction(store, name, images, classes, width)
    # The pages do not depend on the search for edited copies, which takes long.
    settings = settings.model_copy(update={"checks": {"duplicates": {"max_mismatch": 0}}})
    for step in STEPS:
        record = step(store, record, settings)
    return record


def generated_extraction(
    store: Store, name: str, images: int, classes: int, width: int
) -> tuple[list[Extraction], AuditSettings]:
    """Start a run and fill its feature cache. A second call with more images grows the data set."""
    # A distinct backbone name gives each data set a separate cache.
    settings = AuditSettings(backbone=f"generated.{name}")
    ids = [hashlib.sha256(f"{name}{n}".encode()).hexdigest() for n in range(images)]
    last = next(store.steps(name, "audit", Scan), None)
    scan = _scan(store, name, ids, classes)
    cache = FeatureCache(store, cache_key(settings))
    _fill_cache(cache, ids, last.files_found if last else 0, classes, width)
    planned = Plan(
        location=store.new_step(scan.run_location, Plan),
        scan=scan.location,
        settings=FeatureSettings(backbone=settings.backbone),
        cache_key=cache_key(settings),
        images=0,
        shards=1,
    )
    location = store.new_step(store.commit(planned).run_location, Extraction)
    return [Extraction(location=location, plan=planned.location, shard=0, embedded=0)], settings


def _fill_cache(cache: FeatureCache, ids: list[str], first: int, classes: int, width: int) -> None:
    centres = np.random.default_rng(0).standard_normal((classes, width), np.float32)
    # No thumbnail repeats within a row group, so that compression gains no more than on photos.
    thumbnails = [_thumbnail(seed) for seed in range(128)]

    def write_part(start: int) -> None:
        rng = np.random.default_rng([2, start])
        numbers = np.arange(start, min(start + cache.images_per_part, len(ids)))
        belongs = rng.random((len(numbers), 1)) > OUTLIER_SHARE
        noise = rng.standard_normal((len(numbers), width), np.float32)
        vectors = np.square(
            (belongs * (2 * centres[numbers % classes]) + noise).clip(0), dtype="f4"
        )
        rows = (
            {"image_id": ids[n], TRANSIENT: False, "width": 640, "height": 480, "vector": vector}
            | {"thumbnail": thumbnails[n % 128], "signature": rng.bytes(SIGNATURE_BYTES)}
            | dict.fromkeys(MEASURES, 100.0)
            for n, vector in zip(numbers, vectors, strict=True)
        )
        cache.write(f"generated-{start}", rows)

    starts = range(first, len(ids), cache.images_per_part)
    list(threaded_map(write_part, starts, threads=usable_cores()))


def _thumbnail(seed: int) -> bytes:
    rng = np.random.default_rng(seed)
    buffer, noise = io.BytesIO(), rng.integers(0, 256, (15, 20, 3), np.uint8)
    Image.fromarray(noise).resize((160, 120)).save(buffer, "JPEG", quality=70)
    return buffer.getvalue()


def _scan(store: Store, name: str, ids: list[str], classes: int) -> Scan:
    run = store.start_run(name, "audit", Origin(dag_id=name, run_id="generated"))
    step = Scan(
        location=store.new_step(run.location, Scan),
        source="memory://generated",
        manifest=None,
        decoder=DECODER_VERSION,
        decisions=0,
        layout="classes",
        bit_depth=None,
        bit_depth_given=False,
        files_found=len(ids),
        files_read=0,
    )
    files = (
        {"path": f"c{n % classes}/{n}.jpg", "content_id": image, "image_id": image, "status": "ok"}
        | dict.fromkeys(["label", "source_label"], f"c{n % classes}")
        for n, image in enumerate(ids)
    )
    write_batches(store.folder, step.files, FILES, to_batches(files, FILES))
    return store.commit(step)
