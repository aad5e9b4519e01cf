"""Tests the images that have arrived since the last accepted audit against those that it saw."""

from __future__ import annotations

from dataclasses import dataclass

import pyarrow as pa

from lvad_ops.methods import drift
from lvad_ops.methods.defaults import MEASURES, MIN_TO_JUDGE
from lvad_ops.progress import Progress
from lvad_ops.settings import COPY_ISSUES
from lvad_ops.store.audit import ClassDrift, Drift, Report, Verdict
from lvad_ops.store.checks import AUDIT_RESULTS, FOUND, Checks
from lvad_ops.store.features import FeatureCache
from lvad_ops.store.records import Run
from lvad_ops.store.store import Store
from lvad_ops.store.tables import Workspace

# For each class. The sample is by hash, and so by chance.
MOST_KNOWN, MOST_NEW = 400, 1000

_NOVELTY = pa.schema({"position": "int64", "novelty": "float64", "unfamiliar": "bool"})


@dataclass(frozen=True)
class _Tested:
    label: str | None
    pooled: bool
    arrivals: int
    shift: drift.Shift

    @property
    def excess(self) -> float:
        return self.shift.excess * self.arrivals / len(self.shift.novelty)


def find_drift(
    db: Workspace, store: Store, run: Run, features: FeatureCache, limit: float
) -> Drift | None:
    """Make the table `arrivals`. None if no earlier audit was accepted."""
    baseline = find_baseline(store, run.name, run)
    db.run("CREATE TABLE arrivals (path VARCHAR, novelty DOUBLE, unfamiliar BOOLEAN)")
    if baseline is None:
        return None
    db.load_file("baseline", AUDIT_RESULTS, store.folder, baseline.results)
    count = _find_arrivals(db)
    tested = _test(db, features) if count else []

    summary = Drift(since=store.run_of(baseline).started, arrivals=count, limit=limit)
    if not tested:
        return summary

    # One class can be swamped while the whole, diluted by the others, looks well.
    swamped = [
        ClassDrift(
            label=t.label, pooled=t.pooled, arrivals=t.arrivals, effect=t.excess / t.arrivals
        )
        for t in tested
        if drift.is_large(t.excess, t.arrivals, t.shift.p_value * len(tested), limit)
    ]
    p_value = drift.combined_p_value([t.shift for t in tested])
    excess = max(0, sum(t.excess for t in tested))
    large = bool(swamped) or drift.is_large(excess, count, p_value, limit)
    unsettled = not large and _refused_batch_remains(db, store, run, summary)
    found = {"p_value": p_value, "effect": excess / count, "classes": swamped}
    if large or unsettled:
        _restore_findings(db, store, baseline)
    return summary.model_copy(update={**found, "large": large or unsettled, "unsettled": unsettled})


def find_baseline(store: Store, name: str, before: Run | None) -> Checks | None:
    """The last accepted audit, but not one that caught the folder nearly empty."""
    for verdict in store.steps(name, "audit", Verdict, before=before):
        if verdict.accepted or verdict.drift_acceptance:
            checks = store.step(store.step(verdict.report, Report).results, Checks)
            if checks.summary.clean >= MIN_TO_JUDGE:
                return checks
    return None


def _refused_batch_remains(db: Workspace, store: Store, run: Run, now: Drift) -> bool:
    """Good images that arrive later dilute a refused batch, but must not let it through."""
    last = next(store.steps(run.name, "audit", Checks, before=run))
    was = last.summary.drift
    if not (was and was.large and (was.since, was.limit) == (now.since, now.limit)):
        return False
    db.load_file("refused", AUDIT_RESULTS, store.folder, last.results)
    remaining = db.value(
        """
        SELECT avg((content_id IN (SELECT content_id FROM arrived))::INT) FROM (
            FROM refused WHERE unfamiliar ORDER BY novelty DESC, path
            LIMIT (SELECT greatest($least, $effect * count(novelty))::BIGINT FROM refused)
        )
        """,
        least=drift.MIN_LARGE_IMAGES,
        effect=was.effect,
    )
    return bool(remaining and remaining > 0.5)


def _restore_findings(db: Workspace, store: Store, baseline: Checks) -> None:
    """Judge known images as before: a refused batch must neither excuse nor accuse them."""
    db.load_file("found_before", FOUND, store.folder, baseline.found)
    db.run("""
        CREATE TABLE as_before AS
        SELECT s.path, b.path AS old_path FROM scored s JOIN (
            SELECT content_id, label, min(path) AS path FROM baseline
            WHERE status = 'ok' GROUP BY ALL
        ) b ON s.content_id = b.content_id AND s.label IS NOT DISTINCT FROM b.label
        WHERE s.status = 'ok'
    """)
    # Those about copies, which a label finding with no suggestion also is, compare no populations.
    relative = "duplicate_of IS NULL AND (issue <> 'label' OR suggested_label IS NOT NULL)"
    db.run(f"DELETE FROM found WHERE {relative} AND path IN (SELECT path FROM as_before)")
    db.run(f"""
        INSERT INTO found BY NAME
        SELECT f.* REPLACE (a.path AS path)
        FROM found_before f JOIN as_before a ON old_path = f.path
        WHERE {relative} AND NOT EXISTS (FROM found n WHERE n.path = a.path AND n.issue = f.issue)
    """)


