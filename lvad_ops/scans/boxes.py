"""Turns a layout's annotations into the table of boxes, each of which is an item of the audit."""

from __future__ import annotations

from lvad_ops.methods.defaults import MIN_BOX_SIDE
from lvad_ops.storage.tables import Relation, Workspace

TOO_SMALL = f"too small to judge: under {MIN_BOX_SIDE} pixels wide or high"
CROWD = "not judged: it is marked as a crowd"
# Whole pixels are taken with this allowance, so that a box has the same crop in any format,
# although YOLO's shares of the image come out a thousandth of a pixel off.
_ROUNDING = 0.025


def place_boxes(db: Workspace, annotations: Relation, files: Relation) -> Relation:
    """Return the boxes on the readable images of `files`, with most columns of BOXES.

    A box's content is its image's, its place and its label. So a decision on it follows the image
    wherever that moves, and ends once the annotation is corrected.
    """
    return db.table(
        f"""
        WITH placed AS (
            SELECT image_path: f.path, number, annotation_id, original, is_crowd, f.split,
                   source_label: a.label, f.raw_path, f.bit_depth, image_content: f.content_id,
                   whole_id: f.image_id, image_width: f.width, image_height: f.height,
                   image_removal: f.removal,
                   {_in_pixels("x", "width")}, {_in_pixels("y", "height")},
                   {_in_pixels("width", "width")}, {_in_pixels("height", "height")},
                   fault: coalesce(a.fault, if(
                       abs(stated_width - f.width) > 1 OR abs(stated_height - f.height) > 1,
                       format(
                           'It was drawn on an image of {{:g}} x {{:g}} pixels, '
                               || 'but this one has {{}} x {{}}{{}}.',
                           stated_width, stated_height, f.width, f.height,
                           if((stated_width, stated_height) = (f.height, f.width),
                              ', perhaps as its EXIF tag turns it', '')
                       ), NULL))
            FROM annotations a JOIN files f USING (entry) WHERE f.status = 'ok'
        ),
        cropped AS (
            SELECT *, crop: if(fault IS NULL, [
                       {_within(f"floor(x + {_ROUNDING})", "width")},
                       {_within(f"floor(y + {_ROUNDING})", "height")},
                       {_within(f"ceil(x + width - {_ROUNDING})", "width")},
                       {_within(f"ceil(y + height - {_ROUNDING})", "height")}
                   ], NULL),
                   side: least(crop[3] - crop[1], crop[4] - crop[2]),
                   key: concat_ws(' ', image_content, crop::VARCHAR, source_label)
            FROM placed
        )
        SELECT * EXCLUDE (image_content, whole_id, side, key),
               path: image_path || '#' || number, status: 'ok',
               content_id: sha256(
                   key || ' ' || row_number() OVER (PARTITION BY image_path, key ORDER BY number)
               ),
               reason: CASE WHEN is_crowd THEN $crowd
                            WHEN side > 0 AND side < {MIN_BOX_SIDE} THEN $too_small END,
               image_id: if(side >= {MIN_BOX_SIDE} AND NOT is_crowd,
                            whole_id || '@box' || array_to_string(crop, ','), NULL)
        FROM cropped
        """,
        annotations=annotations,
        files=files,
        crowd=CROWD,
        too_small=TOO_SMALL,
    )


def _in_pixels(column: str, side: str) -> str:
    return f"{column}: round(a.{column} * if(is_relative, f.{side}, 1), 4)"


def _within(edge: str, side: str) -> str:
    return f"least(greatest({edge}, 0), image_{side})::INT"
