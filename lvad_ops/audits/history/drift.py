"""Tests the images that have arrived since the last accepted audit against those that it saw."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lvad_ops.audits.features import FeatureCache
from lvad_ops.audits.history import drift_samples
from lvad_ops.audits.history.earlier_audits import EarlierAudit
from lvad_ops.audits.history.loss import REPLACED_SHARE
from lvad_ops.audits.summary import ClassDrift, Drift
from lvad_ops.methods import drift
from lvad_ops.methods.defaults import MEASURES, MIN_TO_JUDGE
from lvad_ops.progress import Progress
from lvad_ops.scans.cached import parts_behind
from lvad_ops.storage.tables import Relation, Workspace

# A batch that is more times the size of the known images than this is the better standard.
MOST_GROWTH = 3

_NEW_IMAGES = pa.schema(
    {"path": "string", "novelty": "float64"}
    | dict.fromkeys(["arrived", "pooled", "unfamiliar", "drifted", "watched"], "bool")
)
_TESTED = pa.schema(
    {"position": "int64", "novelty": "float64"}
    | dict.fromkeys(["unfamiliar", "drifted", "watched"], "bool")
)


@dataclass(frozen=True)
class DriftTest:
    # None if no earlier audit was accepted.
    summary: Drift | None
    # A row for each file that was to be tested, with the columns of `_NEW_IMAGES`.
    new_images: Relation


@dataclass(frozen=True)
class _TestedClass:
    label: str | None
    pooled: bool
    # Of the images that arrived for this audit, and of those together with the watched ones.
    latest: drift.Shift
    whole: drift.Shift
    known_present: int
    positions: range
    novelty: drift.Floats
    unfamiliar_above: float


def find_drift(
    db: Workspace,
    features: FeatureCache,
    present: Relation,
    rejected: Relation,
    baseline: EarlierAudit | None,
    previous: EarlierAudit | None,
    limit: float,
) -> DriftTest:
    """Test the readable files in `present`. The contents in `rejected` do not count as known."""
    if baseline is None:
        return DriftTest(None, db.from_rows(_NEW_IMAGES, []))
    present = drift_samples.mark_moved(db, present, baseline.results)
    new = drift_samples.find_new_images(db, present, baseline.results)
    summary = Drift(
        since=baseline.run.started,
        arrivals=db.value("SELECT count(DISTINCT copy_group) FROM new WHERE arrived", new=new),
        limit=limit,
    )
    parts: set[str] = set()
    if summary.arrivals:
        parts = parts_behind(baseline.store, baseline.fit, features)
        parts |= {r["part"] for r in db.rows("SELECT DISTINCT part FROM present", present=present)}
    cached = features.catalogue(db, parts)
    known = drift_samples.find_known_images(db, present, baseline.results, rejected, cached)
    grouped = drift_samples.assign_groups(db, new, known)
    samples = drift_samples.number_samples(db, grouped, known)
    tested = list(_test_classes(db, features, samples))
    images = db.value("SELECT count(DISTINCT copy_group) FROM present", present=present)
    summary, drifted = _judge(summary, tested, images)
    if limit < 1:
        is_slight = summary.detected and not summary.large
        summary.creeping = is_slight and _are_replaced(db, known, summary)
        untested = "SELECT count(*) FROM grouped WHERE arrived AND untested"
        summary.untested = db.value(untested, grouped=grouped)

    new_images = db.table(
        """
        SELECT n.path, n.arrived, g.pooled, t.novelty, t.unfamiliar,
               drifted: coalesce(t.drifted, g.untested AND n.arrived AND $untested),
               -- In a class with no new images, those that were watched still are.
               watched: coalesce(t.watched, NOT n.arrived)
        FROM new n JOIN grouped g USING (copy_group)
        LEFT JOIN (FROM samples JOIN tested USING (position)) t USING (copy_group)
        """,
        new=new,
        grouped=grouped,
        samples=samples,
        tested=db.from_batches(
            _TESTED, (_marks(t, n in drifted, limit) for n, t in enumerate(tested))
        ),
        untested=summary.untested > 0,
    )
    test = DriftTest(summary, new_images)
    return test if summary.large or not previous else _with_refused_batch(db, test, new, previous)


def _are_replaced(db: Workspace, known: Relation, summary: Drift) -> bool:
    """Whether the known images are gone, and yet not too few to remain the standard."""
    (counts,) = db.rows(
        "SELECT known: count(*), present: count(*) FILTER (is_present) FROM known", known=known
    )
    is_replaced: bool = counts["present"] <= REPLACED_SHARE * counts["known"]
    return is_replaced and summary.arrivals <= MOST_GROWTH * counts["known"]


def _test_classes(
    db: Workspace, features: FeatureCache, samples: Relation
) -> Iterator[_TestedClass]:
    lists = ", ".join(f"{name}: list({name} ORDER BY position)" for name in (*MEASURES, "arrived"))
    groups = list(
        db.rows(
            f"""
            SELECT label, pooled, known_present, start: min(position), {lists},
                   known: count(*) FILTER (NOT is_new), new: count(*) FILTER (is_new),
                   suspect: count(*) FILTER (suspect)
            FROM samples GROUP BY label, pooled, known_present HAVING known >= $least
            ORDER BY start
            """,
            samples=samples,
            least=MIN_TO_JUDGE,
        )
    )
    if not groups:
        return
    progress = Progress("Testing for drift", len(groups))
    with features.gather(db, samples) as vectors:
        for group in groups:
            start, count = group["start"], group["known"]
            # Embeddings that came without pixels have no measures of picture quality.
            measures = {name: np.array(group[name]) for name in MEASURES if None not in group[name]}
            known = drift.KnownImages(
                vectors.read(start, count), group["suspect"], _rows_of(measures, 0, count)
            )
            novelty = np.concatenate(
                [
                    known.novelty(batch, _rows_of(measures, first - start, len(batch)))
                    for first, batch in vectors.batches(start + count, group["new"])
                ]
            )
            yield _TestedClass(
                label=group["label"],
                pooled=group["pooled"],
                latest=known.test(novelty[np.array(group["arrived"][count:])]),
                whole=known.test(novelty),
                known_present=group["known_present"],
                positions=range(start + count, start + count + group["new"]),
                novelty=novelty,
                unfamiliar_above=known.unfamiliar_above,
            )
            progress.advance()


def _rows_of(measures: dict[str, drift.Floats], first: int, count: int) -> drift.Measures | None:
    return {name: values[first : first + count] for name, values in measures.items()} or None


def _judge(summary: Drift, tested: list[_TestedClass], images: int) -> tuple[Drift, set[int]]:
    """The summary with the test's outcome, and the numbers of the classes that have drifted."""
    if not tested:
        return summary, set()
    limit = summary.limit
    # One class can be swamped while the whole, diluted by the others, looks well.
    swamped = {
        number
        for number, t in enumerate(tested)
        if drift.is_large(t.whole, limit, t.known_present + t.whole.new, len(tested))
    }
    # The watched images were picked for being unfamiliar, so they would bias a test of the whole.
    overall = drift.combine([t.latest for t in tested])
    others = [t.latest for number, t in enumerate(tested) if number not in swamped]
    is_widespread = others and drift.is_large(drift.combine(others), limit, images)
    if is_widespread or (not swamped and drift.is_large_overall(overall, limit, images)):
        drifted = set(range(len(tested)))
    else:
        drifted = swamped
    outcome = {
        "p_value": overall.p_value,
        "effect": overall.effect,
        "large": bool(drifted),
        "excess": sum(max(0, tested[number].whole.excess) for number in drifted) or None,
        "classes": [_class_drift(tested[number]) for number in sorted(swamped)],
    }
    return summary.model_copy(update=outcome), drifted


