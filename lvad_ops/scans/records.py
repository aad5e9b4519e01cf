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
        # Where the bytes are, if `path` does not say: the address of an archive's member, or a name
        # that is not UTF-8.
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
        # The label after review, and the label that the source gives.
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

# The other columns or fields that a label file gives an image, as a JSON object, and that file.
EXTRAS = pa.schema(dict.fromkeys(["path", "extra", "origin"], "string"))

# A box is an item as a file is, so that it is scored and reviewed by the same code. Its `path` is
# its image's with its number, as in `a.jpg#3`. It has an `image_id` only if it can be embedded.
BOXES = pa.schema(
    [
        *map(FILES.field, ["path", "content_id", "status", "reason", "split", "label"]),
        *map(FILES.field, ["source_label", "removal", "image_id", "raw_path", "bit_depth"]),
        ("image_path", pa.string()),
        ("number", pa.int32()),
        ("annotation_id", pa.string()),
        # In pixels of the upright image, from its top left corner.
        *((name, pa.float64()) for name in ("x", "y", "width", "height")),
        ("image_width", pa.int32()),
        ("image_height", pa.int32()),
        ("is_crowd", pa.bool_()),
        # The whole pixels that are embedded: left, top, right and bottom.
        ("crop", pa.list_(pa.int32())),
        # Why its annotation cannot be understood, or does not fit its image.
        ("fault", pa.string()),
    ]
)
# Each box's JSON object or line, as its label file has it.
ANNOTATIONS = pa.schema(dict.fromkeys(["path", "original"], "string"))

# A file that has not been read has neither id, and one path.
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

# The SQL expression for where a row's bytes are, and the condition for an unread file.
ADDRESS = "coalesce(raw_path, encode(path))"
IS_UNREAD = "status = 'ok' AND content_id IS NULL"
# Turns the table `files`, with `path` and `raw_path`, into work for a `SourceReader`.
IN_READING_ORDER = f"SELECT *, paths: [{ADDRESS}] FROM files ORDER BY paths"

# What is learned of a file when it is first read.
IDENTITIES = pa.schema(
    [
        ("address", pa.binary()),
        *map(FILES.field, ["status", "reason", "content_id"]),
        *map(FILES.field, ["sample_type", "depth_needed", "revision"]),
    ]
)
SAMPLE = pa.schema(dict.fromkeys(["address", "data"], "binary"))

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
    # The one image, or else the archive or label file, that was named in place of a folder.
    single_file: str | None = None
    named_file: str | None = None
    # False where embeddings were given in place of images.
    has_pixels: bool = True
    # The id of the source's Airflow connection, with which the pages fetch an original image.
    connection: str | None = None
    decoder: int
    probe: int = 0
    # How many of the data set's decisions had been made.
    decisions: int
    layout: str
    # The number of archives that hold the images.
    archives: int = 0
    # Sentences on what was merged, left out or not understood.
    notes: list[str] = []
    # None if the layout has no boxes.
    box_count: int | None = None
    has_extras: bool = False
    # The depth of the integer images, or else that of the floating-point ones.
    bit_depth: int | None
    bit_depths: BitDepths | None = None
    bit_depth_given: bool
    files_found: int
    # The new or changed images, with those that are `unread`.
    files_read: int
    # The images that are left for the next step to read. They have no `content_id` yet. Once they
    # are read, a later attempt at this step has the complete table.
    unread: int = 0
    # Whether most images were small when the name was first scanned.
    has_small_images: bool = False

    @property
    def given(self) -> str:
        """The source as the user named it."""
        return self.manifest or self.single_file or self.named_file or self.source

    @property
    def files(self) -> str:
        return self.file("listed.parquet" if self.unread else "files.parquet")

    @property
    def sample(self) -> str:
        """The bytes of the unread files that were fetched to see their size. It may be absent."""
        return self.file("sample.parquet")

    @property
    def inventory(self) -> str:
        """What the next scan need not read again. It is absent if `files` has it all."""
        return self.file("inventory.parquet")

    @property
    def extras(self) -> str:
        return self.file("extras.parquet")

    @property
    def boxes(self) -> str:
        return self.file("boxes.parquet")

    @property
    def annotations(self) -> str:
        return self.file("annotations.parquet")

    @property
    def header(self) -> str:
        """What the label files hold beside images and boxes, such as the categories."""
        return self.file("header.json")
