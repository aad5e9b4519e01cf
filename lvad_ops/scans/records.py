"""The record and the table of a scan, with which audits and inspections both begin."""

from __future__ import annotations

from typing import Literal

import pyarrow as pa

from lvad_ops.storage.records import Step

# The bit depth of each sample type that has one.
BitDepths = dict[Literal["integer", "float"], int]

FILES = pa.schema(
    {
        "path": pa.string(),
        # The name on disk, where `path` had to escape bytes that are not UTF-8.
        "raw_path": pa.binary(),
        "fingerprint": pa.string(),
        "content_id": pa.string(),
        "size": pa.int64(),
        # For a high-bit-depth image: "integer" or "float", the least depth that holds it, and the
        # depth that its data set had before it was added, or 0.
        "sample_type": pa.string(),
        "depth_needed": pa.int8(),
        "depth_floor": pa.int8(),
        # Set for a kind of file that an earlier release decoded differently.
        "revision": pa.int8(),
        "status": pa.string(),
        "reason": pa.string(),
        "split": pa.string(),
        # The label after review, and the label that the folder or manifest gives.
        "label": pa.string(),
        "source_label": pa.string(),
        # Who removed this content from the data set, and when.
        "removal": pa.string(),
        # The bit depth that a high-bit-depth image is shown at.
        "bit_depth": pa.int8(),
        # Identifies the pixels by their content, and by bit depth and revision where those matter.
        "image_id": pa.string(),
    }
)

WORK = pa.schema(
    {
        "image_id": pa.string(),
        "content_id": pa.string(),
        "bit_depth": pa.int8(),
        "size": pa.int64(),
        # Every file with this content, so that the loss of one copy does not lose them all.
        "paths": pa.list_(pa.binary()),
    }
)

INDEX = pa.schema(
    {
        "image_id": pa.string(),
        "part": pa.string(),
        "row": pa.int32(),
        "error": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
    }
)

RESULTS = pa.schema(
    {
        "path": pa.string(),
        "content_id": pa.string(),
        "label": pa.string(),
        "split": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),
        "score": pa.float64(),
        "flagged": pa.bool_(),
        "issues": pa.list_(pa.string()),
        "suggested_label": pa.string(),
        "duplicate_group": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "image_id": pa.string(),
    }
)

# The order of the rows of results.
WORST_FIRST = "flagged DESC, score DESC NULLS LAST, path"


class Scan(Step):
    """The record of a scan: where the files came from, and how they were interpreted."""

    kind = "scan"

    # The folder that paths are relative to, and the manifest that listed them, if one did.
    source: str
    manifest: str | None
    # The one image that was named in place of a folder, if one was.
    single_file: str | None = None
    # False where embeddings were given in place of images.
    has_pixels: bool = True
    # The id of the source's Airflow connection, with which the pages fetch an original image.
    connection: str | None = None
    decoder: int
    probe: int = 0
    # How many of the data set's decisions had been made.
    decisions: int
    layout: str
    # The depth of the integer images, or else that of the floating-point ones.
    bit_depth: int | None
    bit_depths: BitDepths | None = None
    bit_depth_given: bool
    files_found: int
    files_read: int

    @property
    def given(self) -> str:
        """The source as the user named it."""
        return self.manifest or self.single_file or self.source

    @property
    def files(self) -> str:
        return self.file("files.parquet")
