"""The Python API. It runs each pipeline's steps in this process, and never imports Airflow.

The package's examples use the sample folders `photos` and `parts`. These lines make them::

    from pathlib import Path
    from lvad_ops.samples.parts import make_parts
    from lvad_ops.samples.photos import make_photos

    make_photos(Path("photos"))
    make_parts(Path("parts"))
"""

from __future__ import annotations

import getpass
import logging
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from lvad_ops.audits import pipeline as audits
from lvad_ops.audits import stored
from lvad_ops.audits.result import AuditResult
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.steps.given_embeddings import GivenEmbeddings
from lvad_ops.defects import pipeline as detection
from lvad_ops.defects.inspection.result import InspectionResult
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.defects.training.result import TrainingResult
from lvad_ops.defects.versions import Version, choose_model
from lvad_ops.errors import LvadOpsError
from lvad_ops.home import Home, open_store
from lvad_ops.jobs import AuditJob, InspectJob, RetrainJob, save_job, saved_audit_settings
from lvad_ops.retention.prune import daily_settings, prune_daily
from lvad_ops.storage.folder import Folder, Location, to_url
from lvad_ops.storage.names import check_name, default_name
from lvad_ops.storage.scratch_folders import ScratchFolder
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
    """Find the outliers, wrong labels, duplicates, bad pictures and drift in a data set.

    The images are only read. An audit is compared with the earlier ones of its name, and embeds
    only the images that are not in the cache.

    Parameters
    ----------
    source : str or path
        A folder in any of the supported layouts, a manifest, a COCO or YOLO file, or a tar, zip or
        Parquet archive. It may be an fsspec URL.
    name : str, optional
        Names the data set, its history and its decisions. By default, the source's last part and a
        digest of its whole path.
    settings : AuditSettings, optional
        The backbone, the checks and the gate's limits. A call that returns saves them for `train`
        and `lvad-ops up`.
    home : str or path, optional
        The local folder that holds the store. By default `$LVAD_OPS_HOME`, or else `~/.lvad-ops`.

    Returns
    -------
    AuditResult
        A failed gate raises nothing, so look at `accepted`.

    Raises
    ------
    InputError
        If the source, the name or a check cannot be used, or a limit cannot be checked.
    LvadOpsError
        If storage or a download fails, or a check raises an exception.

    See Also
    --------
    audit_embeddings : The same for embeddings of your own.
    audit_dag : The same on a schedule.

    Examples
    --------
    `lvad_ops.samples.photos.make_photos` writes this folder.

    >>> import lvad_ops
    >>> no_leaks = lvad_ops.AuditSettings(max_issue_shares={"leak": 0})
    >>> result = lvad_ops.audit("photos", name="photos", settings=no_leaks)
    >>> result.summary.images, result.summary.unreadable, result.accepted
    (269, 1, False)
    >>> result.findings().query("issue == 'leak'").path.tolist()
    ['train/coffee/from-test.jpg']
    """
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
    """Run every check that needs no pixels on embeddings of your own.

    It finds outliers, wrong labels, equal rows, and equal rows that leak between splits. With a
    `name`, it also finds drift. The order of the rows changes no score.

    Parameters
    ----------
    X : array-like of shape (n_images, n_features)
        An array, a DataFrame or a tensor of finite numbers, which are read as float32. The methods
        are made for a network's features, and do not suit tables with few columns.
    labels : array-like of shape (n_images,), optional
        Each row's class, as text or a number. Rows with None or NaN form a class with no label.
        A Series is read by position, and not by its index.
    splits : array-like of shape (n_images,), optional
        Each row's split, such as "train" or "test", in any case.
    paths : array-like of shape (n_images,), optional
        A distinct name for each row. By default, its number.
    name : str, optional
        Keeps the audit in the home, and compares it with the earlier ones of this name. Without
        it, the audit's files, including its report, are deleted with the result.
    settings : AuditSettings, optional
        Those about the backbone and about decoding have no effect.
    home : str or path, optional
        The local folder that holds the store. By default `$LVAD_OPS_HOME`, or else `~/.lvad-ops`.
        It is used only with a `name`.

    Returns
    -------
    AuditResult
        Its rows are in the order of `X`, and its labels have the type that they were given in.

    Raises
    ------
    InputError
        If an argument has the wrong shape, `X` is not finite, or a limit is on an issue that
        cannot be looked for, such as "blurry".

    Examples
    --------
    >>> import numpy as np
    >>> import lvad_ops
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=64) + rng.normal(0, 0.3, (40, 64))
    >>> X[7] = rng.normal(size=64)
    >>> table = lvad_ops.audit_embeddings(X).to_pandas()
    >>> int(table.score.idxmax()), list(table.issues[7])
    (7, ['outlier'])
    """
    given = GivenEmbeddings.of(X, labels, splits, paths)
    settings = AuditSettings.model_validate(settings or {})
    chosen_name = "embeddings" if name is None else check_name(name)
    if name is None:
        scratch = ScratchFolder()
        store = Store(Folder.at(Path(scratch.name, "store")))
        weakref.finalize(store, scratch.cleanup)
    else:
        store = Home.prepare(home).store
    done = audits.run_audit_of_embeddings(store, given, chosen_name, settings)
    if name is not None:
        _prune(store)
    return AuditResult(done, given.original_labels)


