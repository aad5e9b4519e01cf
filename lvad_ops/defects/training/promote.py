"""Makes a candidate that passed the gate the live model."""

from __future__ import annotations

from lvad_ops.audits.review.decisions import Decisions
from lvad_ops.audits.review.waivers import undone_waiver
from lvad_ops.audits.summary import Checks
from lvad_ops.defects.records import Evaluation, Promotion, Selection
from lvad_ops.defects.versions import Models, Version
from lvad_ops.errors import InputError
from lvad_ops.storage.records import run_location_of
from lvad_ops.storage.store import Store


def promote(store: Store, evaluation: Evaluation, announced: bool = False) -> Promotion:
    """Fails if the live model has changed since the comparison, which would then mean nothing.

    `announced` says that the caller will update the model's asset.
    """
    if not evaluation.accepted:
        raise InputError(f"{evaluation.version} was refused. {' '.join(evaluation.breaches)}")
    run = store.run_of(evaluation)
    models = Models(store, run.name)
    # Clearing an old run's evaluation compares it afresh, and it may well pass the gate.
    if (live := models.live()) and run_location_of(live.model) > run.location:
        raise InputError(
            f"{evaluation.version} was not made live: {live.version} is from a later run. "
            "To return to it, roll back."
        )
    _refuse_void_audit(store, run.name, models.version(evaluation.version))
    models.make_live(
        evaluation.version,
        after=evaluation.against_change,
        reason="promotion",
        by=f"{run.origin.dag_id} {run.origin.run_id}",
        announced=announced,
    )
    location = store.new_step(run.location, Promotion)
    step = Promotion(location=location, evaluation=evaluation.location, version=evaluation.version)
    return store.commit(step)


def _refuse_void_audit(store: Store, name: str, version: Version) -> None:
    """A reviewer may undo an acceptance while the candidate trains, or waits for approval."""
    verdict = store.step(version.selection, Selection).audit
    checks = store.latest(run_location_of(verdict), Checks)
    if checks and (undone := undone_waiver(checks, Decisions(store, name).history())):
        raise InputError(
            f"{version.version} was not made live: the audit of its images relied on decision "
            f"{undone}, which has been undone. Audit and retrain again."
        )
