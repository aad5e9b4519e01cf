"""`lvad-ops inspect`."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from lvad_ops.cli import options, terminal
from lvad_ops.cli.embedded import run_job
from lvad_ops.cli.home import Home
from lvad_ops.cli.jobs import InspectJob
from lvad_ops.cli.versions import choose_model
from lvad_ops.folder import Folder, shown, to_url
from lvad_ops.settings import InspectSettings
from lvad_ops.store.audit import Report, Verdict
from lvad_ops.store.inspection import Inspection


def inspect(
    source: Annotated[str, typer.Argument(help="A folder or manifest with the images to judge.")],
    name: options.ModelNameOption = None,
    max_flagged_share: options.MaxFlaggedOption = None,
    max_unreadable_share: options.MaxUnreadableOption = None,
    home: options.HomeOption = options.DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Mark the defects on images, with the live model."""
    typed = options.settings_among(locals(), InspectSettings)
    with terminal.usage_checked():
        url, settings = to_url(source), InspectSettings.model_validate(typed)
    with terminal.failures_explained(as_json):
        place = Home.prepare(home)
        job = InspectJob(name=choose_model(place.store, name).name, source=url, settings=settings)
        result = run_inspection(place, job)
    terminal.conclude(result, result.verdict.breaches, as_json)


@dataclass(frozen=True)
class InspectionResult:
    job: InspectJob
    store: Folder
    inspection: Inspection
    report: Report
    verdict: Verdict

    def facts(self) -> dict[str, Any]:
        return {
            "name": self.job.name,
            "source": shown(self.job.source),
            "report": self.store.locate(self.report.page),
            **self.inspection.facts(self.store),
            "accepted": self.verdict.accepted,
            "breaches": self.verdict.breaches,
        }

    def say(self) -> None:
        facts, summary = self.facts(), self.inspection.summary
        terminal.say(f"Inspected {facts['source']} with {self.job.name} {facts['version']}")
        terminal.say_table(
            {
                "Images": f"{summary.images:,} ({summary.scored:,} scored in this run)",
                "Flagged": f"{summary.flagged:,} ({summary.flagged / summary.images:.1%}); about "
                f"{self.inspection.promised_rate:.1%} of good parts are expected to be",
                "Unreadable": f"{summary.unreadable:,}",
                "Skipped": f"{summary.skipped:,}" if summary.skipped else None,
                "Results": facts["results"],
                "Report": facts["report"],
            }
        )
        if self.inspection.warnings:
            terminal.say("\nWarning: " + "\n".join(self.inspection.warnings))


def run_inspection(home: Home, job: InspectJob) -> InspectionResult:
    with terminal.progress_display() as show:
        verdict = run_job(home, job, show).step(Verdict)
    report = home.store.step(verdict.report, Report)
    inspection = home.store.step(report.results, Inspection)
    return InspectionResult(job, home.store.folder, inspection, report, verdict)
