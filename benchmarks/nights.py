"""How often the gate fails in thirty nights of healthy growth, and when it stops a trickle."""

import argparse
import random
import tempfile
from pathlib import Path

import lvad_ops
from benchmarks import tables

NIGHTS = 30
# The share of the images that is deleted each night. Each third night, so are the flagged ones.
DELETED_SHARE = 0.01
# Where the photos are, how many the first audit has, and how many arrive each night on average.
GROWTH = {
    "imagenette": ("imagenette/*/*", 300, 25),
    "aerial": ("aerial/*/*", 210, 20),
    "clothing": ("clothing/*/*", 200, 20),
    "dogs": ("cats_vs_dogs/dog*/*", 100, 9),
    "screws": ("defects/screw/train/good/*", 60, 6),
}


class DataSet:
    """A folder of links to photos, which is audited each night."""

    def __init__(self, home: Path, name: str) -> None:
        self.home, self.name, self.folder = home, name, home / name

    def add(self, photos: list[Path], label: str | None = None) -> None:
        for photo in photos:
            link = self.folder / (label or photo.parent.name) / "-".join(photo.parts[-4:])
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(photo)

    def audit(self):
        return lvad_ops.audit(self.folder, name=self.name, home=self.home)


def grow(data: Path, home: Path, name: str, seed: int) -> None:
    pattern, first, nightly = GROWTH[name]
    rng, images = random.Random(seed), DataSet(home, f"{name}-{seed}")
    waiting = sorted(data.glob(pattern))
    rng.shuffle(waiting)
    images.add([waiting.pop() for _ in range(first)])
    result, failures = images.audit(), 0
    for night in range(1, NIGHTS + 1):
        gone = {path for path in sorted(images.folder.glob("*/*")) if rng.random() < DELETED_SHARE}
        if night % 3 == 0:
            gone |= {images.folder / path for path in result.to_pandas().query("flagged").path}
        for path in gone:
            path.unlink()
        images.add([waiting.pop() for _ in range(rng.randint(nightly // 2, 3 * nightly // 2))])
        result = images.audit()
        failures += not result.accepted
    tables.row(name, seed, first, result.summary.images, failures)


def trickle(data: Path, home: Path) -> None:
    """100 bottles, and then 9 screws a night."""
    bottles, screws = (
        sorted(data.glob(f"defects/{product}/train/good/*")) for product in ("bottle", "screw")
    )
    images, failed = DataSet(home, "trickle"), []
    images.add(bottles[:100])
    images.audit()
    for night in range(1, 11):
        images.add([screws.pop() for _ in range(9)])
        result = images.audit()
        failed += [] if result.accepted else [night]
    clean = result.to_pandas().query("not flagged and not held_back").path
    print(f"Failed on the nights {failed}; {clean.str.contains('screw').sum()} screws are clean.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        trickle(arguments.data.resolve(), Path(home))
        tables.header("Photos", "Seed", "First audit", "Last audit", "Nights that failed")
        for name in GROWTH:
            for seed in range(arguments.seeds):
                grow(arguments.data.resolve(), Path(home), name, seed)


if __name__ == "__main__":
    main()
