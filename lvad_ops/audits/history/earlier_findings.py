"""Keeps new images from excusing or accusing the ones that came before them.

Most checks compare an image with its class. A class that fills with bad images would take them
for the norm, and then the good ones for outliers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from lvad_ops.audits.history.drift import DriftTest
from lvad_ops.audits.history.earlier_audits import EarlierAudit
from lvad_ops.audits.records import Fit
from lvad_ops.storage.tables import Relation, Workspace

_CARRIED = " This was found in the audit of "


@dataclass(frozen=True)
class Criteria:
    """What shapes the findings of the checks that compare an image with the others."""

    fit: Fit
    threshold: float
    # Those checks' settings by their names, and their issues.
    settings: dict[str, dict[str, Any]]
    issues: list[str]

    def were_those_of(self, earlier: EarlierAudit) -> bool:
        """Whoever changes the features, the method or a limit asks for a fresh judgement."""
        before = earlier.checks.criteria
        # An audit that recorded no criteria is not comparable.
        return (
            before is not None
            and (earlier.fit.cache_key, earlier.fit.shaping, earlier.scores.threshold)
            == (self.fit.cache_key, self.fit.shaping, self.threshold)
            and all(before[name] == now for name, now in self.settings.items() if name in before)
        )


def reconcile(
    db: Workspace,
    found: Relation,
    present: Relation,
    criteria: Criteria,
    test: DriftTest,
    baseline: EarlierAudit | None,
    previous: EarlierAudit | None,
) -> Relation:
    """`found`, less what only a drifted batch has caused, plus the findings that would lapse."""
    is_swamped, issues = bool(test.summary and test.summary.large), criteria.issues
    if baseline:
        comparable = criteria.were_those_of(baseline)
        found = _without_accusations(db, found, present, issues, test, baseline, comparable)
        if is_swamped or comparable:
            found = _with_findings_of(db, found, present, issues, baseline, always=is_swamped)
    if previous and previous is not baseline and criteria.were_those_of(previous):
        loss = previous.checks.summary.loss
        # A remnant of the data set is no standard to have been judged by.
        if not (loss and loss.large):
            found = _with_findings_of(db, found, present, issues, previous, always=False)
    return found


def _without_accusations(
    db: Workspace,
    found: Relation,
    present: Relation,
    issues: list[str],
    test: DriftTest,
    baseline: EarlierAudit,
    comparable: bool,
) -> Relation:
    """Drop the findings that rest on a model which a drifted batch has shaped.

    While the batch is refused, images that were judged before get no new finding. In a class with
    such a batch, refused or accepted, an outlier must also be unlike the images accepted before.
    """
    before = baseline.checks.summary
    judged = [] if "outlier" in before.unchecked else [c for c in before.classes if not c.too_small]
    return db.table(
        """
        WITH marked AS (FROM present LEFT JOIN new_images USING (path)),
        mixed AS (SELECT DISTINCT label, is_mixed: true FROM marked WHERE drifted OR accepted),
        was AS (
            SELECT DISTINCT content_id, b.label FROM baseline b
            SEMI JOIN judged j ON j.label IS NOT DISTINCT FROM b.label WHERE status = 'ok'
        )
        SELECT f.* FROM found f JOIN marked m USING (path)
        LEFT JOIN mixed ON mixed.label IS NOT DISTINCT FROM m.label
        LEFT JOIN was ON was.content_id = m.content_id AND was.label IS NOT DISTINCT FROM m.label
        WHERE issue NOT IN $issues OR CASE
            WHEN was.content_id IS NOT NULL
                THEN $is_swamped OR ($comparable AND is_mixed AND issue = 'outlier')
            ELSE is_mixed AND issue = 'outlier' AND NOT unfamiliar AND NOT pooled
        END IS NOT true
        """,
        found=found,
        present=present,
        new_images=test.new_images,
        baseline=baseline.results,
        judged=db.from_rows(pa.schema({"label": "string"}), map(dict, judged)),
        is_swamped=bool(test.summary and test.summary.large),
        comparable=comparable,
        issues=issues,
    )


def _with_findings_of(
    db: Workspace,
    found: Relation,
    present: Relation,
    issues: list[str],
    earlier: EarlierAudit,
    always: bool,
) -> Relation:
    """Add the earlier audit's findings on the images that still have their content and class.

    Unless `always` is set, a finding does lapse once the images that it was compared with have
    left its class: most of them, or so many that they no longer outnumber the flagged ones.
    """
    return db.table(
        """
        WITH earlier AS (
            FROM found_before
            JOIN (SELECT path, image_id, label FROM results WHERE status = 'ok') USING (path)
            -- A label finding with no suggestion is about a copy, and is made anew.
            WHERE issue IN $issues
              AND (issue <> 'label' OR suggested_label IN (SELECT label FROM present))
        ),
        was AS (
            SELECT image_id, label, is_peer: NOT bool_and(flagged),
                   is_accused: bool_or(flagged AND list_has_any(issues, $issues))
            FROM results WHERE status = 'ok' GROUP BY image_id, label
        ),
        classes AS (
            SELECT was.label, peers: count(*) FILTER (is_peer),
                   remaining: count(now.image_id) FILTER (is_peer),
                   accused: count(now.image_id) FILTER (is_accused)
            FROM was LEFT JOIN (SELECT DISTINCT image_id, label FROM present) now
                ON was.image_id = now.image_id AND was.label IS NOT DISTINCT FROM now.label
            GROUP BY was.label
        ),
        lasting AS (
            SELECT DISTINCT ON (image_id, e.label, issue) e.*
            FROM earlier e JOIN classes c ON c.label IS NOT DISTINCT FROM e.label
            WHERE $always OR (2 * remaining > peers AND (remaining = peers OR remaining > accused))
            ORDER BY image_id, e.label, issue, path
        ),
        carried AS (
            SELECT f.* EXCLUDE (image_id, label) REPLACE (
                p.path AS path,
                -- That audit's score would stand beside today's.
                regexp_replace(
                    if(contains(reason, $marker), reason, reason || $note),
                    '^Lies [-0-9.]+ deviations from', 'Lay far from'
                ) AS reason
            )
            FROM lasting f JOIN present p
                ON f.image_id = p.image_id AND f.label IS NOT DISTINCT FROM p.label
        )
        FROM found UNION ALL BY NAME FROM carried ANTI JOIN found USING (path, issue)
        """,
        found=found,
        present=present,
        results=earlier.results,
        found_before=earlier.found,
        always=always,
        issues=issues,
        marker=_CARRIED,
        note=f"{_CARRIED}{earlier.run.started:%Y-%m-%d}.",
    )
