"""Operators that train a defect detector, and put it live if it passes the gate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, XComArg
from airflow.sdk.exceptions import AirflowFailException

from lvad_ops.defects.records import Evaluation, PseudoDefects, Selection, Training
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.operators.assets import model_asset
from lvad_ops.operators.base import (
    Output,
    SourceOperator,
    StageOperator,
    Upstream,
    as_text,
    location_of,
    origin_of,
    output,
)
from lvad_ops.operators.connections import open_folder
from lvad_ops.operators.monitoring import send_gauges
from lvad_ops.storage.folder import Location
from lvad_ops.storage.store import Store

if TYPE_CHECKING:
    from airflow.sdk import Context


class SelectImagesOperator(StageOperator):
    """Start a retraining: choose its images from the last accepted audit.

    It skips if neither the images nor the settings have changed. It returns `step`, the number of
    images in each role, and how many were `left_out`.

    .. seealso:: `docs/airflow.md#operators`

    :param name: The name of the audited data set, which is also the model's. (templated)
    :param validation: A folder with `good/` and other sub-folders of defects, on which the gate
        compares models. Without it, the gate uses held-out images. (templated)
    :param validation_conn_id: The connection with which `validation` is read. (templated)
    :param defects: A folder of known defective images, to learn from and to judge on. They are
        copied into the store. (templated)
    :param defects_conn_id: The connection with which `defects` is read. (templated)
    :param settings: The settings of this step and of all that follow it. Defaults to
        `RetrainSettings()`.
    :param needs_approval: Whether a person approves the candidate. If so, one that they rejected is
        not trained and offered again. Defaults to False.
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     select = operators.SelectImagesOperator(task_id="select", name="parts")
    >>> select.task_id
    'select'
    """

    pipeline = "retrain"
    template_fields: Sequence[str] = (
        *StageOperator.template_fields,
        "name",
        "validation",
        "validation_conn_id",
        "defects",
        "defects_conn_id",
    )

    def __init__(
        self,
        *,
        name: str,
        validation: Location | XComArg | None = None,
        validation_conn_id: str | None = None,
        defects: Location | XComArg | None = None,
        defects_conn_id: str | None = None,
        settings: RetrainSettings | None = None,
        needs_approval: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.name = name
        self.validation = as_text(validation)
        self.validation_conn_id = validation_conn_id
        self.defects = as_text(defects)
        self.defects_conn_id = defects_conn_id
        self.settings = settings or RetrainSettings()
        self.needs_approval = needs_approval

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.training.select import select

        folder = open_folder(self.validation, self.validation_conn_id) if self.validation else None
        defects = open_folder(self.defects, self.defects_conn_id) if self.defects else None
        step = select(
            store,
            self.name,
            origin_of(context),
            self.settings,
            folder,
            self.needs_approval,
            defects=defects,
        )
        return output(step, left_out=step.left_out, **step.roles)


class CutPasteOperator(SourceOperator):
    """Make pseudo-defects from the good images, and a contact sheet of them.

    It returns `step`, the number of `samples`, `t1`, `t2`, and the path of the `contact_sheet`.

    .. seealso:: `docs/airflow.md#operators`

    :param selection: The output of `SelectImagesOperator`. (templated)
    :param source_conn_id: The connection with which the images are read. Without one, the file
        system finds its own credentials. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     select = operators.SelectImagesOperator(task_id="select", name="parts")
    ...     cutpaste = operators.CutPasteOperator(task_id="cutpaste", selection=select.output)
    >>> cutpaste.upstream_task_ids
    {'select'}
    """

    template_fields: Sequence[str] = (*SourceOperator.template_fields, "selection")

    def __init__(self, *, selection: Upstream, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.selection = selection

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.training.cutpaste import cutpaste

        selection = store.step(location_of(self.selection), Selection)
        step = cutpaste(store, selection, self.open_source(selection.source))
        sheet = store.folder.locate(step.contact_sheet)
        return output(step, samples=step.count, t1=step.t1, t2=step.t2, contact_sheet=sheet)


class TrainClassifierOperator(SourceOperator):
    """Train any kind of detector, and set its threshold. A retry resumes the training.

    It returns `step`, the `threshold`, and the `promised_rate` of false alarms.

    .. seealso:: `docs/airflow.md#operators`

    :param samples: The output of `CutPasteOperator`. (templated)
    :param source_conn_id: The connection with which the images are read. Without one, the file
        system finds its own credentials. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     select = operators.SelectImagesOperator(task_id="select", name="parts")
    ...     cutpaste = operators.CutPasteOperator(task_id="cutpaste", selection=select.output)
    ...     train = operators.TrainClassifierOperator(task_id="train", samples=cutpaste.output)
    >>> train.upstream_task_ids
    {'cutpaste'}
    """

    template_fields: Sequence[str] = (*SourceOperator.template_fields, "samples")

    def __init__(self, *, samples: Upstream, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.samples = samples

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.training.train import train

        samples = store.step(location_of(self.samples), PseudoDefects)
        step = train(
            store, samples, self.open_source(store.step(samples.selection, Selection).source)
        )
        threshold, rate = step.calibration.threshold, step.calibration.promised_rate
        return output(step, threshold=threshold, promised_rate=rate)


class EvaluateModelOperator(SourceOperator):
    """Give the candidate a version, and fail if it does not pass the model gate.

    A failed gate is not retried. Otherwise it returns `step`, `version` and `live_version`, and the
    metrics of the `candidate`, the `live` model and the earlier `references`.

    .. seealso:: `docs/airflow.md#operators`

    :param model: The output of `TrainClassifierOperator`. (templated)
    :param validation_conn_id: The connection with which the validation folder is read. (templated)
    :param source_conn_id: The connection with which the images are read. Without one, the file
        system finds its own credentials. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     select = operators.SelectImagesOperator(task_id="select", name="parts")
    ...     cutpaste = operators.CutPasteOperator(task_id="cutpaste", selection=select.output)
    ...     train = operators.TrainClassifierOperator(task_id="train", samples=cutpaste.output)
    ...     evaluate = operators.EvaluateModelOperator(task_id="evaluate", model=train.output)
    >>> evaluate.upstream_task_ids
    {'train'}
    """

    template_fields: Sequence[str] = (
        *SourceOperator.template_fields,
        "model",
        "validation_conn_id",
    )

    def __init__(
        self, *, model: Upstream, validation_conn_id: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.model = model
        self.validation_conn_id = validation_conn_id

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.training.evaluate import evaluate

        training = store.step(location_of(self.model), Training)
        selection = store.step(training.selection, Selection)
        labelled = selection.validation
        validation = open_folder(labelled, self.validation_conn_id) if labelled else None
        step = evaluate(store, training, self.open_source(selection.source), validation)
        measured = step.candidate
        figures = {"auroc", "recall", "pseudo_auroc", "pseudo_recall"}
        gauges = {
            **measured.model_dump(include=figures, exclude_none=True),
            "false_alarm_rate": measured.false_alarms / measured.good_images,
            "passed": int(step.accepted),
        }
        send_gauges(store.run_of(step), gauges)
        if not step.accepted:
            raise AirflowFailException(f"{step.version} failed the gate. {' '.join(step.breaches)}")
        compared = {"version", "live_version", "candidate", "live", "references"}
        return output(step, **step.model_dump(include=compared))


class PromoteModelOperator(StageOperator):
    """Make the candidate live, unless the live model has changed since they were compared.

    It returns `step`, the `version` and its metrics, and puts them on the events of its `outlets`.

    .. seealso:: `docs/airflow.md#operators`

    :param evaluation: The output of `EvaluateModelOperator`. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     select = operators.SelectImagesOperator(task_id="select", name="parts")
    ...     cutpaste = operators.CutPasteOperator(task_id="cutpaste", selection=select.output)
    ...     train = operators.TrainClassifierOperator(task_id="train", samples=cutpaste.output)
    ...     evaluate = operators.EvaluateModelOperator(task_id="evaluate", model=train.output)
    ...     promote = operators.PromoteModelOperator(task_id="promote", evaluation=evaluate.output)
    >>> promote.upstream_task_ids
    {'evaluate'}
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "evaluation")

    def __init__(self, *, evaluation: Upstream, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.evaluation = evaluation

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.training.promote import promote

        evaluation = store.step(location_of(self.evaluation), Evaluation)
        name = store.run_of(evaluation).name
        step = promote(
            store,
            evaluation,
            announced=model_asset(name).name
            in {o.name for o in self.outlets if isinstance(o, Asset)},
        )
        metrics = evaluation.candidate.model_dump()
        return self.announce(context, output(step, version=step.version, **metrics))
