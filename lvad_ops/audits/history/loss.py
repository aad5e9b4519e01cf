"""Counts the accepted images that are gone, and that no new ones replace."""

from __future__ import annotations

from lvad_ops.audits.history.earlier_audits import EarlierAudit
from lvad_ops.audits.summary import Loss
from lvad_ops.scans.records import Scan
from lvad_ops.storage.tables import Relation, Workspace

# Where each batch replaces the last, sizes vary, so that one new image may stand for this many.
BATCH_ALLOWANCE = 2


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
    (counts,) = db.rows(
        """
        WITH was AS (
            SELECT content_id, is_clean: NOT bool_and(flagged)
            FROM baseline ANTI JOIN rejected USING (content_id) WHERE status = 'ok' GROUP BY ALL
        ),
        groups AS (
            SELECT is_known: bool_or(content_id IN (SELECT content_id FROM was))
            FROM present GROUP BY copy_group
        )
        SELECT expected: (SELECT count(*) FROM was),
               gone: (SELECT count(*) FROM was ANTI JOIN present USING (content_id) WHERE is_clean),
               known: count(*) FILTER (is_known), new: count(*) FILTER (NOT is_known)
        FROM groups
        """,
        baseline=baseline.results,
        rejected=rejected,
        present=present,
    )
    is_batch, before = counts["new"] > counts["known"], baseline.checks.summary
    if is_batch and scan.given != baseline.scan.given:
        return None
    earlier = before.loss.carried_over if before.loss and not before.acceptance else 0
    replaced = counts["new"] * (BATCH_ALLOWANCE if is_batch else 1)
    missing, expected = max(0, earlier + counts["gone"] - replaced), earlier + counts["expected"]
    return Loss(
        expected=expected,
        missing=missing,
        limit=limit,
        large=counts["gone"] > replaced and missing > limit * expected,
        carried_over=0 if is_batch else missing,
    )


def waived_unreadable(unreadable: int, baseline: EarlierAudit | None) -> int:
    """How many unreadable files an acceptance has waived. Mended ones do not make room for more."""
    if baseline is None:
        return 0
    before = baseline.checks.summary
    return min(unreadable, before.unreadable if before.acceptance else before.waived_unreadable)
