"""`lvad-ops audit`."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from lvad_ops.cli import options, terminal
from lvad_ops.cli.embedded import run_job
from lvad_ops.cli.home import Home
from lvad_ops.cli.jobs import AuditJob, saved_unless_it_fails
from lvad_ops.folder import Folder, shown, to_url
from lvad_ops.report import gate_wording, wording
from lvad_ops.settings import AuditSettings, check_name, default_name
from lvad_ops.store.audit import Report, Verdict
from lvad_ops.store.checks import Checks
from lvad_ops.store.scan import Scan

_DEFAULTS = AuditSettings()


def audit(
    source: Annotated[
        str, typer.Argument(help="A folder, whose sub-folders are labels, or a manifest.")
    ],
    name: options.NameOption = None,
    threshold: Annotated[
        float, typer.Option(help="Flag images that score above this.")
    ] = _DEFAULTS.threshold,
    max_flagged_share: options.MaxFlaggedOption = None,
    max_unreadable_share: options.MaxUnreadableOption = None,
    max_share: Annotated[
        list[str] | None,
        typer.Option(metavar="ISSUE=SHARE", help="Exit with 3 if more have it, as in leak=0."),
    ] = None,
    max_drift: Annotated[
        float, typer.Option(help="Exit with 3 if more of the new images are unlike the known.")
    ] = _DEFAULTS.max_drift,
    max_lost_share: Annotated[
        float, typer.Option(help="Exit with 3 if more accepted images are gone and not replaced.")
    ] = _DEFAULTS.max_lost_share,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="ISSUE", help="Do not raise this issue.")
    ] = None,
    preset: Annotated[
        str | None, typer.Option(help="fast: a small backbone. accurate: DINOv2, which is slower.")
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(help="A timm model's name.", show_default=_DEFAULTS.backbone)
    ] = None,
    weights: options.WeightsOption = None,
    image_size: Annotated[
        int | None, typer.Option(help="The backbone's input side.", show_default="its own")
    ] = None,
    precision: Annotated[
        str, typer.Option(help="auto, float32, bfloat16 or int8.")
    ] = _DEFAULTS.precision,
    method: Annotated[str, typer.Option(help="neighbourhood or paper.")] = _DEFAULTS.method,
    bit_depth: options.BitDepthOption = None,
    home: options.HomeOption = options.DEFAULT_HOME,
    as_json: options.JsonOption = False,
) -> None:
    """Find outliers, wrong labels, duplicates, bad pictures and drift in a data set."""
    settings = options.settings_among(locals(), AuditSettings)
    settings["max_issue_shares"] = dict(limit.partition("=")[::2] for limit in max_share or [])
    with terminal.usage_checked():
        job = AuditJob(
            name=default_name(source) if name is None else check_name(name),
            source=to_url(source),
            settings=AuditSettings.model_validate(settings),
        )
    with terminal.failures_explained(as_json):
        result = run_audit(Home.prepare(home), job)
    terminal.conclude(result, result.verdict.breaches, as_json)


@dataclass(frozen=True)
class AuditResult:
    job: AuditJob
    store: Folder
    scan: Scan
    checks: Checks
    report: Report
    verdict: Verdict

    def facts(self) -> dict[str, Any]:
        summary = self.checks.summary
        return {
            "name": self.job.name,
            "source": shown(self.job.source),
            "folder": shown(self.scan.source),
            "threshold": summary.threshold,
            "report": self.store.locate(self.report.page),
            **self.checks.facts(self.store),
            "layout": summary.layout,
            "too_small": [group.label for group in summary.classes if group.too_small],
            "accepted": self.verdict.accepted,
            "breaches": self.verdict.breaches,
        }

    def say(self) -> None:
        summary = self.checks.summary
        terminal.say(f"Audited {shown(self.job.source)} as {self.job.name}")
        terminal.say_table(
            {
                "Layout": wording.layout(summary),
                "Images": f"{summary.images:,} ({summary.embedded:,} embedded in this run)",
                "Bit depth": f"{summary.bit_depth} bits in use in deeper files"
                if summary.bit_depth
                else None,
                "Flagged": f"{summary.flagged:,} ({summary.flagged / summary.images:.1%})",
                "Issues": wording.issue_counts(summary),
                "Unreadable": f"{summary.unreadable:,}",
                "Skipped": f"{summary.skipped:,}" if summary.skipped else None,
                "Removed": f"{summary.removed:,} of those, by review" if summary.removed else None,
                "Source": gate_wording.source_change(summary),
                "Changes": wording.changes(summary.changes) if summary.changes else None,
                "Drift": wording.drift(summary.drift) if summary.drift else None,
                "Note": wording.too_small(summary),
                "Results": self.store.locate(self.checks.results),
                "Clean": f"{summary.clean:,} in {self.store.locate(self.checks.clean)}",
                "Report": self.store.locate(self.report.page),
            }
        )


def run_audit(home: Home, job: AuditJob) -> AuditResult:
    with terminal.progress_display() as show, saved_unless_it_fails(job, home.dags):
        verdict = run_job(home, job, show).step(Verdict)
    report = home.store.step(verdict.report, Report)
    checks = home.store.step(report.results, Checks)
    scan = home.store.step(checks.scan, Scan)
    return AuditResult(job, home.store.folder, scan, checks, report, verdict)
