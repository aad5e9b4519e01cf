"""The rules that a candidate must meet to go live, and the versions that it is held to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from lvad_ops.defects.records import BestVersions, Evaluation, Metrics
from lvad_ops.defects.settings import RetrainSettings
from lvad_ops.defects.versions import Change, Models
from lvad_ops.methods.calibration import Calibration
from lvad_ops.methods.roc import LabelledScores
from lvad_ops.storage.records import run_location_of
from lvad_ops.storage.store import Store

# A candidate fails if its expected false-alarm rate makes its false alarms this unlikely.
IMPLAUSIBLE = 0.001
# Recall moves with a threshold that rests on a few images, so only a large fall counts.
RECALL_TOLERANCE = 0.25
# A false-alarm rate under this share of another counts as stricter, and may cost recall.
LIKE_RATE = 0.75
# With fewer held-out known defects than this, only the pseudo-defects are held to the floor.
ENOUGH_DEFECTS = 10


@dataclass(frozen=True)
class Trial:
    """One model's scores on the images that all the compared models were given."""

    calibration: Calibration
    # Scores on labelled defects if `labelled`, and otherwise on pseudo-defects.
    scores: LabelledScores
    labelled: bool
    # Scores on pseudo-defects, where the labelled images are too few to rule out chance.
    backup: LabelledScores | None = None
    # Scores on the few held-out known defects, where the trial itself is on pseudo-defects.
    known: LabelledScores | None = None

    @property
    def real(self) -> LabelledScores:
        """The scores on good images and on real defects, of which there may be none."""
        if self.labelled:
            return self.scores
        return self.known or LabelledScores(self.scores.good, np.empty(0))

    @property
    def defects(self) -> str:
        return "labelled defects" if self.labelled else "pseudo-defects"

    @property
    def false_alarms(self) -> int:
        return self.scores.false_alarms(self.calibration.threshold)

    def recall(self, max_false_alarms: int | None = None) -> float:
        """Return the share of defects flagged, optionally with at most `max_false_alarms`."""
        return self.scores.recall(self.calibration.threshold, max_false_alarms)

    def is_stricter_than(self, other: Trial) -> bool:
        """Return whether this model aims at a clearly lower false-alarm rate than `other`."""
        return self.calibration.promised_rate < LIKE_RATE * other.calibration.promised_rate

    def metrics(self) -> Metrics:
        """Return the figures of this trial that are stored with a version and an evaluation."""
        pseudo = self.backup if self.labelled else self.scores
        threshold = self.calibration.threshold
        measured = Metrics.of(self.real.good.tolist(), self.real.defects.tolist(), threshold)
        if pseudo is None:
            return measured
        self_test = {"pseudo_auroc": pseudo.auroc, "pseudo_recall": pseudo.recall(threshold)}
        return measured.model_copy(update=self_test)


def references(store: Store, models: Models, change: Change) -> list[str]:
    """Return the best versions that were live since the last rollback, other than the live one."""
    # A version that has only a new threshold stands in for the one that it was made from.
    changes = [each for each in models.changes()[: change.number] if each.reason != "threshold"]
    if (change := changes[-1]).reason == "rollback":
        return []
    promoted = store.latest(run_location_of(models.version(change.version).model), Evaluation)
    recorded = promoted.best if promoted and promoted.version == change.version else None
    best = recorded or _best_by_own_metrics(models, changes[::-1])
    return sorted({best.auroc, best.recall} - {change.version})


def _best_by_own_metrics(models: Models, changes: list[Change]) -> BestVersions:
    """Find the best versions of a history that recorded no references.

    Each version's own metrics are used, although they may come from different images. `changes` has
    the newest first.
    """
    promotions = len(list(takewhile(lambda each: each.reason == "promotion", changes)))
    # The version that the last rollback returned to is the first of the line.
    line = [models.version(each.version) for each in changes[: promotions + 1]]
    return BestVersions(
        auroc=max(line, key=lambda version: version.metrics.gate_auroc).version,
        recall=max(line, key=lambda version: version.metrics.gate_recall).version,
    )


