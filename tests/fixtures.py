"""Fixtures that run the pipelines' steps on a temporary store."""

import pytest

from lvad_ops.audits.settings import AuditSettings
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.defects.training.select import select
from lvad_ops.storage.folder import Folder
from lvad_ops.storage.store import Store
from tests.pipelines import ORIGIN, run_audit, run_inspection, run_training


@pytest.fixture
def store(tmp_path):
    return Store(Folder.at(tmp_path / "store"))


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def audit(tmp_path, tiny):
    def run(source, *, store=tmp_path / "store", meanwhile=lambda *_: None, **overrides):
        settings = AuditSettings(**tiny | overrides)
        return run_audit(Store(Folder.at(store)), source, settings, meanwhile=meanwhile)

    return run


@pytest.fixture
def choose(store, small):
    def run(validation=None, **overrides):
        settings = RetrainSettings(**small | overrides)
        return select(store, "set", ORIGIN, settings, validation and Folder.at(validation))

    return run


@pytest.fixture
def candidate(store, choose, monkeypatch):
    """Trains on the last audit, up to the evaluation."""
    # Making all of the gate's would take longer than the training.
    monkeypatch.setattr("lvad_ops.defects.training.held_out.PSEUDO_DEFECTS", 48)
    return lambda validation=None, **overrides: run_training(
        store, choose(validation, **overrides), validation
    )


@pytest.fixture
def inspection(store):
    return lambda source, **overrides: run_inspection(store, source, InspectSettings(**overrides))
