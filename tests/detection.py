"""A small detection data set with one fault of each kind."""

from dataclasses import replace

from benchmarks.writers import Sample
from tests.pictures import encoded, with_objects


def sound_samples(count=24):
    drawn = (with_objects(seed, ["red", "green"]) for seed in range(count))
    return [
        Sample(f"{n:02}.png", encoded(image), "val" if n % 4 == 3 else "train", boxes=tuple(boxes))
        for n, (image, boxes) in enumerate(drawn)
    ]


def faulty_samples():
    """In `train`, 00#2 has the wrong label, 01#3 holds something else, and 02#3 to #6 are bad."""
    samples = sound_samples()
    first, second = samples[0].boxes
    samples[0] = replace(samples[0], boxes=(first, ("red", *second[1:])))
    image, boxes = with_objects(1, ["red", "green", "blue"])
    samples[1] = replace(
        samples[1], data=encoded(image), boxes=(*boxes[:2], ("red", *boxes[2][1:]))
    )
    bad = [
        ("red", 9, 9, 0, 20),
        ("red", 200, 9, 20, 20),
        ("red", 155, 9, 20, 20),
        samples[2].boxes[0],
    ]
    samples[2] = replace(samples[2], boxes=(*samples[2].boxes, *bad, ("green", 1, 1, 4, 30)))
    return [*samples, replace(samples[3], name="leak.png", split="train")]
