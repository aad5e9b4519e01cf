"""Dark, bright, blurry and blank images."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lvad_ops.methods.defaults import MEASURES, MIN_TO_JUDGE
from lvad_ops.methods.quality import FAULTS
from lvad_ops.stages.pictures import Row
from lvad_ops.store.tables import Workspace

# A smaller class is judged against the whole data set.
MIN_CLASS = 20

_SAMPLE = 2000
_WORDS = {
    "blank": "the contrast",
    "dark": "the light",
    "bright": "the shade",
    "blurry": "the sharpness",
}


def find(db: Workspace) -> Iterator[Row]:
    of_classes, of_set = _standards(db, "label", MIN_CLASS), _standards(db, "NULL", MIN_TO_JUDGE)
    measures = ", ".join(MEASURES)
    for image in db.rows(
        f"SELECT path, label, {measures} FROM scored JOIN images USING (image_id) "
        "WHERE status = 'ok'"
    ):
        own_class = image["label"] in of_classes
        standards = of_classes[image["label"]] if own_class else of_set.get(None, {})
        for issue, (limit, median) in standards.items():
            if (value := image[FAULTS[issue].measure]) < limit:
                kind = "its class" if own_class and image["label"] else "the data set"
                yield {
                    "path": image["path"],
                    "issue": issue,
                    "strength": 1 - value / median,
                    "reason": f"Has {value / median:.0%} of {_WORDS[issue]} usual in {kind}.",
                }
                break


def _standards(
    db: Workspace, grouping: str, least: int
) -> dict[str | None, dict[str, tuple[float, float]]]:
    """For each group that is large enough, each fault's limit and its measure's median."""
    lists = ", ".join(f"list({name}) AS {name}" for name in MEASURES)
    groups = db.rows(
        f"""
        WITH sampled AS (
            SELECT {grouping} AS name, image_id FROM lined_up WHERE NOT is_copy
            QUALIFY row_number() OVER (PARTITION BY name ORDER BY image_id) <= {_SAMPLE}
        )
        SELECT name, {lists} FROM sampled JOIN images USING (image_id)
        GROUP BY name HAVING count(*) >= $least
        """,
        least=least,
    )
    return {
        group["name"]: {
            issue: (fault.limit(values := np.array(group[fault.measure])), np.median(values))
            for issue, fault in FAULTS.items()
        }
        for group in groups
    }
