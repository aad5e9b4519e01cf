"""Counts the accepted images that are gone, and that no new ones replace."""

from __future__ import annotations

from collections.abc import Iterator

from lvad_ops.audits.history.earlier_audits import EarlierAudit
from lvad_ops.audits.summary import Loss
from lvad_ops.methods.defaults import MIN_TO_JUDGE
from lvad_ops.scans.records import Scan
from lvad_ops.storage.tables import Relation, Row, Workspace

# A folder was replaced if no more than this share of the accepted images is still in it.
REPLACED_SHARE = 0.1
# Where each batch replaces the last, sizes vary, so that one new image may stand for this many.
BATCH_ALLOWANCE = 2
# One class may lose this share whatever the limit, as small classes vary more than the whole.
CLASS_SHARE = 0.5


def find_loss(
    db: Workspace,
    scan: Scan,
    present: Relation,
    rejected: Relation,
    baseline: EarlierAudit,
    limit: float,
) -> Loss | None:
    """Compare the readable files in `present` with the baseline's.

    Images that were flagged, or whose contents are in `rejected`, may go. Returns None for another
    folder with other images, such as each day's own, which is not expected to hold the last one's.
    """
    classes = list(_count_by_class(db, present, rejected, baseline))
    expected, gone, new = (sum(row[key] for row in classes) for key in ("expected", "gone", "new"))
    known, before = expected - gone, baseline.checks.summary
    if new > known and scan.given != baseline.scan.given:
        return None
    earlier = None if before.acceptance else before.loss
    usual = earlier.usual_batch if earlier else 0
    if new > known and known <= REPLACED_SHARE * expected:
        return _loss_of_batch(max(expected, usual), known, new, limit)

    carried_over = earlier.carried_over if earlier else 0
    missing, expected = max(0, carried_over + gone - new), carried_over + expected
    is_large = gone > new and missing > limit * expected
    emptied = [
        row["label"]
        for row in classes
        if row["expected"] >= MIN_TO_JUDGE
        and row["gone"] - row["new"] > max(limit, CLASS_SHARE) * row["expected"]
    ]
    return Loss(
        expected=expected,
        missing=missing,
        limit=limit,
        large=is_large or bool(emptied),
        classes=[] if is_large else emptied,
        carried_over=missing,
        usual_batch=usual,
    )


def _loss_of_batch(usual: int, known: int, new: int, limit: float) -> Loss:
    """The usual size follows the batches slowly, so that they cannot dwindle unnoticed."""
    missing = max(0, usual - known - BATCH_ALLOWANCE * new)
    return Loss(
        expected=usual,
        missing=missing,
        limit=limit,
        large=missing > limit * usual,
        replaced=True,
        usual_batch=(usual + known + new) // 2,
    )


def _count_by_class(
    db: Workspace, present: Relation, rejected: Relation, baseline: EarlierAudit
) -> Iterator[Row]:
    """Each class's clean images in the baseline, those of them that are gone, and its new ones."""
    return db.rows(
        """
        WITH clean AS (
            SELECT content_id, label: min(label) FROM baseline ANTI JOIN rejected USING (content_id)
            WHERE status = 'ok' AND NOT flagged GROUP BY content_id
        ),
        new_groups AS (
            SELECT label: min(label) FROM present GROUP BY copy_group
            HAVING NOT bool_or(content_id IN (SELECT content_id FROM baseline WHERE status = 'ok'))
        )
        SELECT label, expected: count(is_gone), gone: count(*) FILTER (is_gone),
               new: count(*) FILTER (is_gone IS NULL)
        FROM (
            SELECT label, is_gone: content_id NOT IN (SELECT content_id FROM present) FROM clean
            UNION ALL BY NAME FROM new_groups
        )
        GROUP BY label ORDER BY label
        """,
        baseline=baseline.results,
        rejected=rejected,
        present=present,
    )


def count_waived_unreadable(
    db: Workspace, scan: Scan, scored: Relation, baseline: EarlierAudit | None
) -> int:
    """How many of the unreadable files are the very ones that an acceptance has waived."""
    if baseline is None or baseline.scan.source != scan.source:
        return 0
    before = baseline.checks.summary
    still_unreadable: int = db.value(
        """
        SELECT count(*) FROM scored now JOIN baseline was USING (path, status)
        WHERE status = 'unreadable' AND now.content_id IS NOT DISTINCT FROM was.content_id
        """,
        scored=scored,
        baseline=baseline.results,
    )
    waived = before.unreadable if before.acceptance else before.waived_unreadable
    return min(still_unreadable, waived)
