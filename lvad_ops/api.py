"""The Python API. It runs each pipeline's steps in this process, and never imports Airflow."""

from __future__ import annotations

import logging
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from lvad_ops.audits import pipeline as audits
from lvad_ops.audits import stored
from lvad_ops.audits.result import AuditResult
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.steps.given_embeddings import GivenEmbeddings
from lvad_ops.defects import pipeline as defects
from lvad_ops.defects.inspection.result import InspectionResult
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.defects.training.result import TrainingResult
from lvad_ops.defects.versions import choose_model
from lvad_ops.errors import LvadOpsError
from lvad_ops.home import Home
from lvad_ops.jobs import AuditJob, InspectJob, RetrainJob, save_job, saved_audit_settings
from lvad_ops.retention.prune import daily_settings, prune_daily
from lvad_ops.storage.folder import Folder, Location, to_url
from lvad_ops.storage.names import check_name, default_name
from lvad_ops.storage.store import Store

log = logging.getLogger(__name__)

S = TypeVar("S", AuditSettings, RetrainSettings)


def audit(
    source: Location,
    *,
    name: str | None = None,
    settings: AuditSettings | None = None,
    home: Location | None = None,
) -> AuditResult:
    """Find the outliers, wrong labels, duplicates, bad pictures and drift in a data set."""
    job = AuditJob(
        name=default_name(source) if name is None else check_name(name),
        source=to_url(source),
        settings=_with_absolute_weights(AuditSettings.model_validate(settings or {})),
    )
    place = Home.prepare(home)
    result = audits.run_audit(place.store, job.source, job.name, job.settings)
    # Only now, so that a mistyped call cannot replace the limits that `train` obeys.
    save_job(job, place.jobs)
    _prune(place.store)
    return result


def audit_embeddings(
    X: ArrayLike,
    labels: Iterable[Any] | None = None,
    splits: Iterable[Any] | None = None,
    *,
    paths: Iterable[Any] | None = None,
    name: str | None = None,
    settings: AuditSettings | None = None,
    home: Location | None = None,
) -> AuditResult:
    """Run every check that needs no pixels on embeddings of your own."""
    given = GivenEmbeddings.of(X, labels, splits, paths)
    settings = AuditSettings.model_validate(settings or {})
    chosen_name = "embeddings" if name is None else check_name(name)
    if name is None:
        scratch = tempfile.mkdtemp(prefix="lvad-ops-")
        store = Store(Folder.at(scratch))
        weakref.finalize(store, shutil.rmtree, scratch, ignore_errors=True)
    else:
        store = Home.prepare(home).store
    done = audits.run_audit_of_embeddings(store, given, chosen_name, settings)
    if name is not None:
        _prune(store)
    return AuditResult(done, given.original_labels)


def last_audit(
    name: str | None = None, *, home: Location | None = None, store: Location | None = None
) -> AuditResult:
    """Open the result of a data set's last audit, wherever that ran."""
    opened = Store(Folder.at(store)) if store else Home.at(home).store
    return AuditResult(stored.last_audit(opened, name))


def train(
    good: Location,
    *,
    validation: Location | None = None,
    name: str | None = None,
    settings: RetrainSettings | None = None,
    audit_settings: AuditSettings | None = None,
    home: Location | None = None,
) -> TrainingResult:
    """Audit photos of good parts, train a defect detector, and put it live if it passes."""
    job = RetrainJob(
        name=default_name(good) if name is None else check_name(name),
        validation=None if validation is None else to_url(validation),
        settings=_with_absolute_weights(RetrainSettings.model_validate(settings or {})),
    )
    place = Home.prepare(home)
    audit_settings = (
        audit_settings
        or saved_audit_settings(place.jobs, job.name)
        or defects.audit_settings_for(job.settings)
    )
    audited = audit(good, name=job.name, settings=audit_settings, home=place.root)
    result = defects.run_training(place.store, audited, job.validation, job.settings)
    if audited.accepted:
        save_job(job, place.jobs)
    return result


def inspect(
    source: Location,
    *,
    name: str | None = None,
    settings: InspectSettings | None = None,
    home: Location | None = None,
) -> InspectionResult:
    """Mark the defects on images, with the live model."""
    url, place = to_url(source), Home.prepare(home)
    job = InspectJob(
        name=choose_model(place.store, name).name,
        source=url,
        settings=InspectSettings.model_validate(settings or {}),
    )
    result = defects.run_inspection(place.store, job.source, job.name, job.settings)
    save_job(job, place.jobs)
    _prune(place.store)
    return result


def _with_absolute_weights(settings: S) -> S:
    """A saved job may be run from another working folder."""
    if settings.weights is None:
        return settings
    return settings.model_copy(update={"weights": settings.weights.expanduser().absolute()})


def _prune(store: Store) -> None:
    """Once a day. The caller's result is whole even if this fails."""
    try:
        prune_daily(store, daily_settings(store))
    except LvadOpsError as error:
        log.warning("The store was not pruned: %s", error)
