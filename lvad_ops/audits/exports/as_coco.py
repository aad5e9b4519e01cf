"""COCO, with a folder of images and one annotation file for each split."""

from __future__ import annotations

import json
import posixpath
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from lvad_ops.audits.exports.destination import UniqueNames, safe_name
from lvad_ops.audits.exports.formats import Format, LabelFile
from lvad_ops.sources.layouts.yolo import is_polygon
from lvad_ops.storage.tables import Relation, Row

FILE_NAME = "_annotations.coco.json"

Json = dict[str, Any]


class CocoFiles(Format):
    """From a COCO source, each file's ids and fields stay as they are, so no two are merged."""

    def folder_of(self, image: Row) -> str:
        return self._folders[image["split"], image["origin"]]

    def label_files(self, images: Relation) -> Iterator[LabelFile]:
        for (split, origin), folder in self._folders.items():
            yield f"{folder}/{FILE_NAME}", self._file(images, split, origin)

    @cached_property
    def _folders(self) -> dict[tuple[str | None, str | None], str]:
        names = UniqueNames()
        rows = self.db.rows(
            "SELECT DISTINCT split, origin FROM images ORDER BY ALL", images=self.images
        )
        return {
            (row["split"], row["origin"]): names.claim(safe_name(row["split"] or "images"))
            for row in rows
        }

    @cached_property
    def _category_ids(self) -> dict[str, Any]:
        """The id that a class has in a file that does not list it yet. It is the same in all."""
        names, listed = self.class_names, self.categories
        if self.stored.scan.layout != "coco":
            return {name: number for number, name in reversed(list(enumerate(names, 1)))}
        ids = {str(category["name"]): category["id"] for category in reversed(listed)}
        free = max((int(c["id"]) for c in listed if str(c["id"]).isdecimal()), default=0) + 1
        pairs = {(str(category["id"]), str(category["name"])) for category in listed}
        if len(pairs) > len({number for number, _ in pairs}):
            # The files number their classes differently, so one's id may be taken in another.
            ids = {}
        new = (name for name in names if name not in ids)
        return ids | {name: number for number, name in enumerate(new, free)}

    def _file(self, images: Relation, split: str | None, origin: str | None) -> Iterator[bytes]:
        own = self.db.table(
            "SELECT *, id: row_number() OVER (ORDER BY name) FROM images "
            "WHERE split IS NOT DISTINCT FROM $split AND origin IS NOT DISTINCT FROM $origin",
            images=images,
            split=split,
            origin=origin,
        )
        header: Json = (
            {"info": {}, "categories": []} if origin is None else dict(self.header[origin])
        )
        categories = header["categories"] = list(header.get("categories", []))
        ids = {str(category["name"]): category["id"] for category in reversed(categories)}

        def category_id(label: str) -> Any:
            label = self.class_names[self.class_numbers[label]]
            if label not in ids:
                ids[label] = self._category_ids[label]
                categories.append({"id": ids[label], "name": label})
            return ids[label]

        if origin is None:
            for label in self.class_names:
                category_id(label)
        boxes = self.db.rows(
            """
            SELECT b.*, image_number: i.id, image_width: i.width, image_height: i.height,
                   id: row_number() OVER (ORDER BY i.id, number)
            FROM boxes b JOIN images i USING (path)
            WHERE $is_coco OR (b.label IS NOT NULL AND x IS NOT NULL)
            ORDER BY if($is_coco, try_cast(annotation_id AS BIGINT), NULL), i.id, number
            """,
            boxes=self.boxes,
            images=own,
            is_coco=origin is not None,
        )

        def annotation(box: Row) -> Json:
            if origin is None:
                return self._converted(box) | {"category_id": category_id(box["label"])}
            fields: Json = json.loads(box["original"])
            if box["label"] != box["source_label"]:
                fields["category_id"] = category_id(box["label"])
            return fields

        yield b'{"images": '
        yield from _array(map(_image, self.db.rows("FROM own ORDER BY id", own=own)))
        yield b',\n"annotations": '
        yield from _array(map(annotation, boxes))
        # It comes last, as the annotations may have added categories.
        yield b",\n" + json.dumps(header)[1:].encode() + b"\n"

    def _converted(self, box: Row) -> Json:
        """Return the annotation for a line of YOLO. An outline becomes its `segmentation`."""
        values, sides = box["original"].split()[1:], (box["image_width"], box["image_height"])
        outlines = []
        if is_polygon(values, "kpt_shape" in self.header["configuration"]):
            outlines = [[round(float(value) * sides[n % 2], 2) for n, value in enumerate(values)]]
        return {
            "id": box["id"],
            "image_id": box["image_number"],
            "bbox": [round(box[name], 2) for name in ("x", "y", "width", "height")],
            "area": round(box["width"] * box["height"], 2),
            "segmentation": outlines,
            "iscrowd": 0,
        }


def _image(image: Row) -> Json:
    made = {key: image[key] for key in ("id", "width", "height")}
    fields = json.loads(image["extra"]) if image["origin"] else made
    return {**fields, "file_name": posixpath.basename(image["name"])}


def _array(items: Iterable[Json]) -> Iterator[bytes]:
    yield b"["
    for number, item in enumerate(items):
        yield (b",\n" if number else b"\n") + json.dumps(item).encode()
    yield b"\n]"
