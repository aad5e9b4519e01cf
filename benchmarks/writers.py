"""Writes one data set in each layout that is read. The tests use these too.

Each function takes samples and a folder, and returns the source to audit.
"""

import csv
import io
import json
import tarfile
import zipfile
from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from more_itertools import chunked
from PIL import Image

ROWS_PER_GROUP = 100
SAMPLES_PER_SHARD = 5000


@dataclass(frozen=True)
class Sample:
    name: str
    data: bytes
    split: str
    label: str | None = None
    # The label, x, y, width and height of each box, in pixels.
    boxes: tuple = ()

    @property
    def stem(self):
        return self.name.rpartition(".")[0]

    @property
    def size(self):
        return Image.open(io.BytesIO(self.data)).size


def write_files(folder, files):
    for name, data in files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return folder


def write_tar(path, files, mode="w"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, mode) as tar:
        for name, data in files:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return path


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files:
            archive.writestr(name, data)
    return path


def _filed(samples):
    return ((f"{s.split}/{s.label}/{s.name}", s.data) for s in samples)


def _by_split(samples):
    splits = defaultdict(list)
    for sample in samples:
        splits[sample.split].append(sample)
    return splits.items()


def _shards(samples):
    for split, own in _by_split(samples):
        for number, shard in enumerate(chunked(own, SAMPLES_PER_SHARD)):
            yield f"{split}-{number:05}", shard


def as_folders(samples, folder):
    return write_files(folder, _filed(samples))


def as_zip(samples, folder):
    return write_zip(folder / "photos.zip", ((f"photos/{n}", d) for n, d in _filed(samples)))


def as_tar(samples, folder):
    return write_tar(folder / "photos.tar", _filed(samples))


def as_tar_gz(samples, folder):
    return write_tar(folder / "photos.tar.gz", _filed(samples), "w:gz")


def as_manifest(samples, folder):
    write_files(folder, ((f"images/{s.name}", s.data) for s in samples))
    with (folder / "list.csv").open("w", newline="") as file:
        rows = ((f"images/{s.name}", s.label, s.split) for s in samples)
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    return folder / "list.csv"


def as_imagefolder(samples, folder):
    for split, own in _by_split(samples):
        lines = (json.dumps({"file_name": s.name, "label": s.label}) for s in own)
        files = [("metadata.jsonl", "\n".join(lines)), *((s.name, s.data) for s in own)]
        write_files(folder / split, files)
    return folder


def as_parquet(samples, folder):
    names = sorted({sample.label for sample in samples})
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for name, shard in _shards(samples):
        columns = {
            "image": [{"bytes": s.data, "path": s.name} for s in shard],
            "label": [names.index(s.label) for s in shard],
        }
        table = pa.table(columns, metadata=metadata)
        pq.write_table(table, folder / "data" / f"{name}.parquet", ROWS_PER_GROUP)
    return folder


def as_webdataset(samples, folder):
    for name, shard in _shards(samples):
        pairs = (((s.name, s.data), (f"{s.stem}.cls", s.label.encode())) for s in shard)
        write_tar(folder / f"{name}.tar", (file for pair in pairs for file in pair))
    return folder


def _box_classes(samples):
    return sorted({box[0] for sample in samples for box in sample.boxes})


def coco_document(samples, names):
    boxes = ((n, box) for n, sample in enumerate(samples) for box in sample.boxes)
    return {
        "info": {"description": "generated"},
        "categories": [{"id": n + 1, "name": name} for n, name in enumerate(names)],
        "images": [
            {"id": n, "file_name": s.name, "width": s.size[0], "height": s.size[1]}
            for n, s in enumerate(samples)
        ],
        "annotations": [
            {"id": n, "image_id": image, "category_id": names.index(label) + 1, "bbox": box}
            for n, (image, (label, *box)) in enumerate(boxes)
        ],
    }


def as_coco(samples, folder):
    names = _box_classes(samples)
    for split, own in _by_split(samples):
        document = json.dumps(coco_document(own, names))
        files = [("_annotations.coco.json", document), *((s.name, s.data) for s in own)]
        write_files(folder / split, files)
    return folder


def as_yolo(samples, folder):
    names = _box_classes(samples)
    for s in samples:
        (width, height), lines = s.size, []
        for label, x, y, w, h in s.boxes:
            shares = ((x + w / 2) / width, (y + h / 2) / height, w / width, h / height)
            lines.append(f"{names.index(label)} {' '.join(f'{v:.6f}' for v in shares)}\n")
        image, labels = f"images/{s.split}/{s.name}", f"labels/{s.split}/{s.stem}.txt"
        write_files(folder, [(image, s.data), (labels, "".join(lines))])
    return write_files(folder, [("data.yaml", yaml.safe_dump({"names": names}))])


CLASSIFICATION = {
    "class folders": as_folders,
    "manifest": as_manifest,
    "imagefolder": as_imagefolder,
    "Parquet": as_parquet,
    "WebDataset": as_webdataset,
    "zip": as_zip,
    "tar": as_tar,
    "tar.gz": as_tar_gz,
}
DETECTION = {"COCO": as_coco, "YOLO": as_yolo}
