"""`lvad-ops demo`."""

import shlex
import sys
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeVar

from filelock import FileLock

import lvad_ops
from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.settings import AuditSettings
from lvad_ops.cli import options, terminal
from lvad_ops.cli.embedded import EmbeddedAirflow
from lvad_ops.defects.records import Evaluation
from lvad_ops.defects.settings import InspectSettings, RetrainSettings
from lvad_ops.errors import LvadOpsError
from lvad_ops.gates.records import Verdict
from lvad_ops.home import DEFAULT_HOME, Home
from lvad_ops.jobs import AuditJob, InspectJob, Job, RetrainJob, save_job
from lvad_ops.progress import Progress
from lvad_ops.report.results import Result
from lvad_ops.storage.folder import to_url
from lvad_ops.storage.names import dag_id_for
from lvad_ops.storage.records import Step, Stop
from lvad_ops.storage.stops import record_stop

S = TypeVar("S", bound=Step)


def demo(home: options.HomeOption = DEFAULT_HOME) -> None:
    """Build sample data with planted faults, and find them with real DAGs in a real Airflow."""
    with terminal.failures_explained():
        place = Home.prepare(home)
        # An Airflow of its own, or the scheduler of `lvad-ops up` would run the same tasks too.
        airflow = EmbeddedAirflow.prepare(place.root / "demo" / "airflow", place.store)
        # Two demos in one home would replace each other's sample data, so they take turns.
        with FileLock(airflow.folder / "demo.lock"):
            _audit_photos(_Dags(place, airflow))
            terminal.say()
            _inspect_parts(_Dags(place, airflow))
    elsewhere = [] if home == DEFAULT_HOME else ["--home", str(place.root)]
    terminal.say(f"\nTo see these runs in Airflow: {shlex.join([sys.argv[0], 'up', *elsewhere])}")


@dataclass(frozen=True)
class _Dags:
    """Runs jobs as DAGs, with `airflow dags test`."""

    home: Home
    airflow: EmbeddedAirflow

    def run(self, job: Job, last_step: type[S]) -> S | None:
        """The record of the run's `last_step`, or None if the run had nothing to do."""
        store, dag_id = self.home.store, dag_id_for(job.pipeline, job.name)
        # The operators then record that their runs have no task that a user could clear.
        environment = {**self.airflow.environment(), "_LVAD_OPS_DEMO": "1"}
        log = self.airflow.logs / f"{dag_id}.log"
        earlier = next(store.runs(job.name, job.pipeline), None)
        save_job(job, self.airflow.dags)
        try:
            with terminal.showing_progress():
                Progress(f"Running the DAG {dag_id} in Airflow")
                self.airflow.migrate(environment)
                self.airflow.run(["dags", "test", dag_id], log, environment)
        except (KeyboardInterrupt, SystemExit) as interrupt:
            started = takewhile(lambda run: run != earlier, store.runs(job.name, job.pipeline))
            record_stop(store, started, None, interrupt)
            raise
        run = next(store.runs(job.name, job.pipeline), None)
        step = stop = None
        if run and run != earlier:
            step, stop = store.latest(run.location, last_step), store.latest(run.location, Stop)
        if step is None and not (stop and stop.skipped):
            raise LvadOpsError(f"{stop.reason if stop else 'The DAG did not finish.'} Log: {log}")
        save_job(job, self.home.jobs)
        return step

    def audit(self, job: AuditJob) -> "lvad_ops.AuditResult":
        self.run(job, Verdict)
        return lvad_ops.last_audit(job.name, home=self.home.root)


def _audit_photos(dags: _Dags) -> None:
    from lvad_ops.samples.photos import add_bad_batch, make_photos

    folder = dags.home.root / "demo" / "photos"
    job = AuditJob(name="demo-photos", source=to_url(folder), settings=AuditSettings())
    planted = make_photos(folder)
    terminal.say(
        f"Cut sample images from scikit-image's photos, and planted {len(planted)} faults."
    )
    first = dags.audit(job)
    _say_found(first, planted, "faults")

    kept = next(path for path, issue in planted.items() if issue == "dark")
    decision = first.decide("keep", kept)
    try:
        terminal.say(f"\nA reviewer keeps {kept}, and {add_bad_batch(folder)} wrong images arrive.")
        second = dags.audit(job)
    finally:
        # So that the next demo starts as this one did.
        Decisions(dags.home.store, job.name).undo(decision.by, decision.number)
    terminal.say(str(second))
    if not second.accepted:
        terminal.say(f"The gate failed. {' '.join(second.breaches)}")


def _inspect_parts(dags: _Dags) -> None:
    from lvad_ops.samples.parts import make_parts

    folder, name, store = dags.home.root / "demo" / "parts", "demo-parts", dags.home.store
    planted = make_parts(folder)
    terminal.say(
        f"Generated pictures of washers; {len(planted)} incoming ones have a drawn defect."
    )
    audit = dags.audit(
        AuditJob(name=name, source=to_url(folder / "good"), settings=AuditSettings())
    )
    # The pictures are small and simple, so these sizes keep the demo short.
    settings = RetrainSettings(image_size=192, samples=1000)
    trained = dags.run(RetrainJob(name=name, settings=settings), Evaluation) is not None
    evaluation = next(store.steps(name, "retrain", Evaluation))
    terminal.say(str(lvad_ops.TrainingResult(store, audit, evaluation, trained)))

    job = InspectJob(name=name, source=to_url(folder / "incoming"), settings=InspectSettings())
    if (verdict := dags.run(job, Verdict)) is None:
        raise LvadOpsError(f"{name} has no live model to inspect with.")
    result = lvad_ops.InspectionResult(store, verdict)
    _say_found(result, dict.fromkeys(planted, "defect"), "defects")


def _say_found(result: Result, planted: dict[str, str], what: str) -> None:
    """Print a result. A planted fault counts as found only if it got the right issue."""
    terminal.say(str(result))
    issues = result.to_pandas().set_index("path")["issues"].map(list).to_dict()
    found = sum(issue in issues[path] for path, issue in planted.items())
    others = sum(bool(issues[path]) for path in issues.keys() - planted.keys())
    terminal.say(f"Found {found} of the {len(planted)} planted {what}, and flagged {others} more.")
