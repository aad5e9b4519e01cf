"""Time and memory of `lvad-ops train` on a folder, and on many times its images."""

import argparse
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks import tables
from benchmarks.commands import command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("good", type=Path)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10])
    arguments = parser.parse_args()
    paths = sorted(arguments.good.iterdir())
    tables.header("Images", "Trained on", "Seconds", "Peak memory, GB")
    for times in arguments.times:
        with tempfile.TemporaryDirectory() as scratch:
            good = Path(scratch, "good")
            good.mkdir()
            for number, path in enumerate(paths):
                image = Image.open(path)
                # Turned by a few degrees each, so that none counts as another's copy.
                for turn in range(times):
                    turned = image.rotate(
                        4 * turn, Image.Resampling.BILINEAR, fillcolor=image.getpixel((0, 0))
                    )
                    turned.save(good / f"{number}-{turn}.jpg", quality=95)
            facts, seconds, memory = command("train", good, "--home", Path(scratch, "home"))
        tables.row(times * len(paths), facts["images"]["train"], f"{seconds:.0f}", f"{memory:.1f}")


if __name__ == "__main__":
    main()
