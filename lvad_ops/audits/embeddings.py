"""Reads an audit's embeddings back, and searches them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lvad_ops.audits.records import Plan
from lvad_ops.audits.stored import StoredAudit
from lvad_ops.images.decode import THUMBNAIL_SIDE, decode
from lvad_ops.methods.deviation import directions
from lvad_ops.scans.records import INDEX
from lvad_ops.storage.tables import Workspace

Vectors = NDArray[np.float32]


def embeddings_of(audit: StoredAudit, image_ids: pa.ChunkedArray) -> Iterator[Vectors]:
    """The embeddings of these images, in their order and in batches."""
    with Workspace() as db:
        wanted = db.table(
            "FROM wanted JOIN images USING (image_id)",
            wanted=pa.table({"image_id": image_ids, "position": np.arange(len(image_ids))}),
            images=db.read(audit.store.folder, audit.fit.index, INDEX),
        )
        with audit.features.gather(db, wanted) as vectors:
            yield from (batch for _, batch in vectors.batches(0, len(image_ids)))


def similarities(audit: StoredAudit, image_ids: pa.ChunkedArray, query: Vectors) -> Vectors:
    """The cosine of each of these images to `query`, in the space that the audit scores in."""
    (direction,) = directions(query[None])
    return np.concatenate([directions(b) @ direction for b in embeddings_of(audit, image_ids)])


def embed(audit: StoredAudit, data: bytes) -> Vectors:
    """The embedding of an image file that the audit has not seen, by the audit's backbone."""
    from lvad_ops.audits.steps.extract import load_backbone

    plan = audit.store.latest(audit.run.location, Plan)
    assert plan is not None
    backbone = load_backbone(audit.features, plan)
    picture = decode(data, side=max(backbone.side, THUMBNAIL_SIDE), bit_depth=audit.scan.bit_depth)
    ((_, vector),) = backbone.embed([(None, backbone.prepare(picture.image))])
    assert vector is not None
    return vector
