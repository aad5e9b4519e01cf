"""Labelled vectors for the accuracy benchmarks. Backbone features are cached on disk."""

import gzip
from itertools import groupby, islice
from pathlib import Path

import numpy as np
from PIL import Image

from lvad_ops.backbones.backbone import Backbone
from lvad_ops.backbones.identity import cache_key
from lvad_ops.concurrency import threaded_map
from lvad_ops.cores import usable_cores
from lvad_ops.images.decode import decode
from lvad_ops.settings import SMALL_IMAGE_SIDE, FeatureSettings

CACHE = Path(__file__).parent / ".cache"
# Where Debian's package dataset-fashion-mnist puts it.
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

Labelled = tuple[np.ndarray, np.ndarray]


def embed(backbone, paths: list[Path]) -> np.ndarray:
    def prepared(path: Path):
        return None, backbone.prepare(decode(path.read_bytes(), side=backbone.side).image)

    pixels = threaded_map(prepared, paths, threads=usable_cores())
    return np.stack([vector for _, vector in backbone.embed(pixels)])


def features(
    folder: Path, pattern: str = "*/*", per_class: int | None = None, **overrides
) -> Labelled:
    """Features of the images that match, labelled by their first folder, in name order.

    The input size is the one that an audit would choose.
    """
    by_class = groupby(sorted(folder.glob(pattern)), lambda path: path.relative_to(folder).parts[0])
    paths = [path for _, members in by_class for path in islice(members, per_class)]
    if not paths:
        raise SystemExit(f"No images match {folder / pattern}")
    settings = FeatureSettings(**overrides)
    if np.median([min(Image.open(path).size) for path in paths[::10]]) <= SMALL_IMAGE_SIDE:
        settings = settings.for_small_images()
    cached = CACHE / f"{folder.name}-{len(paths)}-{cache_key(settings)}.npy"
    if not cached.exists():
        CACHE.mkdir(exist_ok=True)
        np.save(cached, embed(Backbone(settings), paths))
    names = [path.relative_to(folder).parts[0] for path in paths]
    return np.load(cached), np.unique(names, return_inverse=True)[1]


def pixels(folder: Path, split: str) -> Labelled:
    """A set in MNIST's idx format."""

    def read(kind: str, header: int) -> np.ndarray:
        data = gzip.decompress((folder / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, 784).astype(np.float32), read("labels-idx1", 8)


def contaminate(
    data: Labelled, normal: tuple[int, ...], share: float, seed: int, most_normal: int | None = None
) -> Labelled:
    """Mix the normal classes with `share` of their count from the others. True marks outliers."""
    vectors, labels = data
    rng = np.random.default_rng([seed, *normal])
    is_normal = np.isin(labels, normal)
    members = np.flatnonzero(is_normal)
    if most_normal and len(members) > most_normal:
        members = rng.choice(members, most_normal, replace=False)
    count = max(1, round(share * len(members))) if share else 0
    outliers = rng.choice(np.flatnonzero(~is_normal), count, replace=False)
    chosen = rng.permutation(np.concatenate([members, outliers]))
    return vectors[chosen], ~is_normal[chosen]
