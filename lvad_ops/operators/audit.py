"""Operators that judge a data set from its features."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk.exceptions import AirflowFailException

from lvad_ops.audits.records import Extraction, Fit, Scores
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.audits.summary import Checks
from lvad_ops.gates.records import Verdict
from lvad_ops.operators.base import (
    Output,
    SourceOperator,
    StageOperator,
    Upstream,
    location_of,
    output,
)
from lvad_ops.operators.monitoring import send_gauges
from lvad_ops.report.records import Report
from lvad_ops.settings import GateSettings
from lvad_ops.storage.run_settings import settings_for
from lvad_ops.storage.store import Store

if TYPE_CHECKING:
    from airflow.sdk import Context

Gauges = dict[str, float | None]
# A verdict, the keys of the command's `--json`, and the gauges that only this pipeline has.
Judged = tuple[Verdict, Output, Gauges]


class FitLVADOperator(StageOperator):
    """Fits a model for each class.

    :param features: the output of `ExtractFeaturesOperator`, mapped or not.
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "features")

    def __init__(
        self, *, features: Upstream, settings: AuditSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.features = features
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.audits.steps.fit import fit

        shards = [self.features] if isinstance(self.features, Mapping) else self.features
        extractions = [store.step(location_of(s), Extraction) for s in cast(Iterable[Any], shards)]
        settings = settings_for(store, extractions[0].run_location, self.settings, AuditSettings)
        step = fit(store, extractions, settings)
        return output(step, classes=len(step.classes))


class ScoreLVADOperator(StageOperator):
    """Scores every image, and writes a results table in which the only issue is `outlier`.

    :param models: the output of `FitLVADOperator`.
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "models")

    def __init__(
        self, *, models: Upstream, settings: AuditSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.models = models
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.audits.steps.score import score

        models = store.step(location_of(self.models), Fit)
        step = score(
            store, models, settings_for(store, models.run_location, self.settings, AuditSettings)
        )
        counts = step.counts.model_dump(exclude={"issues"})
        return output(step, results=store.folder.locate(step.results), **counts)


class CheckImagesOperator(SourceOperator):
    """Finds every kind of issue, drift and changes, and writes the results and exports.

    :param scores: the output of `ScoreLVADOperator`.
    """

    template_fields: Sequence[str] = (*SourceOperator.template_fields, "scores")

    def __init__(
        self, *, scores: Upstream, settings: AuditSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.scores = scores
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.audits.steps.check import check

        scores = store.step(location_of(self.scores), Scores)
        settings = settings_for(store, scores.run_location, self.settings, AuditSettings)
        step = check(store, scores, settings, self.open_source)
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
        from lvad_ops.audits.steps.report import report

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

    def __init__(
        self, *, report: Upstream, settings: GateSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.report = report
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        report = store.step(location_of(self.report), Report)
        limits = settings_for(store, report.run_location, self.settings, GateSettings)
        verdict, facts, gauges = self.judge(store, report, limits)
        counts = {name: facts[name] for name in ("images", "flagged", "unreadable")}
        send_gauges(store.run_of(report), {**counts, **gauges, "passed": int(verdict.accepted)})
        if not verdict.accepted:
            why = " ".join(verdict.breaches)
            raise AirflowFailException(
                f"The gate of {facts['name']} failed. {why}\nReport: {facts['report']}"
            )
        return self.announce(context, output(verdict, **facts))

    def judge(self, store: Store, report: Report, limits: GateSettings) -> Judged:
        from lvad_ops.audits.result import AuditResult
        from lvad_ops.audits.steps.gate import gate
        from lvad_ops.audits.stored import StoredAudit

        verdict = gate(store, report, limits, self.task_id)
        result = AuditResult(StoredAudit.judged_by(store, verdict))
        summary = result.summary
        # Each issue gets a gauge in every run, or a mended one would keep its last count.
        gauges: Gauges = {f"issues.{name}": summary.issues.get(name, 0) for name in summary.titles}
        gauges["drift"] = (summary.drift.effect or 0) if summary.drift else None
        return verdict, result.to_dict(), gauges
