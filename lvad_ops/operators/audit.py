"""Operators that judge a data set from its features."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk.exceptions import AirflowFailException

from lvad_ops.operators.base import Output, StageOperator, Upstream, location_of, output
from lvad_ops.operators.monitoring import send_gauges
from lvad_ops.settings import ISSUES, CheckSettings, GateSettings, LVADSettings, ScoreSettings
from lvad_ops.store.audit import Extraction, Fit, Report, Scores
from lvad_ops.store.checks import Checks
from lvad_ops.store.run_settings import settings_for
from lvad_ops.store.store import Store

if TYPE_CHECKING:
    from airflow.sdk import Context


class FitLVADOperator(StageOperator):
    """Fits a model for each class.

    :param features: the output of `ExtractFeaturesOperator`, mapped or not.
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "features")

    def __init__(
        self, *, features: Upstream, settings: LVADSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.features = features
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.stages.fit import fit

        shards = [self.features] if isinstance(self.features, Mapping) else self.features
        extractions = [store.step(location_of(s), Extraction) for s in cast(Iterable[Any], shards)]
        settings = settings_for(store, extractions[0].run_location, self.settings, LVADSettings)
        step = fit(store, extractions, settings)
        return output(step, classes=len(step.classes))


class ScoreLVADOperator(StageOperator):
    """Scores every image, and writes a results table in which the only issue is `outlier`.

    :param models: the output of `FitLVADOperator`.
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "models")

    def __init__(
        self, *, models: Upstream, settings: ScoreSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.models = models
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.stages.score import score

        models = store.step(location_of(self.models), Fit)
        step = score(
            store, models, settings_for(store, models.run_location, self.settings, ScoreSettings)
        )
        counts = step.counts.model_dump(exclude={"drift", "issues"})
        return output(step, results=store.folder.locate(step.results), **counts)


class CheckImagesOperator(StageOperator):
    """Finds every kind of issue, drift and changes, and writes the results and exports.

    :param scores: the output of `ScoreLVADOperator`.
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "scores")

    def __init__(
        self, *, scores: Upstream, settings: CheckSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.scores = scores
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.stages.check import check

        scores = store.step(location_of(self.scores), Scores)
        step = check(
            store, scores, settings_for(store, scores.run_location, self.settings, CheckSettings)
        )
        return output(step, **step.facts(store.folder))


class AuditReportOperator(StageOperator):
    """Writes the HTML report, which names any limit of `settings` that is passed.

    :param results: the output of `CheckImagesOperator`.
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "results")

    def __init__(
        self, *, results: Upstream, settings: GateSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.results = results
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.stages.report import report

        results = store.step(location_of(self.results), Checks)
        step = report(
            store, results, settings_for(store, results.run_location, self.settings, GateSettings)
        )
        return output(step, report=store.folder.locate(step.page))


class AuditGateOperator(StageOperator):
    """Fails, without a retry, if a limit is passed. Otherwise puts a summary on its outlets.

    :param report: the output of `AuditReportOperator`.
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "report")
    # Each gets a gauge in every run, or a mended one would keep its last count.
    issues: Sequence[str] = ISSUES

    def __init__(
        self, *, report: Upstream, settings: GateSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.report = report
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.stages.gate import gate

        report = store.step(location_of(self.report), Report)
        limits = settings_for(store, report.run_location, self.settings, GateSettings)
        verdict = gate(store, report, limits, self.task_id)
        report = store.step(verdict.report, Report)
        page, counts = store.folder.locate(report.page), report.counts
        gauges = {
            **counts.model_dump(include={"images", "flagged", "unreadable"}),
            **{f"issues.{issue}": counts.issues.get(issue, 0) for issue in self.issues},
            "drift": (counts.drift.effect or 0) if counts.drift else None,
            "passed": int(verdict.accepted),
        }
        send_gauges(store.run_of(report), gauges)
        if not verdict.accepted:
            name, why = store.run_of(report).name, " ".join(verdict.breaches)
            raise AirflowFailException(f"The gate of {name} said no. {why}\nReport: {page}")
        return self.announce(context, output(verdict, report=page, **self.facts(store, report)))

    def facts(self, store: Store, report: Report) -> Output:
        return store.step(report.results, Checks).facts(store.folder)
