"""Says in words how a source was read."""

from __future__ import annotations

from lvad_ops.phrases import count

_FORMATS = {
    "coco": "COCO",
    "yolo": "YOLO",
    "imagefolder": "a Hugging Face imagefolder",
    "parquet": "Parquet",
    "webdataset": "WebDataset",
}


def describe_layout(layout: str, from_manifest: bool, archives: int, classes: int) -> str:
    """`layout` is a scan's, and `classes` is the number of its images' or boxes' classes."""
    named = count(classes, "class", "classes")
    origin = "the manifest" if from_manifest else "folder names"
    if layout in _FORMATS:
        labels = f"boxes of {named}" if layout in ("coco", "yolo") else named
        text = f"{_FORMATS[layout]}, with {labels if classes else 'no labels'}"
    else:
        text = {
            "flat": f"{'a manifest' if from_manifest else 'a flat folder'}, no labels",
            "classes": f"{named}, from {origin}",
            "splits": f"splits from {origin}, no labels",
            "splits and classes": f"splits and {named}, from {origin}",
        }[layout]
    kind = "shard" if layout in ("parquet", "webdataset") else "archive"
    return f"{text}, in {count(archives, kind)}" if archives else text
