"""Generated pictures of a washer with four bolt holes, some with a planted defect."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

DEFECTS = ("scratch", "chip", "stain")
_BRASS, _BELT = (1, 0.95, 0.8), (35, 45, 60)


def make_parts(folder: Path) -> set[str]:
    """Write `good/` and `incoming/`, the same every time. Return the defective ones' names."""
    for part in ("good", "incoming"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for number in range(100):
        draw_part(number).save(folder / f"good/{number:03}.png")
    incoming = np.random.default_rng(0).permutation([""] * 21 + [*DEFECTS] * 3)
    for number, defect in enumerate(incoming):
        draw_part(1000 + number, defect).save(folder / f"incoming/{number:03}.png")
    return {f"{number:03}.png" for number, defect in enumerate(incoming) if defect}


def draw_part(seed: int, defect: str | None = None, side: int = 192) -> Image.Image:
    """Draw a washer, optionally with one of `DEFECTS`. The seed sets its pose, light and grain."""
    rng = np.random.default_rng(seed)
    rows, columns = np.mgrid[:side, :side]
    centre = side / 2 + rng.normal(0, 0.012 * side, 2)
    place = ((columns - centre[0]) + 1j * (rows - centre[1])) / side
    turn = np.exp(1j * rng.normal(0, 0.12))

    def disc(at: complex, radius: float) -> NDArray[np.float64]:
        return np.asarray(np.clip((radius - np.abs(place - at)) * side + 0.5, 0, 1))

    metal = disc(0, 0.4) - disc(0, 0.12) - sum(disc(0.27 * turn * 1j**n, 0.04) for n in range(4))
    shade = 165 + 22 * np.cos(2 * np.angle(place) + 1) + 4 * np.sin(np.abs(place) * 190)
    # A defect is placed between two bolt holes.
    towards = turn * np.exp(1j * np.pi * (rng.integers(4) / 2 + rng.uniform(0.2, 0.3)))
    if defect == "chip":
        metal *= 1 - disc(0.405 * towards, 0.04)
    elif defect == "stain":
        shade -= 75 * np.exp(-((np.abs(place - 0.27 * towards) / 0.035) ** 2))
    elif defect == "scratch":
        ends = (
            centre[0] + 1j * centre[1] + side * towards * end
            for end in (0.19 - 0.03j, 0.34 + 0.03j)
        )
        line = Image.new("F", (side, side))
        ImageDraw.Draw(line).line([(end.real, end.imag) for end in ends], fill=70, width=2)
        shade -= np.asarray(line)
    colour = metal[..., None] * shade[..., None] * _BRASS + (1 - metal[..., None]) * _BELT
    lit = colour * rng.normal(1, 0.025) + rng.normal(0, 2.5, (side, side, 1))
    return Image.fromarray(lit.clip(0, 255).astype(np.uint8))