def last_audit(
    name: str | None = None, *, home: Location | None = None, store: Location | None = None
) -> AuditResult:
    """Open the result of a data set's last audit, wherever that ran.

    Parameters
    ----------
    name : str, optional
        The data set. By default, the only one in the store.
    home : str or path, optional
        The local folder that holds the store. By default `$LVAD_OPS_HOME`, or else `~/.lvad-ops`.
    store : str or path, optional
        The path or URL of another store, such as your own Airflow's. It replaces the home's.

    Returns
    -------
    AuditResult
        Its labels are text, even if `audit_embeddings` was given numbers.

    Raises
    ------
    InputError
        If there is no such audit, it has not reached its gate, or there are several data sets and
        no `name`.

    Examples
    --------
    >>> import lvad_ops
    >>> _ = lvad_ops.audit("photos", name="photos")
    >>> lvad_ops.last_audit("photos").summary.images
    269
    """
    return AuditResult(stored.last_audit(open_store(store, home), name))


def train(
    good: Location,
    *,
    validation: Location | None = None,
    defects: Location | None = None,
    name: str | None = None,
    settings: RetrainSettings | None = None,
    audit_settings: AuditSettings | Mapping[str, Any] | None = None,
    home: Location | None = None,
) -> TrainingResult:
    """Audit photos of good parts, train a defect detector, and put it live if it passes its gate.

    Flagged images are left out, but for rare variants of the part and edited copies. If neither the
    images, their marks nor the settings have changed since the last training, nothing is trained.

    Parameters
    ----------
    good : str or path
        A folder, manifest or archive with at least 10 distinct photos of one kind of part.
    validation : str or path, optional
        A folder with `good/` and one or more folders of defects, on which the gate compares
        models. By default, it uses held-out images and pseudo-defects.
    defects : str or path, optional
        A folder of known defective images. Like those that reviewers have marked, three in four are
        learnt from, and the others judge the candidate.
    name : str, optional
        Names the data set and its model. By default, it is derived from `good`.
    settings : RetrainSettings, optional
        The detector, its false-alarm rate and the gate's limits.
    audit_settings : AuditSettings or dict, optional
        By default, those of this name's last `audit`, with its limits. If there was none, they are
        the defaults, with the detector's `weights` if it has a file of them. A dict, such as
        `{"layout": "flat"}`, changes only the settings that it names.
    home : str or path, optional
        The local folder that holds the store. By default `$LVAD_OPS_HOME`, or else `~/.lvad-ops`.

    Returns
    -------
    TrainingResult
        A failed gate raises nothing, so look at `accepted`.

    Raises
    ------
    InputError
        If a folder cannot be used, too few good images remain, or their label is unclear.

    See Also
    --------
    DefectDetector.train : The same model from a list of files, with no store and no gate.

    Examples
    --------
    `lvad_ops.samples.parts.make_parts` writes this folder.

    >>> import lvad_ops
    >>> result = lvad_ops.train("parts/good", name="parts")
    >>> result.accepted, result.live_version
    (True, 'v1')
    """
    job = RetrainJob(
        name=default_name(good) if name is None else check_name(name),
        validation=None if validation is None else to_url(validation),
        defects=None if defects is None else to_url(defects),
        settings=_with_absolute_weights(RetrainSettings.model_validate(settings or {})),
    )
    place = Home.prepare(home)
    if not isinstance(audit_settings, AuditSettings):
        usual = saved_audit_settings(place.jobs, job.name) or detection.audit_settings_for(
            job.settings
        )
        audit_settings = AuditSettings(
            **{**usual.model_dump(exclude_unset=True), **(audit_settings or {})}
        )
    audited = audit(good, name=job.name, settings=audit_settings, home=place.root)
    result = detection.run_training(place.store, audited, job.validation, job.settings, job.defects)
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
    """Mark the defects on images with the live model, and write a report.

    Parameters
    ----------
    source : str or path
        A folder, a manifest, an archive or a single image. It may be an fsspec URL.
    name : str, optional
        The model. By default, the only one in the home.
    settings : InspectSettings, optional
        The gate's limits. By default, no number of defects fails it.
    home : str or path, optional
        The local folder that holds the store. By default `$LVAD_OPS_HOME`, or else `~/.lvad-ops`.

    Returns
    -------
    InspectionResult
        An unreadable file gets a row with the reason, and raises nothing.

    Raises
    ------
    InputError
        If the source cannot be used, there is no live model, or there are several and no `name`.

    See Also
    --------
    DefectDetector.inspect : Scores images in memory, and stores nothing.

    Examples
    --------
    >>> import lvad_ops
    >>> _ = lvad_ops.train("parts/good", name="parts")
    >>> result = lvad_ops.inspect("parts/incoming", name="parts")
    >>> result.version, result.summary.images
    ('v1', 30)
    """
    url, place = to_url(source), Home.prepare(home)
    job = InspectJob(
        name=choose_model(place.store, name).name,
        source=url,
        settings=InspectSettings.model_validate(settings or {}),
    )
    result = detection.run_inspection(place.store, job.source, job.name, job.settings)
    # A look at one image must not replace the folder that the name's DAG inspects.
    if not result.is_single_file:
        save_job(job, place.jobs)
    _prune(place.store)
    return result


