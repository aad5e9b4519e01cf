"""Stores the user's own embeddings as a scan and an extraction would have."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.records import Extraction, Plan
from lvad_ops.audits.steps.plan import plan
from lvad_ops.audits.steps.scan import review_so_far
from lvad_ops.errors import InputError
from lvad_ops.scans.records import FILES, Scan
from lvad_ops.settings import FeatureSettings
from lvad_ops.sources import folder_names
from lvad_ops.storage.parts import TRANSIENT
from lvad_ops.storage.records import Run
from lvad_ops.storage.store import Store
from lvad_ops.storage.tables import Workspace, read_batches, write_batches

_ROWS = pa.schema(map(FILES.field, ["path", "content_id", "source_label", "split"]))


@dataclass(frozen=True)
class GivenEmbeddings:
    """The arguments of `audit_embeddings`, validated, with labels, splits and paths as text."""

    vectors: NDArray[np.float32]
    paths: list[str]
    labels: list[str | None]
    splits: list[str | None]
    # Each label as the user gave it, by its text.
    original_labels: dict[str, Any]

    @classmethod
    def of(
        cls,
        X: ArrayLike,
        labels: Iterable[Any] | None,
        splits: Iterable[Any] | None,
        paths: Iterable[Any] | None,
    ) -> Self:
        try:
            vectors = as_float32(X)
        except (TypeError, ValueError) as error:
            raise InputError(f"X must be an array of numbers: {error}") from None
        if vectors.ndim != 2 or not len(vectors) or vectors.shape[1] < 2:
            raise InputError(f"X must have the shape (images, features), not {vectors.shape}.")
        if len(broken := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
            raise InputError(f"Row {broken[0]} of X is not finite; {len(broken):,} rows are not.")
        count = len(vectors)
        given_labels = _column(labels, "labels", count)
        given_splits = map(as_text, _column(splits, "splits", count))
        names = [
            as_text(path)
            for path in _column(range(count) if paths is None else paths, "paths", count)
        ]
        if None in names or len(set(names)) < count:
            raise InputError("`paths` must name every row, and no two rows alike.")
        return cls(
            vectors=vectors,
            paths=[str(name) for name in names],
            labels=[as_text(label) for label in given_labels],
            # As in a manifest, "Train" and "train" are one split.
            splits=[split and split.lower() for split in given_splits],
            original_labels={text: label for label in given_labels if (text := as_text(label))},
        )


def store_embeddings(store: Store, run: Run, given: GivenEmbeddings) -> Extraction:
    """Equal rows are identical files, and only those that the cache lacks are written to it."""
    # Adding zero turns -0.0 into 0.0, so that equal rows have equal bytes.
    content_ids = [hashlib.sha256((row + 0).data).hexdigest() for row in given.vectors]
    scanned = _scan(store, run, given, content_ids)
    as_features = FeatureSettings(backbone=f"embeddings-{given.vectors.shape[1]}")
    planned: Plan = plan(store, scanned, as_features, max_shards=1)
    features = FeatureCache(store, planned.cache_key)
    row_of = {content_id: row for row, content_id in enumerate(content_ids)}
    work = read_batches(store.folder, planned.work(0), ["image_id"], features.images_per_part)
    for number, batch in enumerate(work):
        rows = (
            {"image_id": image_id, TRANSIENT: False, "vector": given.vectors[row_of[image_id]]}
            for image_id in batch["image_id"].to_pylist()
        )
        features.write(f"{planned.part_prefix}-0-{number}", rows)
    location = store.new_step(run.location, Extraction)
    return store.commit(Extraction(location=location, plan=planned.location, shard=0, embedded=0))


def _scan(store: Store, run: Run, given: GivenEmbeddings, content_ids: list[str]) -> Scan:
    """Its table of files keeps the order of the rows."""
    review = review_so_far(store, run.name)
    step = Scan(
        location=store.new_step(run.location, Scan),
        source="embeddings",
        manifest=None,
        has_pixels=False,
        decoder=0,
        decisions=review.count,
        layout=folder_names.describe(set(zip(given.splits, given.labels, strict=True))),
        bit_depth=None,
        bit_depth_given=False,
        files_found=len(content_ids),
        files_read=0,
    )
    rows = pa.table([given.paths, content_ids, given.labels, given.splits], schema=_ROWS)
    with Workspace() as db:
        listed = db.table("FROM given", given=rows.append_column("nth", [np.arange(len(rows))]))
        files = db.batches(
            """
            SELECT l.*, status: 'ok', image_id: content_id, removal,
                   label: coalesce(new_label, source_label)
            FROM listed l LEFT JOIN decided USING (path) UNION ALL BY NAME FROM all_columns
            ORDER BY nth
            """,
            listed=listed,
            decided=review.decisions(db, listed),
            all_columns=FILES.empty_table(),
        )
        write_batches(store.folder, step.files, FILES, files)
    return store.commit(step)


def _column(values: Iterable[Any] | None, name: str, count: int) -> list[Any]:
    if values is None:
        return [None] * count
    plain = _plain(values)
    # A set has no order, and a mapping would give its keys.
    is_column = isinstance(plain, Iterable) and not isinstance(plain, str | bytes | Set | Mapping)
    listed = [_plain(value) for value in plain] if is_column else []
    if len(listed) != count or any(map(pd.api.types.is_list_like, listed)):
        raise InputError(f"`{name}` must have one value for each of the {count:,} rows of X.")
    return listed


def _plain(value: Any) -> Any:
    """Python's own numbers and lists, in place of those of NumPy, pandas or torch."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_text(value: Any) -> str | None:
    """How a label, a split or a path is stored. A missing or empty one is None."""
    value = _plain(value)
    # One NaN turns a pandas column of integers into floats, which must not rename its classes.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if pd.isna(value) else str(value) or None


def as_float32(values: Any) -> NDArray[np.float32]:
    """Real numbers as an array. Those too large for float32 become infinite."""
    # NumPy cannot read a tensor that has gradients, is on a GPU, or holds bfloat16.
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    array = np.asarray(values)
    if np.iscomplexobj(array):
        raise TypeError("complex numbers are not supported")
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(array, dtype=np.float32)
