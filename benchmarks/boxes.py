"""Finds flipped labels among the boxes of a COCO data set, and in the same set as YOLO."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from sklearn.metrics import average_precision_score

import lvad_ops
from benchmarks import tables
from benchmarks.writers import Sample, as_coco, as_yolo

FLIPPED_SHARE = 0.05


def load(folder: Path, share: float, seed: int) -> tuple[list[Sample], dict[str, str]]:
    """Return the samples, and the true label of each flipped box by the box's name."""
    rng, samples, truth = np.random.default_rng(seed), [], {}
    for file in sorted(folder.glob("*/_annotations.coco.json")):
        document, split = json.loads(file.read_text()), file.parent.name
        names = {category["id"]: category["name"] for category in document["categories"]}
        used = [names[annotation["category_id"]] for annotation in document["annotations"]]
        classes = sorted(name for name in set(used) if used.count(name) > 1)
        for image in document["images"]:
            name, boxes = image["file_name"], []
            for annotation in (a for a in document["annotations"] if a["image_id"] == image["id"]):
                label = names[annotation["category_id"]]
                if rng.random() < share:
                    truth[f"{name}#{len(boxes) + 1}"] = label
                    label = str(rng.choice([other for other in classes if other != label]))
                boxes.append((label, *annotation["bbox"]))
            samples.append(
                Sample(name, (file.parent / name).read_bytes(), split, boxes=tuple(boxes))
            )
    return samples, truth


def findings(source: Path, home: Path):
    """The results on the boxes and the images, each by its name without its folder."""
    result = lvad_ops.audit(source, home=home)
    boxes, images = result.objects(), result.to_pandas()
    return [
        table.set_index(table[name].str.rpartition("/")[2]).sort_index()
        for table, name in ((boxes, "box"), (images, "path"))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "coco", type=Path, help="A folder with _annotations.coco.json in each split."
    )
    folder = parser.parse_args().coco
    tables.header(
        "Flipped",
        "Average precision",
        "Precision",
        "Recall",
        "Right class suggested",
        "YOLO the same",
    )
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for seed in range(3):
            samples, truth = load(folder, FLIPPED_SHARE, seed)
            coco, yolo = (
                findings(write(samples, scratch / f"{write.__name__}-{seed}"), scratch / "home")
                for write in (as_coco, as_yolo)
            )
            same = all(
                a.issues.map(tuple).equals(b.issues.map(tuple)) and a.score.equals(b.score)
                for a, b in zip(coco, yolo, strict=True)
            )
            boxes = coco[0]
            flipped, flagged = boxes.index.isin(truth), boxes.issues.map(lambda i: "label" in i)
            found = boxes[flipped & flagged]
            tables.row(
                f"{flipped.sum()} of {len(boxes):,}",
                average_precision_score(flipped, boxes.label_score.fillna(-10)),
                len(found) / flagged.sum(),
                len(found) / flipped.sum(),
                (found.suggested_label == found.index.map(truth)).mean(),
                "yes" if same else "no",
            )


if __name__ == "__main__":
    main()
