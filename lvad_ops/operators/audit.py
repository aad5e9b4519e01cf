"""Operators that judge a data set from its features."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk.exceptions import AirflowFailException

from lvad_ops.audits.records import Extraction, Fit, Plan, Scores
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
from lvad_ops.operators.connections import open_folder
from lvad_ops.operators.monitoring import send_gauges
from lvad_ops.report.records import Report
from lvad_ops.scans.records import Scan
from lvad_ops.settings import GateSettings
from lvad_ops.storage.run_settings import settings_for
from lvad_ops.storage.store import Store

if TYPE_CHECKING:
    from airflow.sdk import Context

Gauges = dict[str, float | None]
# A verdict, the keys of the command's `--json`, and the gauges that only this pipeline has.
Judged = tuple[Verdict, Output, Gauges]


class FitLVADOperator(StageOperator):
    """Group the copies, and fit an outlier model for each class.

    It returns `step`, and the number of `classes`.

    .. seealso:: `docs/airflow.md#operators`

    :param features: The output of `ExtractFeaturesOperator`, mapped or not. (templated)
    :param settings: The method, its parameters, and the settings of the check `duplicates`.
        Defaults to the settings that the run's earlier
        operators were given.
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     scan = operators.ScanImagesOperator(task_id="scan", source="/data/photos")
    ...     extract = operators.ExtractFeaturesOperator(task_id="extract", scan=scan.output)
    ...     fit = operators.FitLVADOperator(task_id="fit", features=extract.output)
    >>> fit.upstream_task_ids
    {'extract'}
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
        settings = settings_for(
            store, extractions[0].run_location, self.settings, AuditSettings, self.task_id
        )
        plan = store.step(extractions[0].plan, Plan)
        connection = store.step(plan.scan, Scan).connection
        step = fit(store, extractions, settings, partial(open_folder, conn_id=connection))
        return output(step, classes=len(step.classes))


class ScoreLVADOperator(StageOperator):
    """Score every image, and write a results table in which the only issue is `outlier`.

    It returns `step`, the path of the `results`, and the counts.

    .. seealso:: `docs/airflow.md#operators`

    :param models: The output of `FitLVADOperator`. (templated)
    :param settings: The threshold. Defaults to the settings that the run's earlier operators were
        given.
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     scan = operators.ScanImagesOperator(task_id="scan", source="/data/photos")
    ...     extract = operators.ExtractFeaturesOperator(task_id="extract", scan=scan.output)
    ...     fit = operators.FitLVADOperator(task_id="fit", features=extract.output)
    ...     score = operators.ScoreLVADOperator(task_id="score", models=fit.output)
    >>> score.upstream_task_ids
    {'fit'}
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
            store,
            models,
            settings_for(store, models.run_location, self.settings, AuditSettings, self.task_id),
        )
        counts = step.counts.model_dump(exclude={"issues"})
        return output(step, results=store.folder.locate(step.results), **counts)


class CheckImagesOperator(SourceOperator):
    """Run every check, compare with earlier audits, and write the results and the clean manifest.

    It returns `step`, the paths `results`, `findings` and `clean_manifest`, and the counts.

    .. seealso:: `docs/airflow.md#operators`

    :param scores: The output of `ScoreLVADOperator`. (templated)
    :param settings: The checks, and the limits on drift and on lost images. Defaults to the
        settings that the run's earlier operators were given.
    :param source_conn_id: The connection with which the images are read. Without one, the file
        system finds its own credentials. (templated)
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     scan = operators.ScanImagesOperator(task_id="scan", source="/data/photos")
    ...     extract = operators.ExtractFeaturesOperator(task_id="extract", scan=scan.output)
    ...     fit = operators.FitLVADOperator(task_id="fit", features=extract.output)
    ...     score = operators.ScoreLVADOperator(task_id="score", models=fit.output)
    ...     check = operators.CheckImagesOperator(task_id="check", scores=score.output)
    >>> check.upstream_task_ids
    {'score'}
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
        settings = settings_for(
            store, scores.run_location, self.settings, AuditSettings, self.task_id
        )
        step = check(store, scores, settings, self.open_source)
        return output(step, **step.facts(store.folder))


class AuditReportOperator(StageOperator):
    """Write an audit's HTML report, which names each limit that is exceeded.

    It returns `step`, and the path of the `report`.

    .. seealso:: `docs/airflow.md#operators`

    :param results: The output of `CheckImagesOperator`. (templated)
    :param settings: The gate's limits. Defaults to the settings that the run's earlier operators
        were given.
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     scan = operators.ScanImagesOperator(task_id="scan", source="/data/photos")
    ...     extract = operators.ExtractFeaturesOperator(task_id="extract", scan=scan.output)
    ...     fit = operators.FitLVADOperator(task_id="fit", features=extract.output)
    ...     score = operators.ScoreLVADOperator(task_id="score", models=fit.output)
    ...     check = operators.CheckImagesOperator(task_id="check", scores=score.output)
    ...     report = operators.AuditReportOperator(task_id="report", results=check.output)
    >>> report.upstream_task_ids
    {'check'}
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
            store,
            results,
            settings_for(store, results.run_location, self.settings, GateSettings, self.task_id),
        )
        return output(step, report=store.folder.locate(step.page))


class AuditGateOperator(StageOperator):
    """Fail if an audit exceeds a limit, has drifted or has lost too many images.

    A failed gate is not retried. Otherwise it returns `step` and the keys of `lvad-ops audit
    --json`, and puts them on the events of its `outlets`.

    .. seealso:: `docs/airflow.md#operators`

    :param report: The output of `AuditReportOperator`. (templated)
    :param settings: The gate's limits. Defaults to the settings that the run's earlier operators
        were given.
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     scan = operators.ScanImagesOperator(task_id="scan", source="/data/photos")
    ...     extract = operators.ExtractFeaturesOperator(task_id="extract", scan=scan.output)
    ...     fit = operators.FitLVADOperator(task_id="fit", features=extract.output)
    ...     score = operators.ScoreLVADOperator(task_id="score", models=fit.output)
    ...     check = operators.CheckImagesOperator(task_id="check", scores=score.output)
    ...     report = operators.AuditReportOperator(task_id="report", results=check.output)
    ...     gate = operators.AuditGateOperator(task_id="gate", report=report.output)
    >>> gate.upstream_task_ids
    {'report'}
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
        limits = settings_for(store, report.run_location, self.settings, GateSettings, self.task_id)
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
        if boxes := summary.boxes:
            gauges |= {"boxes": boxes.count, "flagged_boxes": boxes.flagged}
        gauges["drift"] = (summary.drift.effect or 0) if summary.drift else None
        return verdict, result.to_dict(), gauges
