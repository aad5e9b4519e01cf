"""Writes `format-1.tar.xz`: a small store with its images, as the first release leaves it.

It runs in a checkout of commit 7c1169b, and uses that commit's modules:

    PYTHONPATH=. python write_store.py /srv/example format-1.tar.xz
"""

import sys
import tarfile
from pathlib import Path

import timm
import torch
from lvad_ops.folder import Folder
from lvad_ops.stages import review
from lvad_ops.stages.promote import promote
from lvad_ops.stages.select import select
from lvad_ops.store.decisions import Decisions
from lvad_ops.store.store import Store
from safetensors.torch import save_file

from lvad_ops import AuditSettings, InspectSettings, RetrainSettings
from tests.pictures import broken_part, many, noisy, part, put
from tests.pipelines import ORIGIN, run_audit, run_inspection, run_training


def coloured(*colour):
    return lambda seed: noisy(colour, seed, (24, 24))


root, archive = map(Path, sys.argv[1:])
root.mkdir(parents=True)
torch.manual_seed(0)
save_file(
    timm.create_model("test_resnet", zero_init_last=False).state_dict(), root / "tiny.safetensors"
)
tiny = {"backbone": "test_resnet", "weights": root / "tiny.safetensors", "image_size": 32}
store, settings = Store(Folder.at(root / "store")), AuditSettings(**tiny)
red, green, blue = coloured(200, 40, 40), coloured(40, 200, 40), coloured(30, 60, 220)

odd = {"red/kept.png": blue(90), "red/odd.png": blue(91), "red/copy.png": red(1)}
files = many("red/", red, 30) | many("green/", green, 12) | odd | {"red/moved.png": green(50)}
checks = run_audit(store, put(root / "photos", files), settings, "photos").step
for action, path, label in [
    ("keep", "red/kept.png", None),
    ("remove", "red/copy.png", None),
    ("relabel", "red/moved.png", "green"),
    ("remove", "red/002.png", None),
]:
    review.decide(store, checks, action, review.Choice([path]), "ana", label)
Decisions(store, "photos").undo("ana")
drifted = run_audit(store, put(root / "photos", many("blue/", blue, 12)), settings, "photos")
review.accept_drift(store, drifted.step, "ana")

good = put(root / "good", many("", lambda seed: part(seed).resize((64, 64)), 14))
run_audit(store, good, settings, "parts")
chosen = RetrainSettings(**tiny | {"image_size": 64}, samples=60, steps=60)
promote(store, run_training(store, select(store, "parts", ORIGIN, chosen, None)))
run_inspection(store, put(root / "incoming", many("", broken_part, 1)), InspectSettings(), "parts")

with tarfile.open(archive, "w:xz") as file:
    for name in ("store", "photos", "good", "incoming"):
        file.add(root / name, name)
