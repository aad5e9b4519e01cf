"""Data and results that the API's tests share. No test may change those of session scope."""

import numpy as np
import pytest

import lvad_ops
from tests.pictures import blue, broken_part, green, many, part, put, red


@pytest.fixture(autouse=True)
def default_home(tmp_path, monkeypatch):
    """A call that names no home must not reach the developer's own."""
    monkeypatch.setenv("LVAD_OPS_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Two classes, with an outlier, a wrong label, a copy, a damaged file and a text file."""
    planted = {
        "red/odd.png": blue(0),
        "red/misfiled.png": green(99),
        "red/copy-of-000.png": red(0),
        "red/cut.png": b"\x89PNG",
        "notes.txt": b"Not an image.",
    }
    files = many("red/", red, 20) | many("green/", green, 20) | planted
    return put(tmp_path_factory.mktemp("photos"), files)


@pytest.fixture(scope="session")
def audited(photos, tiny, tmp_path_factory):
    return lvad_ops.audit(photos, name="photos", settings=tiny, home=tmp_path_factory.mktemp("h"))


@pytest.fixture(scope="session")
def parts(tmp_path_factory):
    good = many("good/", part, 24) | {"good/again.png": part(3)}
    incoming = {"incoming/fine.png": part(500), "incoming/broken.png": broken_part(0)}
    return put(tmp_path_factory.mktemp("parts"), good | incoming | {"incoming/cut.png": b""})


@pytest.fixture(scope="session")
def parts_home(tmp_path_factory):
    return tmp_path_factory.mktemp("parts-home")


@pytest.fixture(scope="session")
def trained(parts, parts_home, small):
    return lvad_ops.train(parts / "good", name="parts", settings=small, home=parts_home)


@pytest.fixture
def clusters():
    """Embeddings of two classes of 30 rows, and their integer labels."""
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], 30)
    X = rng.normal(size=(2, 64))[labels] + rng.normal(0, 0.3, (60, 64))
    return X.astype(np.float32), labels
