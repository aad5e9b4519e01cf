"""`lvad-ops train`."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from lvad_ops.cli import options, terminal
from lvad_ops.cli.audit import run_audit
from lvad_ops.cli.embedded import run_job
from lvad_ops.cli.home import Home
from lvad_ops.cli.jobs import AuditJob, RetrainJob, saved_audit_settings
from lvad_ops.folder import to_url
from lvad_ops.report import model_wording
from lvad_ops.settings import AuditSettings, RetrainSettings, check_name, default_name
from lvad_ops.store.models import Models, Version
from lvad_ops.store.retrain import Evaluation, Promotion, PseudoDefects, Selection
from lvad_ops.store.store import Store

_DEFAULTS = RetrainSettings()


def train(
    good: Annotated[str, typer.Argument(help="A folder or manifest with photos of good parts.")],
    validation: Annotated[
        str | None, typer.Option(help="A folder of good/ and defects, for the gate to compare on.")
    ] = None,
    name: options.NameOption = None,
    label: Annotated[
        str | None,
        typer.Option(help="The good images' label.", show_default="good, or the only one"),
    ] = None,
    false_alarm_rate: Annotated[
        float, typer.Option(help="The share of good parts that may be flagged.")
    ] = _DEFAULTS.false_alarm_rate,
    tolerance: Annotated[
        float, typer.Option(help="How far its AUROC may fall below the best live model's so far.")
    ] = _DEFAULTS.tolerance,
    min_auroc: Annotated[
        float, typer.Option(help="The least AUROC with which a model goes live. Chance is 0.5.")
    ] = _DEFAULTS.min_auroc,
    detector: Annotated[str, typer.Option(help="patch or classifier.")] = _DEFAULTS.detector,
    cutpaste: Annotated[str, typer.Option(help="conditional or plain.")] = _DEFAULTS.cutpaste,
    samples: Annotated[int, typer.Option(help="Pseudo-defects to make.")] = _DEFAULTS.samples,
    t1: Annotated[
        float | None, typer.Option(help="Least SSIM of a pair.", show_default="from the data")
    ] = None,
    t2: Annotated[
        float | None,
        typer.Option(help="SSIM that a paste must fall below.", show_default="from the data"),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Optimiser steps.", show_default="the detector's own")
    ] = None,
    image_size: Annotated[
        int, typer.Option(help="The side of a square of as many pixels as the detector sees.")
    ] = _DEFAULTS.image_size,
    backbone: Annotated[str, typer.Option(help="A convolutional timm model.")] = _DEFAULTS.backbone,
    weights: options.WeightsOption = None,
    seed: Annotated[int, typer.Option(help="Seeds pseudo-defects and training.")] = _DEFAULTS.seed,
    home: options.HomeOption = options.DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Audit photos of good parts, train a defect detector, and put it live if it passes."""
    settings = options.settings_among(locals(), RetrainSettings)
    with terminal.usage_checked():
        source = to_url(good)
        job = RetrainJob(
            name=default_name(good) if name is None else check_name(name),
            validation=None if validation is None else to_url(validation),
            settings=RetrainSettings.model_validate(settings),
        )
    with terminal.failures_explained(as_json):
        place = Home.prepare(home)
        audit_job = AuditJob(name=job.name, source=source, settings=_audit_settings(place, job))
        audited = run_audit(place, audit_job)
        if not audited.verdict.accepted:
            if as_json:
                terminal.say_json({**audited.facts(), "version": None, "promoted": False})
            terminal.refuse(audited.verdict.breaches, "The audit's gate")
        result = run_training(place, job)
    terminal.conclude(result, result.evaluation.breaches, as_json)


def _audit_settings(home: Home, job: RetrainJob) -> AuditSettings:
    """Those of the last audit of this name, so that training cannot bypass its limits."""
    if saved := saved_audit_settings(home.dags, job.name):
        return saved
    # Whoever gives a weights file may have no network to fetch the audit's own backbone.
    if job.settings.weights:
        return AuditSettings(backbone=job.settings.backbone, weights=job.settings.weights)
    return AuditSettings()


@dataclass(frozen=True)
class TrainingResult:
    store: Store
    name: str
    # The last candidate's. If nothing had changed, it is from an earlier run.
    evaluation: Evaluation
    trained: bool

    @property
    def version(self) -> Version:
        return Models(self.store, self.name).version(self.evaluation.version)

    def facts(self) -> dict[str, Any]:
        version, live = self.version, Models(self.store, self.name).live()
        samples = self.store.step(version.samples, PseudoDefects)
        return {
            "name": self.name,
            "version": version.version,
            "promoted": self.trained and self.evaluation.accepted,
            "trained": self.trained,
            "live_version": live and live.version,
            "breaches": self.evaluation.breaches,
            "images": version.images,
            "left_out": self.store.step(version.selection, Selection).left_out,
            "threshold": version.calibration.threshold,
            "promised_rate": version.calibration.promised_rate,
            "worst_case_rate": version.calibration.worst_case_rate,
            "metrics": version.metrics.model_dump(),
            "model": self.store.folder.locate(version.model),
            "contact_sheet": self.store.folder.locate(samples.contact_sheet),
        }

    def say(self) -> None:
        facts, version, compared = self.facts(), self.version, self.evaluation
        if not self.trained:
            terminal.say(f"Nothing has changed since {self.name} {version.version} was trained.")
        else:
            fate = "is now live" if compared.accepted else "was refused"
            terminal.say(f"Trained {self.name} {version.version}, which {fate}.")
        images = version.images
        terminal.say_table(
            {
                "Images": f"{images['train']:,} to train, {images['calibration']:,} for the "
                f"threshold, {images['gate']:,} for the gate, {facts['left_out']:,} left out",
                "Threshold": model_wording.promise(
                    version.calibration, version.settings.false_alarm_rate
                ),
                "Candidate": model_wording.metrics(compared.candidate),
                "Against": f"{compared.live_version}: {model_wording.metrics(compared.live)}"
                if compared.live
                else None,
                "Live": facts["live_version"] or "none",
                "Samples": facts["contact_sheet"],
                "Model": facts["model"],
            }
        )


def run_training(home: Home, job: RetrainJob) -> TrainingResult:
    with terminal.progress_display() as show:
        outcome = run_job(home, job, show)
    if outcome.skipped:
        last = next(home.store.steps(job.name, "retrain", Evaluation))
        return TrainingResult(home.store, job.name, last, trained=False)
    evaluation = outcome.step(Evaluation)
    if evaluation.accepted:
        outcome.step(Promotion)
    return TrainingResult(home.store, job.name, evaluation, trained=True)