def _find_arrivals(db: Workspace) -> int:
    """Make the table `arrived`, and count its distinct images.

    A copy of a known image is not new, and a reviewer has vouched for one that was kept.
    """
    db.run("""
        CREATE TABLE arrived AS
        WITH present AS (
            SELECT path, content_id, label, image_id, copy_group, part, "row"
            FROM scored JOIN images USING (image_id) WHERE status = 'ok'
        )
        FROM present
        ANTI JOIN (FROM present SEMI JOIN (FROM baseline WHERE status = 'ok') USING (content_id))
            USING (copy_group)
        ANTI JOIN (FROM decided WHERE image = 'keep') USING (content_id)
    """)
    db.run("INSERT INTO arrivals BY NAME SELECT path FROM arrived")
    return int(db.value("SELECT count(DISTINCT copy_group) FROM arrived"))


def _test(db: Workspace, features: FeatureCache) -> list[_Tested]:
    _line_up_samples(db, features)
    measures = ", ".join(f"{name}: list({name} ORDER BY position)" for name in MEASURES)
    groups = list(
        db.rows(
            f"""
            SELECT label, pooled, min(position) AS start, count(*) FILTER (NOT is_new) AS known,
                   count(*) FILTER (suspect) AS suspect, count(*) FILTER (is_new) AS new,
                   max(among) FILTER (is_new) AS arrivals, {measures}
            FROM sampled JOIN cached USING (part, "row")
            GROUP BY ALL HAVING known >= $least AND new > 0 ORDER BY start
            """,
            least=MIN_TO_JUDGE,
        )
    )
    progress, tested, novelty = Progress("Testing for drift", len(groups)), [], []
    with features.gather(db, "sampled") as vectors:
        for group in groups:
            first_new = group["start"] + group["known"]
            shift = drift.compare(
                vectors.read(group["start"], group["known"]),
                vectors.read(first_new, group["new"]),
                group["suspect"],
                {name: group[name] for name in MEASURES},
            )
            tested.append(_Tested(group["label"], group["pooled"], group["arrivals"], shift))
            positions = range(first_new, first_new + group["new"])
            novelty.append(pa.record_batch([positions, shift.novelty, shift.unfamiliar], _NOVELTY))
            progress.advance()
    db.load("novelties", _NOVELTY, novelty)
    db.run("""
        UPDATE arrivals SET novelty = round(n.novelty, 5), unfamiliar = n.unfamiliar
        FROM (FROM novelties JOIN sampled USING (position) JOIN arrived USING (image_id)) n
        WHERE n.path = arrivals.path
    """)
    return tested


def _line_up_samples(db: Workspace, features: FeatureCache) -> None:
    """Make the table `sampled`: for each class with arrivals, its known images and then its new.

    Arrivals in classes that the baseline has too few of are `pooled`, and meet all its images.
    """
    # Known images need not be in the source any more. Their features outlast them.
    features.load_catalogue(db)
    db.run(
        """
        CREATE TABLE known AS
        WITH was AS (
            SELECT DISTINCT ON (content_id) content_id, image_id, label, flagged FROM baseline
            WHERE status = 'ok' AND NOT list_has_any(issues, $copy_issues)
              AND content_id NOT IN (SELECT content_id FROM decided WHERE image = 'remove')
            ORDER BY content_id, path
        ),
        now AS (
            SELECT DISTINCT ON (content_id) content_id, image_id, label FROM scored
            WHERE status = 'ok' ORDER BY content_id, path
        )
        SELECT DISTINCT ON (content_id) c.image_id, c.part, c."row", was.flagged AS suspect,
               if(now.content_id IS NULL, was.label, now.label) AS label
        FROM was LEFT JOIN now USING (content_id)
        JOIN cached c ON c.image_id = coalesce(now.image_id, was.image_id) AND c.error IS NULL
        ORDER BY content_id, c.part
        """,
        copy_issues=list(COPY_ISSUES),
    )
    db.run(
        """
        CREATE TABLE sampled AS
        WITH ample AS (
            SELECT label, true AS found FROM known GROUP BY label HAVING count(*) >= $least
        ),
        new AS (
            SELECT DISTINCT ON (copy_group) image_id, part, "row", a.found IS NULL AS pooled,
                   if(pooled, NULL, n.label) AS label
            FROM arrived n LEFT JOIN ample a ON n.label IS NOT DISTINCT FROM a.label
            ORDER BY copy_group, image_id, path
        ),
        sides AS (
            SELECT *, true AS is_new FROM new
            UNION ALL BY NAME
            SELECT *, false AS pooled, false AS is_new FROM known k
            SEMI JOIN new n ON NOT n.pooled AND k.label IS NOT DISTINCT FROM n.label
            UNION ALL BY NAME
            SELECT * EXCLUDE (label), true AS pooled, false AS is_new FROM known
            WHERE EXISTS (FROM new WHERE pooled)
        )
        SELECT *, row_number() OVER (ORDER BY pooled, label, is_new, suspect, image_id) - 1
                  AS position
        FROM (
            SELECT *, count(*) OVER side AS among FROM sides
            WINDOW side AS (PARTITION BY pooled, label, is_new)
            QUALIFY row_number() OVER (side ORDER BY image_id) <= if(is_new, $new, $known)
        )
        """,
        least=MIN_TO_JUDGE,
        new=MOST_NEW,
        known=MOST_KNOWN,
    )
