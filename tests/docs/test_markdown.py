"""The Python in the docs runs, and so does that of the released docs."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import lvad_ops
from lvad_ops.audits.checks.registry import load_check

ROOT = Path(__file__).parents[2]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def run(page, namespace):
    """Run a page's blocks in order. One that begins with a file's name is saved as that file."""
    assert blocks(page)
    for number, block in enumerate(blocks(page), 1):
        if named := re.match(r"# (\w+\.py)\n", block):
            Path(named[1]).write_text(block)
        else:
            exec(compile(block, f"{page}, block {number}", "exec"), namespace)


def test_the_python_reference_runs(namespace):
    run("docs/python.md", namespace)


def test_the_guide_to_checks_runs(namespace, samples, monkeypatch):
    monkeypatch.syspath_prepend(samples)
    try:
        run("docs/checks.md", namespace)
    finally:
        sys.modules.pop("my_checks", None)
    assert namespace["result"].summary.issues["too_small"] == 1
    assert not namespace["result"].accepted


def test_the_python_reference_has_every_public_name():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in lvad_ops.__all__ if not re.search(rf"`{name}\b", page)] == []


@pytest.mark.parametrize("name", ["outliers", "labels", "quality", "duplicates", "boxes"])
def test_the_guide_to_checks_has_every_built_in_setting(name):
    page = (ROOT / "docs/checks.md").read_text()
    for word in (name, *type(load_check(name, {})).model_fields):
        assert f"`{word}`" in page


# These two are as the first release printed them. Users have copied them, so they never change.
RELEASED_LVAD = """
from lvad_ops import LVAD

model = LVAD().fit(features)  # (n_samples, n_features), such as any timm model's pooled output
model.anomaly_score(new)  # the audit's score: higher is odder
model.score_samples(new)  # scikit-learn's sense: higher is more normal
model.predict(new)  # -1 for outliers, 1 for the rest
model.save("model.safetensors")
model = LVAD.load("model.safetensors")
"""
RELEASED_DETECTOR = """
from pathlib import Path
from lvad_ops import DefectDetector

detector = DefectDetector.train(Path("good").glob("*.png"))  # settings=RetrainSettings(...)
detector.save("parts.safetensors")  # needs no download to load
detector = DefectDetector.load("parts.safetensors")
detector = DefectDetector.live("parts", "~/.lvad-ops/store")

finding = detector.inspect("incoming/007.png")  # or its bytes
finding.score, finding.flagged, finding.heatmap  # (height, width) of the upright original
"""


def test_the_released_example_of_lvad_runs(namespace):
    features = np.random.default_rng(0).normal(1, 0.1, (50, 32)) * np.arange(32)
    namespace.update(features=features, new=features[:2, ::-1])
    exec(RELEASED_LVAD, namespace)
    assert list(namespace["model"].predict(namespace["new"])) == [-1, -1]


def test_the_released_example_of_the_detector_runs(namespace, monkeypatch):
    lvad_ops.train("parts/good", name="parts")
    monkeypatch.chdir("parts")
    exec(RELEASED_DETECTOR, namespace)
    assert namespace["finding"].heatmap.shape == (192, 192)