def _class_drift(tested: _TestedClass) -> ClassDrift:
    return ClassDrift(
        label=tested.label,
        pooled=tested.pooled,
        arrivals=tested.whole.new,
        effect=tested.whole.effect,
        earlier=tested.whole.new - tested.latest.new,
    )


def _marks(tested: _TestedClass, has_drifted: bool, limit: float) -> pa.RecordBatch:
    """A class's new images are watched while they exceed the limit but are too few to be sure.

    That ends once they outnumber the known ones, which would then be too weak a standard.
    """
    unfamiliar = tested.novelty > tested.unfamiliar_above
    is_watched = (
        not has_drifted
        and tested.whole.effect > limit
        and max(tested.whole.new, MIN_TO_JUDGE) <= tested.known_present
    )
    columns = [tested.novelty.round(5), unfamiliar, unfamiliar & has_drifted]
    return pa.record_batch(
        [tested.positions, *columns, np.full(len(unfamiliar), is_watched)], _TESTED
    )


def _with_refused_batch(
    db: Workspace, test: DriftTest, new: Relation, previous: EarlierAudit
) -> DriftTest:
    """Keep a refused batch refused while most of it remains, whatever the test now says.

    Good images that arrive later dilute it, and other features may see less of it.
    """
    was, now = previous.checks.summary.drift, test.summary
    if not (was and now and was.large and was.since == now.since and now.limit <= was.limit):
        return test
    batch = db.table(
        "SELECT content_id, novelty: max(novelty) FROM refused "
        "WHERE coalesce(drifted, unfamiliar) GROUP BY content_id",
        refused=previous.results,
    )
    # Some good images are unfamiliar by chance, so only the furthest count.
    excess = was.excess or max(drift.MIN_LARGE_IMAGES, (was.effect or 0) * was.arrivals)
    remaining = db.value(
        "SELECT avg((content_id IN (SELECT content_id FROM new))::INT) "
        "FROM (FROM batch ORDER BY novelty DESC, content_id LIMIT $furthest)",
        batch=batch,
        new=new,
        furthest=round(excess),
    )
    if not remaining or remaining <= 0.5:
        return test
    new_images = db.table(
        """
        SELECT n.* REPLACE (
            coalesce(b.novelty, n.novelty) AS novelty, b.path IS NOT NULL AS drifted,
            b.path IS NOT NULL OR unfamiliar AS unfamiliar
        )
        FROM new_images n
        LEFT JOIN (SELECT path, novelty FROM batch JOIN new USING (content_id)) b USING (path)
        """,
        new_images=test.new_images,
        batch=batch,
        new=new,
    )
    outcome = {"large": True, "unsettled": True, "excess": excess}
    return DriftTest(now.model_copy(update=outcome), new_images)