def set_threshold(
    name: str | None = None,
    *,
    false_alarm_rate: float | None = None,
    recall: float | None = None,
    value: float | None = None,
    home: Location | None = None,
    store: Location | None = None,
) -> Version:
    """Put a version live that is the live model with another threshold.

    Nothing is trained or scored again. Give one of `false_alarm_rate`, `recall` and `value`.

    Parameters
    ----------
    name : str, optional
        The model. By default, the only one in the store.
    false_alarm_rate : float, optional
        The share of good parts that may be flagged.
    recall : float, optional
        The share to flag of the real defects that the model has scored and not learnt from: those
        of its gate, and those marked on its inspections.
    value : float, optional
        The threshold itself.
    home : str or path, optional
        The local folder that holds the store. By default `$LVAD_OPS_HOME`, or else `~/.lvad-ops`.
    store : str or path, optional
        The path or URL of another store, such as your own Airflow's. It replaces the home's.

    Returns
    -------
    Version
        Its `version`, `calibration.threshold`, `calibration.promised_rate` and `metrics`.

    Raises
    ------
    InputError
        If there is no live model, or it has too few scores for that rate or recall.

    Examples
    --------
    >>> import lvad_ops
    >>> _ = lvad_ops.train("parts/good", name="parts", home="tuning")
    >>> version = lvad_ops.set_threshold(false_alarm_rate=0.1, home="tuning")
    >>> version.version, version.calibration.promised_rate <= 0.1
    ('v2', True)
    """
    from lvad_ops.defects import threshold

    opened = open_store(store, home)
    models = choose_model(opened, name)
    return threshold.set_threshold(
        opened,
        models,
        getpass.getuser(),
        false_alarm_rate=false_alarm_rate,
        recall=recall,
        value=value,
    )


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
