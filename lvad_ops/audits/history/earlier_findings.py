"""Keeps new images from excusing or accusing the ones that came before them.

Most checks compare an image with its class. A class that fills with bad images would take them
for the norm, and then the good ones for outliers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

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
        before = earlier.checks.criteria or {}
        return (
            (earlier.fit.cache_key, earlier.scores.threshold)
            == (self.fit.cache_key, self.threshold)
            and earlier.fit.shaping in (None, self.fit.shaping)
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

    While the batch is refused, known images get no new finding. In a class that holds such a batch,
    refused or accepted, an outlier must also be unlike the images that were accepted before.
    """
    return db.table(
        """
        WITH marked AS (FROM present LEFT JOIN new_images USING (path)),
        mixed AS (SELECT DISTINCT label, is_mixed: true FROM marked WHERE drifted OR accepted),
        was AS (SELECT DISTINCT content_id, label FROM baseline WHERE status = 'ok')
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

    Unless `always` is set, a finding does lapse once most of the images that it was compared with
    have left its class.
    """
    return db.table(
        """
        WITH pairs AS (
            SELECT was.path AS old_path, was.label, was.flagged, present.path
            FROM (FROM results WHERE status = 'ok') was LEFT JOIN present
                ON was.content_id = present.content_id
                AND was.label IS NOT DISTINCT FROM present.label
        ),
        lasting AS (
            SELECT label FROM pairs WHERE NOT flagged GROUP BY label
            HAVING 2 * count(DISTINCT old_path) FILTER (path IS NOT NULL) > count(DISTINCT old_path)
        ),
        carried AS (
            SELECT DISTINCT ON (p.path, issue) f.* REPLACE (
                p.path AS path, if(contains(reason, $marker), reason, reason || $note) AS reason
            )
            FROM found_before f JOIN pairs p ON old_path = f.path AND p.path IS NOT NULL
            -- A label finding with no suggestion is about a copy, and is made anew.
            WHERE issue IN $issues
              AND (issue <> 'label' OR suggested_label IN (SELECT label FROM present))
              AND ($always OR EXISTS (FROM lasting l WHERE l.label IS NOT DISTINCT FROM p.label))
            ORDER BY p.path, issue, old_path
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