def best_versions(version: str, candidate: Trial, earlier: dict[str, Trial]) -> BestVersions:
    """Return the versions with the best AUROC and recall, among the candidate and `earlier`.

    A tie goes to the candidate, so that later evaluations have fewer models to score.
    """
    trials = {version: candidate} | earlier
    # A version with a laxer threshold sets no standard for the recall of those that follow.
    alike = {name: each for name, each in trials.items() if not candidate.is_stricter_than(each)}
    alarms = min(each.false_alarms for each in alike.values())
    return BestVersions(
        auroc=max(trials, key=lambda name: trials[name].scores.auroc),
        recall=max(alike, key=lambda name: alike[name].recall(alarms)),
    )


def breaches(
    candidate: Trial, earlier: dict[str, Trial], settings: RetrainSettings, name: str
) -> list[str]:
    """Return a sentence for each rule that the candidate fails.

    `earlier` has the trials of the versions to compare with, beginning with the live model.
    """
    live_version = next(iter(earlier), None)
    live = earlier[live_version] if live_version else None
    found = list(_losses(candidate, live, "the live model", settings.tolerance)) if live else []
    found += _under_floor(candidate, settings.min_auroc)
    found += _excess_false_alarms(candidate, live)
    # The references add nothing to a refusal that already stands.
    if found:
        return found
    for version, reference in list(earlier.items())[1:]:
        found += _losses(candidate, reference, f"the earlier {version}", settings.tolerance)
    if found:
        found.append(
            "A candidate must also match the best earlier versions, so that small losses cannot "
            "add up. To compare with the live model alone, run "
            f"`lvad-ops rollback --to {live_version} --name {name}` and train again."
        )
    return found


def _under_floor(candidate: Trial, floor: float) -> Iterator[str]:
    advice = f"under the minimum of {floor:g} (`min_auroc`). Random scores give 0.5."
    if (auroc := candidate.scores.auroc) < floor:
        yield f"Its AUROC on {candidate.defects} is {auroc:.3f}, {advice}"
    elif (
        (known := candidate.known) and len(known.defects) >= ENOUGH_DEFECTS and known.auroc < floor
    ):
        yield f"Its AUROC on the held-out known defects is {known.auroc:.3f}, {advice}"
    elif candidate.backup and candidate.backup.auroc < floor:
        yield (
            "The labelled images are too few to show that it is better than chance, and its "
            f"AUROC on pseudo-defects is {candidate.backup.auroc:.3f}, {advice}"
        )


def _excess_false_alarms(candidate: Trial, live: Trial | None) -> Iterator[str]:
    alarms, good = candidate.false_alarms, len(candidate.scores.good)
    no_better = live is None or alarms > live.false_alarms
    if no_better and candidate.calibration.chance_of(alarms, good) < IMPLAUSIBLE:
        yield (
            f"It flags {alarms} of {good} held-out good images ({alarms / good:.0%}), though its "
            f"threshold is set for {candidate.calibration.promised_rate:.1%}."
        )


def _losses(candidate: Trial, other: Trial, called: str, tolerance: float) -> Iterator[str]:
    if candidate.known and other.known:
        # So few defects cannot show a small loss, so any one of them may go wrong.
        allowed = tolerance + 1 / len(candidate.known.defects)
        on_known = (
            Trial(each.calibration, each.real, labelled=True) for each in (candidate, other)
        )
        yield from _losses(next(on_known), next(on_known), called, allowed)
    auroc, other_auroc = candidate.scores.auroc, other.scores.auroc
    if auroc < other_auroc - tolerance:
        yield (
            f"Its AUROC on {candidate.defects} is {auroc:.3f}, against {called}'s "
            f"{other_auroc:.3f}: lower by more than the tolerance of {tolerance:.3g}."
        )
    # Recall that was bought with more false alarms does not count against the candidate.
    recall, other_recall = candidate.recall(), other.recall(candidate.false_alarms)
    fell = recall < other_recall - max(RECALL_TOLERANCE, tolerance)
    if fell and not candidate.is_stricter_than(other):
        yield (
            f"It flags {recall:.0%} of the {candidate.defects}, where {called} can flag "
            f"{other_recall:.0%} with no more false alarms."
        )
