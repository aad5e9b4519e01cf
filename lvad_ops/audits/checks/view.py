"""What a check sees of an audit."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from more_itertools import chunked
from numpy.typing import NDArray
from PIL import Image

from lvad_ops.audits.class_index import ClassIndex, ClassSpan
from lvad_ops.audits.features import FeatureCache
from lvad_ops.errors import InputError
from lvad_ops.images.decode import decode
from lvad_ops.methods.defaults import MEASURES
from lvad_ops.scans.records import BOXES
from lvad_ops.sources.reading import SourceReader
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.scratch import ScratchArray
from lvad_ops.storage.tables import Relation, Row, Workspace

_EMBEDDINGS_AT_ONCE = 4096


class NoPixels(InputError):
    """A check asked for a file in an audit of embeddings."""


@dataclass(frozen=True)
class AuditedImage:
    """One readable file of an audit.

    Attributes
    ----------
    path : str
        Relative to the source, with `/`.
    label, split : str or None
        Its class, as reviewers have set it, and its split.
    width, height : int
        Its upright size in pixels. Both are None in an audit of embeddings.
    score : float
        Robust deviations from its class's median: 0 is typical, and higher is odder.
    content_id : str
        The SHA-256 of the file's bytes.

    Examples
    --------
    >>> import lvad_ops
    >>> class Describe(lvad_ops.Check):
    ...     issues = {"described": "Described"}
    ...
    ...     def find(self, audit):
    ...         for image in audit.images():
    ...             if image.path == "train/cat/small.jpg":
    ...                 print(image.label, image.split, image.width, image.height)
    ...         return []
    >>> _ = lvad_ops.audit("photos", settings=lvad_ops.AuditSettings(checks=[Describe]))
    cat train 150 150
    """

    path: str
    label: str | None
    split: str | None
    width: int
    height: int
    score: float
    content_id: str
    # What is needed to read the file and its embedding.
    raw_path: bytes | None = field(repr=False)
    bit_depth: int | None = field(repr=False)
    position: int = field(repr=False)


class AuditView:
    """The readable images of one audit, less those that reviewers have removed.

    `Check.find` receives it. Nothing here holds the whole data set in memory.

    Attributes
    ----------
    classes : list
        Each class's `label`, its `count` of images, and how many of them are `distinct`.
    has_pixels : bool
        False in an audit of embeddings.
    has_boxes : bool
        Whether the data set is in a format with boxes, which `query` then has as a table.
    item : str
        "image", or "box" where a check with `judges_boxes` is given the boxes as its images.

    Examples
    --------
    >>> import numpy as np
    >>> import lvad_ops
    >>> class Unlabelled(lvad_ops.Check):
    ...     issues = {"unlabelled": "No label"}
    ...     needs_pixels = False
    ...
    ...     def find(self, audit):
    ...         for row in audit.query("SELECT path FROM images WHERE label IS NULL"):
    ...             yield lvad_ops.Finding(row["path"], "unlabelled", "It has no label.")
    >>> settings = lvad_ops.AuditSettings(checks=[Unlabelled])
    >>> lvad_ops.audit_embeddings(np.eye(3), ["a", None, "b"], settings=settings).summary.issues
    {'unlabelled': 1}
    """

    def __init__(
        self,
        db: Workspace,
        scored: Relation,
        files: Relation,
        images: Relation,
        index: ClassIndex,
        features: FeatureCache,
        source: Callable[[], Folder] | None,
        boxes: Relation | None = None,
        item: str = "image",
    ) -> None:
        self.has_boxes, self.item = boxes is not None, item
        self._boxes = db.from_rows(BOXES, []) if boxes is None else boxes
        self._db, self._index, self._features, self._open_source = db, index, features, source
        self.classes: list[ClassSpan] = index.classes
        self.has_pixels = source is not None
        self._images = db.table(
            f"""
            SELECT s.path, s.label, s.split, s.width, s.height, score, s.content_id, raw_path,
                   bit_depth, position, is_copy, copy_group, s.image_id, is_outlier: flagged,
                   i.part, i."row", edits,
                   {", ".join(MEASURES)}
            FROM scored s JOIN files USING (path) JOIN images i ON i.image_id = s.image_id
            JOIN numbered n ON n.image_id = s.image_id AND n.label IS NOT DISTINCT FROM s.label
            WHERE s.status = 'ok'
            """,
            scored=scored,
            files=files,
            images=images,
            numbered=index.table,
        )

    def images(self) -> Iterator[AuditedImage]:
        """Yield an `AuditedImage` for every image, class by class or in an archive's own order."""
        return self._listed("raw_path, position, path")

    def embeddings(self) -> Iterator[tuple[list[AuditedImage], NDArray[np.float32]]]:
        """Yield the images in batches, each batch with its embeddings.

        Yields
        ------
        images : list of AuditedImage
        embeddings : ndarray of float32, of shape (len(images), n_features)
        """
        with self.vectors() as vectors:
            for batch in chunked(self._listed("position, path"), _EMBEDDINGS_AT_ONCE):
                positions = np.array([image.position for image in batch])
                first, last = positions[0], positions[-1]
                yield batch, vectors.read(first, last - first + 1)[positions - first]

    def read(self, image: AuditedImage) -> bytes:
        """Read an image's file. This reads the source again in every audit, as nothing caches it.

        Parameters
        ----------
        image : AuditedImage

        Returns
        -------
        bytes

        Raises
        ------
        LvadOpsError
            If the file has changed or gone since the scan, or the audit is of embeddings.
        """
        return self._reader.read(image.raw_path or image.path, image.content_id)

    def picture(self, image: AuditedImage, side: int = 1024) -> Image.Image:
        """Read an image as a viewer shows it: upright, in RGB, and with transparency on white.

        Parameters
        ----------
        image : AuditedImage
        side : int, default 1024
            A larger image is reduced to fit in a square of this side. A small value is faster.

        Returns
        -------
        PIL.Image.Image

        Raises
        ------
        LvadOpsError
            In the same cases as `read`.
        """
        picture = decode(self.read(image), side=side, bit_depth=image.bit_depth).image
        picture.thumbnail((side, side))
        return picture

    def query(self, sql: str, **inputs: Any) -> Iterator[Row]:
        """Run DuckDB SQL on the table `images`, and yield each row as a dict.

        Parameters
        ----------
        sql : str
            The table has the attributes of `AuditedImage` as columns. A second one, `boxes`, has
            each box's name as `path`, with `image_path`, `label`, `x`, `y`, `width` and `height`.
        **inputs
            An Arrow table becomes a table of that name, and any other value the parameter `$name`.
        """
        return self._db.rows(sql, images=self._images, boxes=self._boxes, **inputs)

    def batches(self, sql: str, **inputs: Any) -> Iterator[pa.RecordBatch]:
        """As `query`, but in Arrow batches."""
        return self._db.batches(sql, images=self._images, boxes=self._boxes, **inputs)

    def vectors(self) -> AbstractContextManager[ScratchArray]:
        """The embeddings by `position`, for a check that reads the spans of `classes` itself."""
        return self._features.gather(self._db, self._index.table)

    def thumbnails(self, rows: list[Row]) -> Iterator[Image.Image]:
        """The cached thumbnails for rows of `query`, which must have `part` and `row`."""
        return (Image.open(io.BytesIO(jpeg)) for jpeg in self._features.column("thumbnail", rows))

    def _listed(self, order: str) -> Iterator[AuditedImage]:
        columns = ", ".join(each.name for each in fields(AuditedImage))
        rows = self.query(f"SELECT {columns} FROM images ORDER BY {order}")
        return (AuditedImage(**row) for row in rows)

    @cached_property
    def _reader(self) -> SourceReader:
        if self._open_source is None:
            raise NoPixels("Embeddings and boxes have no files to read.")
        return SourceReader(self._open_source())
