"""Operators that read a source's images."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from airflow.sdk import XComArg

from lvad_ops.audits.records import Plan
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
from lvad_ops.scans.records import Scan
from lvad_ops.settings import FeatureSettings, ScanSettings
from lvad_ops.storage.folder import Location
from lvad_ops.storage.names import default_name
from lvad_ops.storage.records import Pipeline
from lvad_ops.storage.run_settings import settings_for
from lvad_ops.storage.store import Store

if TYPE_CHECKING:
    from airflow.sdk import Context


class ScanImagesOperator(SourceOperator):
    """Start a run: list a source's files, and find those that are new or changed.

    It returns `step`, the number of `files`, and how many of them the run has to `read`.

    .. seealso:: `docs/airflow.md#operators`

    :param source: A folder, manifest, archive, label file or image, as a path or URL. (templated)
    :param name: The name of the data set or model. Defaults to one derived from `source`.
        (templated)
    :param pipeline: The kind of run to start: "audit", the default, or "inspect".
    :param settings: An `AuditSettings` or `InspectSettings`. The run's later operators use them
        too, unless they are given their own.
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
    >>> scan.task_id
    'scan'
    """

    template_fields: Sequence[str] = (*SourceOperator.template_fields, "source", "name")

    def __init__(
        self,
        *,
        source: Location | XComArg,
        name: str | None = None,
        pipeline: Pipeline = "audit",
        settings: ScanSettings | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.source = as_text(source)
        self.name = name
        self.pipeline = pipeline
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.audits.steps.scan import scan_for_audit
        from lvad_ops.scans.scan import scan

        # Started first, so that a source that cannot be opened shows as a failed run.
        name = self.name or default_name(self.source)
        run = store.start_run(name, self.pipeline, origin_of(context))
        source = self.open_source(self.source)
        settings = settings_for(store, run.location, self.settings, ScanSettings, self.task_id)
        scanning = scan_for_audit if self.pipeline == "audit" else scan
        step = scanning(store, run, source, settings, self.open_source)
        return output(step, files=step.files_found, read=step.files_read)


class PlanShardsOperator(StageOperator):
    """Divide the images that need embedding into shards.

    It returns a list with an item for each shard, to map `ExtractFeaturesOperator` over.

    .. seealso:: `docs/airflow.md#operators`

    :param scan: The output of `ScanImagesOperator`. (templated)
    :param settings: The backbone and the size of a shard. Defaults to the settings that the run's
        earlier operators were given.
    :param store: The folder or URL of the store. Defaults to `[lvad_ops] store`. (templated)
    :param store_conn_id: The store's connection. Defaults to `[lvad_ops] store_conn_id`.
        (templated)
    :param kwargs: Passed on to `BaseOperator`, such as `task_id`.

    >>> from airflow.sdk import DAG
    >>> from lvad_ops import operators
    >>> with DAG("by_hand"):
    ...     scan = operators.ScanImagesOperator(task_id="scan", source="/data/photos")
    ...     plan = operators.PlanShardsOperator(task_id="plan", scan=scan.output)
    ...     extract = operators.ExtractFeaturesOperator.partial(task_id="extract").expand(
    ...         shard=plan.output
    ...     )
    >>> extract.upstream_task_ids
    {'plan'}
    """

    template_fields: Sequence[str] = (*StageOperator.template_fields, "scan")

    def __init__(
        self, *, scan: Upstream, settings: FeatureSettings | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.scan = scan
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> list[Output]:
        from lvad_ops.audits.steps.plan import plan

        scan = store.step(location_of(self.scan), Scan)
        step = plan(
            store,
            scan,
            settings_for(store, scan.run_location, self.settings, FeatureSettings, self.task_id),
        )
        return [output(step, shard=shard) for shard in range(step.shards)]


class ExtractFeaturesOperator(SourceOperator):
    """Embed the images that have no cached features: those of one shard, or of a whole scan.

    Give either `shard` or `scan`. It returns `step`, and how many images it `embedded`.

    .. seealso:: `docs/airflow.md#operators`

    :param shard: One item of the output of `PlanShardsOperator`, which brings its settings with it.
        (templated)
    :param scan: The output of `ScanImagesOperator`. (templated)
    :param settings: The backbone, which can be given only with `scan`. Defaults to the settings
        that the run's earlier operators were given.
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
    >>> extract.upstream_task_ids
    {'scan'}
    """

    template_fields: Sequence[str] = (*SourceOperator.template_fields, "shard", "scan")

    def __init__(
        self,
        *,
        shard: Upstream | None = None,
        scan: Upstream | None = None,
        settings: FeatureSettings | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (shard is None) == (scan is None) or (shard is not None and settings is not None):
            raise ValueError("Give either `shard` alone, or `scan` with optional `settings`.")
        self.shard = shard
        self.scan = scan
        self.settings = settings

    def run_stage(self, store: Store, context: Context) -> Output:
        from lvad_ops.audits.steps.extract import extract
        from lvad_ops.audits.steps.plan import plan

        if self.shard is None:
            scan = store.step(location_of(self.scan), Scan)
            settings = settings_for(
                store, scan.run_location, self.settings, FeatureSettings, self.task_id
            )
            planned, shard = plan(store, scan, settings, max_shards=1), 0
        else:
            planned = store.step(location_of(self.shard), Plan)
            shard = cast(Mapping[str, int], self.shard)["shard"]
        source = self.open_source(store.step(planned.scan, Scan).source)
        step = extract(store, planned, shard, source)
        return output(step, embedded=step.embedded)
