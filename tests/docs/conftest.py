"""A working folder in which the examples run as they are written."""

import sys
import types

import pytest

from lvad_ops import AuditSettings, RetrainSettings
from lvad_ops.samples.parts import make_parts
from lvad_ops.samples.photos import make_photos


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """The examples share its home, so each image is embedded once and one model is trained."""
    folder = tmp_path_factory.mktemp("examples")
    make_photos(folder / "photos")
    make_parts(folder / "parts")
    return folder


@pytest.fixture(scope="module")
def tiny_by_default(tiny, small):
    """Settings default to the tiny network, so that no example downloads or waits for one."""
    with pytest.MonkeyPatch.context() as patch:
        for settings, defaults in [(AuditSettings, tiny), (RetrainSettings, small)]:
            for name, value in defaults.items():
                patch.setattr(settings.model_fields[name], "default", value)
            settings.model_rebuild(force=True)
        yield
    for settings in (AuditSettings, RetrainSettings):
        settings.model_rebuild(force=True)


@pytest.fixture
def namespace(samples, tiny_by_default, monkeypatch):
    """The globals of a module that can be imported, as a script's or a notebook's can."""
    monkeypatch.chdir(samples)
    monkeypatch.setenv("HOME", str(samples))
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    return vars(module)
