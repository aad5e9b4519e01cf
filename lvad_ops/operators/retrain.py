"""Operators that train a defect detector, and put it live if it passes the gate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import XComArg
from airflow.sdk.exceptions import AirflowFailException

from lvad_ops.defects.records import Evaluation, PseudoDefects, Selection, Training
from lvad_ops.defects.settings import RetrainSettings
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
    """Starts a retraining from the last accepted audit. Skips if nothing has changed.

    :param name: the audited data set. (templated)
    :param validation: a folder of `good/` and defects, for the gate. (templated)
    :param validation_conn_id: its connection. (templated)
    :param settings: for this step and all that follow it.
    :param needs_approval: whether a person decides, who should not be asked twice about one model.
    """

    template_fields: Sequence[str] = (
        *StageOperator.template_fields,
        "name",
        "validation",
        "validation_conn_id",
    )

    def __init__(
        self,
        *,
        name: str,
        validation: Location | XComArg | None = None,
        validation_conn_id: str | None = None,
        settings: RetrainSettings | None = None,
        needs_approval: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.name = name
        self.validation = as_text(validation)
        self.validation_conn_id = validation_conn_id
        self.settings = settings or RetrainSettings()
        self.needs_approval = needs_approval

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.training.select import select

        folder = open_folder(self.validation, self.validation_conn_id) if self.validation else None
        step = select(
            store, self.name, origin_of(context), self.settings, folder, self.needs_approval
        )
        return output(step, left_out=step.left_out, **step.roles)


class CutPasteOperator(SourceOperator):
    """Makes pseudo-defects, and a contact sheet of them.

    :param selection: the output of `SelectImagesOperator`.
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
    """Trains either kind of detector, and sets its threshold. A retry resumes.

    :param samples: the output of `CutPasteOperator`.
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
    """Gives the candidate a version. Fails, without a retry, if it fails the gate.

    :param model: the output of `TrainClassifierOperator`.
    :param validation_conn_id: the validation folder's connection. (templated)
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
        gauges = {
            "auroc": measured.gate_auroc,
            "recall": measured.gate_recall,
            "false_alarm_rate": measured.false_alarms / measured.good_images,
            "passed": int(step.accepted),
        }
        send_gauges(store.run_of(step), gauges)
        if not step.accepted:
            raise AirflowFailException(f"{step.version} was refused. {' '.join(step.breaches)}")
        compared = {"version", "live_version", "candidate", "live", "references"}
        return output(step, **step.model_dump(include=compared))


class PromoteModelOperator(StageOperator):
    """Makes the candidate live, unless the live model has changed since they were compared.

    :param evaluation: the output of `EvaluateModelOperator`.
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "evaluation")

    def __init__(self, *, evaluation: Upstream, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.evaluation = evaluation

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.defects.training.promote import promote

        evaluation = store.step(location_of(self.evaluation), Evaluation)
        step = promote(store, evaluation)
        metrics = evaluation.candidate.model_dump()
        return self.announce(context, output(step, version=step.version, **metrics))
